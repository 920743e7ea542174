//! What earlier releases stored must stay readable. Add a directory for each new format, and never
//! change one that is there.

use super::*;

macro_rules! stored {
    ($version:literal: $($directory:literal $file:literal),*) => {
        [$(($directory, $file, include_str!(concat!("stored/", $version, "/", $file)))),*]
    };
}

#[apply(test!)]
fn the_files_of_version_1_open(w: &World) {
    needs(
        setting::enforcer() == Enforcer::Landlock,
        "a private agent, whose files the user can make",
    );
    w.use_own_agent();
    let files = stored!("v1": "state" "grants.json", "state" "conversations.json", "state" "pins/default+one.json",
        "log" "head.json", "log" "000000000001.jsonl");
    for (directory, file, content) in files {
        w.file(w.root.join(format!("hcp/{directory}/{}/{file}", nix::unistd::getuid())), content);
    }
    let old = log(w);
    assert_eq!(
        w.hcp("audit verify --json").finish().exits(0).json()["entries"],
        files[4].2.lines().count()
    );
    logged(&old, json!({ "layer": "kernel", "reason": "MISSING_GRANT" }));

    configure(w, "tools.echo = { write = 'text?', connect = 'url?' }");
    let mut client = start(w, "--conversation stored --write /srv/app");
    let names = client.tool_names();
    assert!(names.contains(&"echo".into()) && !names.contains(&"fresh".into()));
    has(approve(w, "", "n\n").exits(1).stdout, "\"fresh\" is new");
    for (arguments, reason) in [
        (json!({ "text": "/srv/app/src" }), "GRANT_REVOKED"),
        (json!({ "text": "/srv/brief" }), "GRANT_EXPIRED"),
        (json!({ "text": "/srv/notes" }), "INSUFFICIENT_SCOPE"),
        (json!({ "url": "https://docs.example.test/" }), "APPROVAL_REQUIRED"),
    ] {
        refused(client.call("echo", arguments), reason);
    }
    w.hcp("audit verify").finish().ok();
}
