//! `hcp learn`.

use hcp_tests::prelude::*;
use hcp_tests::terminal::typing;

fn proposed(w: &World) -> Value {
    w.hcp(&format!("learn --json --name {}", w.name)).finish().exits(0).json()["rights"].clone()
}

fn additions(diff: &str) -> Vec<&str> {
    diff.lines()
        .filter(|line| !line.starts_with("+++"))
        .filter_map(|it| it.strip_prefix('+'))
        .collect()
}

#[apply(test!)]
fn denials_become_the_smallest_rights_once_agreed(w: &World) {
    w.files(["docs/1", "docs/2", "docs/3", "a", "b", "out/old"]);
    let acts = || {
        ["docs/1", "docs/2", "docs/3", "a", "b", "notes.txt"]
            .map(read)
            .into_iter()
            .chain([write("out/old")])
    };
    let mut probe = w.confined("--deny app/src");
    probe.fails(Errno::EACCES, acts());
    probe.fails(Errno::EACCES, [read(".ssh/id_ed25519"), list("."), read("app/src/main.rs")]);

    let learn = |answer| typing(answer, &mut w.hcp(&format!("learn --name {}", w.name))).ok();
    let diff = learn("n\n");
    let expected = ["read ~/a", "read ~/b", "read ~/docs", "read ~/notes.txt", "write ~/out/old"];
    assert_eq!(additions(&diff), expected);
    assert!(diff.contains("id_ed25519: a built-in deny") && diff.contains("a home"), "{diff}");
    probe.fails(Errno::EACCES, acts());

    learn("y\n");
    probe.does(acts()).fails(Errno::EACCES, [read("app/README.md"), read(".ssh/id_ed25519")]);
    assert_eq!(proposed(w), json!([w.expand("read ~/app/README.md")]));
}

#[apply(test!)]
fn what_was_revoked_or_granted_since_is_not_proposed(w: &World) {
    w.confined("").fails(Errno::EACCES, [read("notes.txt"), read("app/README.md")]);
    assert_eq!(proposed(w).as_array().unwrap().len(), 2);
    w.hcp(&format!("revoke {} --read notes.txt", w.name)).finish();
    w.confined("--read app").fails(Errno::EACCES, [read("notes.txt")]);
    assert_eq!(proposed(w), json!([]));
}

#[apply(test!)]
fn an_observed_run_may_read_and_run_but_not_change_or_send(w: &World) {
    let site = Site::on("127.0.0.1", "");
    let script = format!(
        "cat notes.txt .ssh/id_ed25519; echo x > app/out; echo > /dev/tcp/127.0.0.1/{}; exit 3",
        site.address.port()
    );
    let run = |verb| w.sandbox(verb, "").args(["bash", "--norc", "-c", &script]).finish().exits(3);
    let observed = run("learn --yes");
    assert!(observed.stdout == "notes.txt" && !Path::new("app/out").exists(), "{observed:?}");
    let cat = fs::canonicalize("/bin/cat").unwrap();
    let (connect, exec) = (format!("connect {}", site.address), format!("exec {}", cat.display()));
    assert_eq!(
        additions(&observed.stderr),
        ["read ~/notes.txt", "write ~/app/out", &connect, &exec]
    );
    assert!(
        w.denials()
            .iter()
            .any(|it| it.resource.ends_with("id_ed25519") && it.reason == "BUILT_IN_DENY")
    );

    assert_eq!(run("exec").stdout, "notes.txt");
    assert!(Path::new("app/out").exists());
}

#[apply(test!)]
fn what_can_reach_the_network_is_not_let_read_more_unasked(w: &World) {
    let cat = |rights| w.sandbox("learn", rights).args(["cat", "notes.txt"]).finish();
    assert_eq!(cat("--connect a.example").exits(1).stdout, "");
    assert_eq!(cat("--connect a.example --widen read").ok(), "notes.txt");
    cat("--widen write").exits(125).complains(&["a home"]);
}

#[apply(test!)]
fn a_widened_write_is_saved_to_a_policy_that_then_suffices(w: &World) {
    let policy = w.root.join("policy.toml");
    w.file(&policy, "# mine\r\n");
    let script = "echo > src/1; echo > src/2; echo > src/3; echo > .git/hooks/pre-push; read a < README.md; :";
    let run = |verb, flags: String| {
        w.sandbox(verb, &flags).args(["sh", "-c", script]).current_dir("app").finish().exits(0)
    };
    run("learn", format!("--widen write --yes --save {}", policy.display()));
    let table = format!(
        "[servers.{}]\r\nread = [\"~/app/README.md\"]\r\nwrite = [\"~/app/src\"]\r\n",
        w.name
    );
    let saved = fs::read_to_string(&policy).unwrap();
    assert_eq!(saved.replace(&format!("\"{}\"", w.name), &w.name), format!("# mine\r\n{table}"));
    assert_eq!(fs::read_to_string("app/.git/hooks/pre-push").unwrap(), "app/.git/hooks/pre-push");
    fs::remove_file("app/src/1").unwrap();
    run("exec", format!("--policy {}", policy.display()));
    assert!(Path::new("app/src/1").exists());
}
