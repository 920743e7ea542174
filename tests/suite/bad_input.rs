//! A mistake gets its place, its fix and its exit status, and nothing starts.

use hcp_tests::prelude::*;

#[track_caller]
fn is_refused(w: &World, rights: &str, phrases: &[&str]) {
    let done = w.exec(rights).args(["sh", "-c", "echo started"]).finish().exits(125);
    let done = done.complains(phrases);
    assert!(done.stdout.is_empty() && !done.stderr.contains("panicked"), "{done:?}");
}

#[apply(test!)]
fn a_bad_flag_is_quoted_with_its_fix(w: &World) {
    for (flag, fix) in [
        ("--deny **/*.pem", "`*.pem`"),
        ("--deny a/b/c", "`./a/b/c`"),
        ("--deny id_*", "a suffix"),
        ("--read app/*.rs", "name the directory"),
        ("--read $HOME/app", "~/"),
        ("--connect https://localhost/api", "`localhost`"),
        ("--connect 127.0.0.1:99999", "65535"),
        ("--connect unix:@bus", "a socket with a path"),
        ("--listen http", "65535"),
        ("--permit camra", "`camera`"),
        ("--name a/b", "letters"),
        ("--policy absent.toml", "check the path"),
        ("--manifest absent.json", "check the path"),
    ] {
        is_refused(w, flag, &[flag, fix]);
    }
    is_refused(w, "--raed app", &["--raed", "--read"]);
}

#[apply(test!)]
fn a_mistake_in_a_config_is_pointed_at(w: &World) {
    for (text, place, fix) in [
        ("[servers.a]\nraed = ['app']", "p.toml:2:1", "`read`"),
        ("[server.a]", "p.toml:1:2", "`servers`"),
        ("read = ['app']", "p.toml:1:1", "[servers."),
        ("[servers.a]\ndeny = ['a', '**/b']", "p.toml:2:14", "`b`"),
        ("[servers.a]\nread = ~/app", "p.toml:2:8", "TOML"),
        ("[servers.a]\nread = [true]", "p.toml:2:9", "quotes"),
        ("version = 99", "p.toml:1:11", "upgrade"),
        ("[servers.a]\n[servers.b]", "p.toml", "--name"),
        ("", "p.toml", "[servers."),
    ] {
        w.file("p.toml", text);
        let done = w.hcp("exec --policy p.toml -- echo started").finish().exits(125);
        assert_eq!(done.complains(&[place, fix]).stdout, "");
    }
}

#[apply(test!)]
fn a_broken_user_config_is_not_ignored(w: &World) {
    w.file(w.config(), format!("[servers.{}]\ndney = ['*.pem']", w.name));
    is_refused(w, "", &["hcp.toml:2:1", "`deny`"]);
}

#[apply(test!)]
fn a_mistake_in_a_manifest_is_pointed_at(w: &World) {
    let deep = "[".repeat(100_000);
    let cases: [(&[u8], _, _); 6] = [
        (b"{\n \"permissions\": [\"mcp.ac.filesystem.raed\"]}", "m.json:2:18", "filesystem.read`"),
        (br#"{"permisions": []}"#, "m.json:1:2", "`permissions`"),
        (br#"{"permissions": ["#, "m.json:1", "JSON"),
        (b"{}", "m.json:1:1", "permissions"),
        (b"\x7fELF\0\xff", "m.json", "UTF-8"),
        (deep.as_bytes(), "m.json", "JSON"),
    ];
    for (text, place, fix) in cases {
        w.file("m.json", text);
        is_refused(w, "--manifest m.json", &[place, fix]);
    }
    is_refused(w, "--manifest app", &["app", "directory"]);
}

#[apply(test!)]
fn a_limit_is_named(w: &World) {
    let paths: Vec<_> = (0..=16_384).map(|index| index.to_string()).collect();
    w.file("p.toml", format!("[servers.{}]\nread = {paths:#?}", w.name));
    is_refused(w, "--policy p.toml", &["16384"]);
    is_refused(w, &format!("--read {}", "d/".repeat(513)), &["512"]);
}

#[apply(test!)]
fn a_program_that_is_missing_gives_127(w: &World) {
    w.script("orphan", "#!/absent/interpreter\n");
    for (program, fix) in
        [("./absent", "path"), ("whoamii", "`whoami`"), ("./orphan", "interpreter")]
    {
        w.exec("").arg(program).finish().exits(127).complains(&[&program[2..], fix]);
    }
}

#[apply(test!)]
fn a_file_that_cannot_run_gives_126(w: &World) {
    w.script("garbage", [0xff; 64]);
    for (program, fix) in [("./notes.txt", "chmod"), ("./app", "app"), ("./garbage", "#!")] {
        w.exec("").arg(program).finish().exits(126).complains(&[&program[2..], fix]);
    }
    w.exec("--deny true").arg("true").finish().exits(126).complains(&["hcp audit"]);
}

#[apply(test!)]
fn a_failure_of_run_writes_nothing_to_the_client(w: &World) {
    let done = w.sandbox("run", "--deny **/a").arg("true").finish().exits(125);
    assert_eq!(done.stdout, "");
    assert_eq!(w.hcp("run").finish().exits(125).complains(&["CMD"]).stdout, "");
}
