//! AgentManifest.

use hcp_tests::prelude::*;

/// Each permission, with a right that needs it.
const PERMISSIONS: [(&str, &str); 18] = [
    ("filesystem.read", "--read app"),
    ("filesystem.write", "--write app"),
    ("filesystem.delete", ""),
    ("system.env.read", "--env TOKEN"),
    ("system.env.write", ""),
    ("system.exec", "--exec cat"),
    ("system.process", "--permit process"),
    ("network.client", "--connect 127.0.0.1:1"),
    ("network.server", "--listen 1"),
    ("network.bluetooth", "--permit bluetooth"),
    ("peripheral.camera", "--permit camera"),
    ("peripheral.microphone", "--permit microphone"),
    ("peripheral.speaker", "--permit speaker"),
    ("peripheral.screen.capture", ""),
    ("location", ""),
    ("notifications.post", ""),
    ("clipboard.read", ""),
    ("clipboard.write", ""),
];

fn declare<'a>(w: &World, names: impl IntoIterator<Item = &'a str>) {
    let names: Vec<_> = names.into_iter().map(|name| format!("mcp.ac.{name}")).collect();
    w.file("m.json", json!({ "description": "A test", "permissions": names }).to_string());
}

fn start(w: &World, rights: &str) -> Finished {
    w.exec(&format!("--manifest m.json {rights}")).args(["echo", "started"]).finish()
}

#[apply(test!)]
fn all_eighteen_permissions_cover_every_right(w: &World) {
    declare(w, PERMISSIONS.map(|(name, _)| name));
    assert_eq!(start(w, &PERMISSIONS.map(|(_, right)| right).join(" ")).ok(), "started\n");
}

#[apply(test!)]
fn a_grant_that_is_not_covered_aborts_the_start_and_names_the_permission(w: &World) {
    for (lacking, right) in PERMISSIONS.into_iter().filter(|(_, right)| !right.is_empty()) {
        declare(w, PERMISSIONS.map(|(name, _)| name).into_iter().filter(|name| *name != lacking));
        let done = start(w, right).exits(125).complains(&[&format!("mcp.ac.{lacking}"), right]);
        assert_eq!(done.stdout, "");
    }
}

#[apply(test!)]
fn a_manifest_grants_nothing_by_itself(w: &World) {
    declare(w, PERMISSIONS.map(|(name, _)| name));
    w.under("--manifest m.json")
        .refuses(missing(), [read("notes.txt"), create("app/new")])
        .until("--write app --read notes.txt");
}

#[apply(test!)]
fn the_baseline_and_denies_need_no_permission(w: &World) {
    declare(w, []);
    assert_eq!(start(w, "--deny *.pem --no-delete").ok(), "started\n");
}

#[apply(test!)]
fn without_the_permission_to_delete_nothing_is_removed(w: &World) {
    declare(w, ["filesystem.write"]);
    w.file(
        "more.json",
        r#"{"permissions": ["mcp.ac.filesystem.write", "mcp.ac.filesystem.delete"]}"#,
    );
    w.under("--manifest m.json --write app")
        .refuses(cause("NO_DELETE"), [unlink("app/README.md")])
        .until_only("--manifest more.json --write app");
}

#[apply(test!)]
fn a_desktop_permission_parses_but_is_never_granted(w: &World) {
    declare(w, PERMISSIONS.map(|(name, _)| name));
    for (name, _) in &PERMISSIONS[13..] {
        start(w, &format!("--permit mcp.ac.{name}")).exits(125).complains(&[name, "D-Bus"]);
    }
}

#[apply(test!)]
fn each_shape_and_way_of_saving_declares_the_same(w: &World) {
    let plain = r#"{"description": "é", "permissions": ["mcp.ac.filesystem.read"]}"#;
    let shapes = [
        plain,
        r#"{"name": "a", "registry": "npm", "package_name": "a", "capabilities": ["filesystem.read"]}"#,
        r#"{"permissions": [{"permission": "mcp.ac.filesystem.read", "rationale": "to read"}]}"#,
        "\u{feff}// why\r\n{\"permissions\": [\"MCP.AC.Filesystem.Read\",], \"x-own\": 1}\r\n",
    ];
    let utf16 = format!("\u{feff}{plain}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for shape in shapes.map(Vec::from).into_iter().chain([utf16]) {
        w.file("m.json", shape);
        start(w, "--read app").ok();
        start(w, "--write app").exits(125).complains(&["mcp.ac.filesystem.write"]);
    }
}
