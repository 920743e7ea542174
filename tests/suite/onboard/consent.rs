//! The questions that a manifest with no grant brings up.

use hcp_tests::prelude::*;
use hcp_tests::terminal::typing;

fn declare(w: &World, suggestions: Value) {
    let permissions = ["filesystem.read", "system.env.read"];
    w.file("m.json", json!({ "permissions": permissions, "suggestions": suggestions }).to_string());
}

fn cat(w: &World, path: &str) -> Command {
    let mut command = w.exec("--manifest m.json");
    command.args(["cat", path]);
    command
}

#[apply(test!)]
fn answers_are_remembered(w: &World) {
    declare(w, json!({ "read": "~/app", "env": ["TOKEN"] }));
    assert!(!cat(w, "app/README.md").finish().exits(1).stderr.contains("Which"));
    let asked = typing("\n\n\n", &mut cat(w, "app/README.md")).complains(&["suggests TOKEN"]);
    assert_eq!(asked.ok(), "app/README.md");

    assert!(!typing("", &mut cat(w, "app/README.md")).exits(0).stderr.contains("Which"));
    let mut print = w.exec("--manifest m.json");
    assert_eq!(print.args(["printenv", "TOKEN"]).env("TOKEN", "fake").finish().ok(), "fake\n");
    cat(w, "notes.txt").finish().exits(1);
}

#[apply(test!)]
fn this_run_only_is_forgotten_and_a_bad_answer_is_asked_again(w: &World) {
    declare(w, json!({ "read": "~/app" }));
    let answers = "*.txt\nnotes.txt\nA=1\n-\nthis run only\n";
    let asked = typing(answers, &mut cat(w, "notes.txt")).complains(&["wildcards", "never stored"]);
    assert_eq!(asked.ok(), "notes.txt");
    cat(w, "notes.txt").finish().exits(1);
    assert_eq!(typing("", &mut cat(w, "notes.txt")).exits(125).stdout, "");
}

#[apply(test!)]
fn a_suggestion_never_lifts_a_built_in_deny(w: &World) {
    w.symlink(".ssh", "innocent");
    let paths = ["~/.ssh/id_ed25519", "~/innocent", "~/app/../.ssh", "~/app/.env", "~", "~/app"];
    declare(w, json!({ "read": paths, "connect": "a.example" }));
    let asked = typing("\n\ny\n", &mut cat(w, ".ssh/id_ed25519")).exits(1);
    assert_eq!(asked.stderr.matches("not offered").count(), 6, "{asked:?}");
    cat(w, "app/.env").finish().exits(1);
    cat(w, "app/README.md").finish().ok();
}
