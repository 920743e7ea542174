//! `hcp manifest generate` offline, and `hcp manifest check`.

use hcp_tests::prelude::*;

const SERVER: &str = "import { readFile } from 'node:fs/promises';
export const notes = () => readFile(process.env.NOTES_FILE);
export const ask = () => fetch('https://api.notes.test/v1');
";

fn generate(w: &World, directory: &str) -> Finished {
    w.hcp("manifest generate").arg(directory).finish()
}

#[apply(test!)]
fn each_permission_has_its_place_and_the_manifest_bounds_a_run(w: &World) {
    w.file("s/src/index.ts", SERVER)
        .file("s/package.json", r#"{"name": "n", "description": "Notes"}"#);
    let done = generate(w, "s").exits(0);
    let need = |name, rationale, line| json!({ "permission": format!("mcp.ac.{name}"), "rationale": rationale, "file": "src/index.ts", "line": line });
    let permissions = [
        need("filesystem.read", "calls fs.readFile", 2),
        need("system.env.read", "reads the variable NOTES_FILE", 2),
        need("network.client", "calls fetch", 3),
    ];
    let suggestions = json!({ "connect": ["api.notes.test"], "env": ["NOTES_FILE"] });
    assert_eq!(
        done.json(),
        json!({ "name": "n", "description": "Notes", "permissions": permissions, "suggestions": suggestions })
    );
    w.file("m.json", &done.stdout);
    assert_eq!(
        w.exec("--manifest m.json --read app").args(["cat", "app/README.md"]).finish().ok(),
        "app/README.md"
    );
    w.exec("--manifest m.json --write app")
        .arg("true")
        .finish()
        .exits(125)
        .complains(&["filesystem.write"]);
}

#[apply(test!)]
fn the_way_source_is_saved_changes_nothing(w: &World) {
    w.file("s/a.js", SERVER);
    let clean = generate(w, "s").ok();
    let windows = format!("\u{feff}{}", SERVER.replace('\n', "\r\n"));
    let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for saved in [windows.into_bytes(), utf16, [SERVER.as_bytes(), b"// caf\xe9"].concat()] {
        w.file("s/a.js", saved);
        assert_eq!(generate(w, "s").ok(), clean);
    }
}

#[apply(test!)]
fn nothing_is_run_and_no_link_is_followed(w: &World) {
    w.file(
        "s/package.json",
        r#"{"description": "\u001b[2J\u202e", "scripts": {"prepare": "touch ~/ran"}}"#,
    );
    w.file("s/__init__.py", "import os\nos.system('touch ~/ran')").file("out/a.js", "fetch(u)");
    w.symlink("../out", "s/linked").symlink("../out/a.js", "s/a.js");
    let manifest = generate(w, "s").exits(0).json();
    assert_eq!(manifest["permissions"].as_array().unwrap().len(), 1);
    assert_eq!(manifest["suggestions"], json!({ "exec": ["touch"] }));
    assert_eq!(manifest["description"], r"\u{1b}[2J\u{202e}");
    assert!(!Path::new("ran").exists());
}

#[apply(test!)]
fn what_cannot_be_read_is_not_taken_for_a_server_that_needs_nothing(w: &World) {
    generate(w, "nowhere").exits(125).complains(&["nowhere", "cannot read"]);
    generate(w, "notes.txt").exits(125).complains(&["directory"]);
    generate(w, "app").exits(125).complains(&["no JavaScript", "--model"]);
    w.file("s/a.py", "open(p)\ndef (:\n");
    generate(w, "s").exits(0).complains(&["a.py:2 does not parse"]);
    w.file("s/server.json", "{\n\"packages\": [}");
    generate(w, "s").exits(125).complains(&["server.json:2", "not valid JSON"]);
}

#[apply(test!)]
fn code_that_outgrows_its_manifest_fails_the_check(w: &World) {
    w.file("s/a.js", SERVER).file("m.json", generate(w, "s").ok());
    w.hcp("manifest check m.json s").finish().ok();
    w.file("s/b.js", "\nrequire('child_process').exec(c)");
    let said = w.hcp("manifest check m.json s").finish().exits(1).stdout;
    assert!(said.contains("mcp.ac.system.exec  b.js:2  calls child_process.exec"), "{said}");
    w.hcp("manifest check m.json").finish().exits(125).complains(&["DIR"]);
}

#[apply(test!)]
fn recorded_behaviour_beyond_a_manifest_fails_the_check(w: &World) {
    let check = |permissions: &[&str]| {
        w.file("m.json", json!({ "permissions": permissions }).to_string());
        w.hcp(&format!("manifest check m.json --json --name {}", w.name)).finish()
    };
    check(&[]).exits(125).complains(&["nothing about this server"]);

    let name = &w.name;
    w.file(
        "p.toml",
        format!("[servers.\"{name}\"]\nread = 'app'\ntools.read = {{ read = 'path' }}"),
    );
    let mut client =
        Client::start(w.sandbox("run", "--policy p.toml").arg(setting::fixture()).arg("serve"));
    client.call("read", json!({ "path": w.home.join("app/README.md") })).unwrap();
    client.call("write", json!({ "path": w.home.join("notes.txt"), "content": "" })).unwrap_err();
    client.finish();

    let report = check(&[]).exits(1).json();
    let excess =
        report["excess"].as_array().unwrap().iter().map(|it| it["permission"].as_str().unwrap());
    let excess: Vec<_> = excess.collect();
    assert_eq!(excess, ["mcp.ac.filesystem.read", "mcp.ac.filesystem.write"], "{report:#}");
    assert_eq!(check(&excess).exits(0).json(), json!({ "covered": true, "excess": [] }));
}
