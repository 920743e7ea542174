//! Reaching a file by another name.

use hcp_tests::prelude::*;
use libc::{AT_FDCWD, AT_SYMLINK_FOLLOW, O_CREAT, O_DIRECTORY, O_PATH, O_RDONLY, O_WRONLY};

fn gain() -> Cause {
    cause("WOULD_GAIN_RIGHT")
}

#[apply(test!)]
fn a_grant_ends_at_the_end_of_a_name(w: &World) {
    w.files(["app-secrets/key", "ap/key"]);
    w.under("--read app")
        .refuses(missing(), [read("app-secrets/key"), read("ap/key")])
        .refuses(missing(), [read("app/../notes.txt").at("notes.txt")])
        .until("--read ~");
}

#[apply(file_test!)]
fn a_symlink_does_not_lead_out_of_a_tree(w: &World) {
    w.symlink("../notes.txt", "app/file").symlink(&w.home, "app/up");
    w.symlink("../planted", "app/dangling");
    let plant = open("app/dangling", O_CREAT | O_WRONLY).logged_on("create", "planted");
    w.under("--write app")
        .refuses(missing(), changes("app/file").map(|act| act.at("notes.txt")))
        .refuses(missing(), ["app/file", "app/up/notes.txt"].map(|it| read(it).at("notes.txt")))
        .refuses(missing(), [unlink("app/up/notes.txt").at("notes.txt"), plant])
        .until("--write ~");
    w.confined("--write app")
        .does([symlink("../notes.txt", "app/own"), unlink("app/file")])
        .fails(Errno::EACCES, [read("app/own")]);
}

#[apply(test!)]
fn the_links_in_proc_lead_nowhere_new(w: &World) {
    let by_root = format!("/proc/self/root{}/notes.txt", w.home.display());
    let acts = [read(by_root), read("/proc/self/cwd/notes.txt")].map(|act| act.at("notes.txt"));
    w.under("").refuses(missing(), acts).until("--read notes.txt");
}

#[apply(file_test!)]
fn a_hard_link_gains_no_right(w: &World) {
    w.files(["docs/guide"]);
    let by_descriptor = open("notes.txt", O_PATH)
        .then(call!(SYS_linkat, AT_FDCWD, Arg::ResultPath(0), AT_FDCWD, "app/a", AT_SYMLINK_FOLLOW))
        .logged_on("link", "notes.txt");
    w.under("--write app --read docs")
        .refuses(gain(), [link("notes.txt", "app/a"), link("docs/guide", "app/a"), by_descriptor])
        .refuses(built_in("deny .env"), [link("app/.env", "app/a")])
        .refuses(built_in("read-only .git/config"), [link("app/.git/config", "app/a")])
        .unlike([link("app/README.md", "app/src/a")]);
}

#[apply(file_test!)]
fn a_denied_file_cannot_be_renamed_nor_can_what_it_is_denied_by(w: &World) {
    w.files(["app/a/b/key", "app/c.pem", "app/conf/id"]);
    w.under("--write app --deny ./app/a/b/key --deny *.pem --deny conf/id")
        .refuses(denied("~/app/a/b/key"), ["app/a/b/key", "app/a/b", "app/a"].map(moved))
        .refuses(denied("*.pem"), [moved("app/c.pem")])
        .refuses(denied("conf/id"), [moved("app/conf")])
        .until_only("--write app");
}

#[track_caller]
fn moved(path: &str) -> Act {
    rename(path, "app/moved")
}

#[apply(test!)]
fn a_name_stays_denied_when_its_directory_moves(w: &World) {
    w.files(["app/src/.env"]);
    w.confined("--write app")
        .does([moved("app/src"), read("app/moved/main.rs")])
        .fails(Errno::EACCES, [read("app/moved/.env")]);
}

#[apply(file_test!)]
fn a_rename_needs_both_ends(w: &World) {
    w.under("--write app --read notes.txt")
        .refuses(missing(), [moved("notes.txt"), rename("app/README.md", "out").at("out")])
        .refuses(missing(), [rename("app/README.md", "notes.txt").at("notes.txt")])
        .until("--write ~");
}

#[apply(file_test!)]
fn an_exchange_is_judged_in_both_directions(w: &World) {
    w.program("tools/tool");
    let both = |a: &str, b: &str| [exchange(a, b), exchange(b, a).at(a)];
    w.under("--write app --write tools --exec ./tools")
        .refuses(built_in("deny .env"), both("app/.env", "app/README.md"))
        .refuses(missing(), both("notes.txt", "app/README.md"))
        .refuses(gain(), both("app/README.md", "tools/tool"))
        .unlike([exchange("app/README.md", "app/src/main.rs")]);
}

#[apply(file_test!)]
fn a_denied_name_cannot_be_made_to_appear(w: &World) {
    w.files(["app/staged/hooks/pre-commit", "app/linked/.git"]);
    let (git, as_file) = ("app/src/.git", built_in("read-only .git (as a file)"));
    w.under("--write app")
        .refuses(cause("BUILT_IN_DENY"), [rename("app/staged", git).at(git), moved("app/.git")])
        .refuses(cause("BUILT_IN_DENY"), [symlink("../staged", git)])
        .refuses(as_file.clone(), [create(git), write("app/linked/.git")])
        .refuses(as_file, [rename("app/README.md", git).at(git)])
        .refuses(built_in("read-only commondir"), [create("app/.git/commondir")])
        .unlike([mkdir(git), rename("app/staged", "app/src/git")]);
}

#[apply(test!)]
fn a_denied_name_cannot_be_staged_in_the_private_directory(w: &World) {
    let script = r#"mkdir -p "$TMPDIR/new/.git/hooks" && : >"$TMPDIR/new/.git/hooks/pre-commit" &&
        echo staged && mv "$TMPDIR/new" app/"#;
    let done = w.exec("--write app --exec mkdir --exec mv").args(["sh", "-c", script]).finish();
    assert_eq!(done.stdout, "staged\n", "{done:?}");
    assert!(!Path::new("app/new/.git/hooks/pre-commit").exists());
}

#[apply(test!)]
fn a_granted_path_cannot_be_made_to_lead_elsewhere(w: &World) {
    w.symlink("../../notes.txt", "app/staged/file");
    let arrivals = [rename("app/staged", "app/later"), rename("app/staged/file", "app/later")];
    w.under("--write app --read app/later/file")
        .refuses(cause("WOULD_REDIRECT_GRANT"), [symlink("..", "app/later")])
        .refuses(cause("WOULD_REDIRECT_GRANT"), arrivals.map(|act| act.at("app/later")))
        .until_only("--write app");
}

#[apply(test!)]
fn a_grant_through_a_symlink_that_the_sandbox_could_have_made_is_refused(w: &World) {
    w.files(["private/diary"]);
    w.confined("--write app").does([symlink("../private", "app/cache")]);
    let next = w.exec("--write app --read app/cache").arg("true").finish();
    next.exits(125).complains(&["app/cache", "symlink", &w.expand("~/private")]);
}

/// Makes `count` nested directories outside the home, and gives an act that opens the last one.
fn descend(w: &World, top: &str, name: &str, count: usize) -> (Act, Arg) {
    let top = w.root.join(top);
    w.dir(&top);
    let (mut making, mut opening) = (open(&top, O_PATH), open(&top, O_PATH));
    for level in 0..count {
        let above = Arg::Result(2 * level);
        making = making.then(call!(SYS_mkdirat, above.clone(), name, 0o755));
        making = making.then(call!(SYS_openat, above, name, O_PATH));
        opening = opening.then(call!(SYS_openat, Arg::Result(level), name, O_PATH | O_DIRECTORY));
    }
    let file = call!(SYS_openat, Arg::Result(2 * count), "file", O_CREAT, 0o644);
    w.unconfined().does([making.then(file)]);
    (opening, Arg::Result(count))
}

#[apply(file_test!)]
fn a_path_past_the_limits_is_refused_and_one_within_them_is_judged(w: &World) {
    let long = "n".repeat(255);
    let reach = |top, name, count| {
        let (act, last) = descend(w, top, name, count);
        act.then(call!(SYS_openat, last, "file", O_RDONLY)).logged("read", "*")
    };
    w.under("--read ../deep --deny keys")
        .refuses(cause("PATH_TOO_LONG"), [reach("deep/a", "d", 520), reach("deep/b", &long, 17)])
        .refuses(denied("keys"), [reach("deep/keys", "d", 490)])
        .refuses(missing(), [reach("other", "d", 490)])
        .unlike([reach("deep/c", "d", 490), reach("deep/d", &long, 15)]);
}
