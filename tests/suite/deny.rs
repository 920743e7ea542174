//! `deny`, in each of its forms.

use hcp_tests::prelude::*;

/// All that can be done to a file that exists.
fn uses(path: &str) -> impl Iterator<Item = Act> {
    [read(path), unlink(path)].into_iter().chain(changes(path))
}

#[apply(test!)]
fn a_prefix_covers_its_tree_inside_a_granted_one(w: &World) {
    w.under("--write app --deny ./app/src")
        .refuses(denied("~/app/src"), uses("app/src/main.rs"))
        .refuses(denied("~/app/src"), [list("app/src"), watch("app/src"), create("app/src/new")])
        .until_only("--write app");
}

#[apply(test!)]
fn a_name_matches_whole_at_any_depth(w: &World) {
    w.files(["app/keys", "app/a/b/keys/c/d", "app/keys2", "app/monkeys", "app/key"]);
    w.under("--write app --deny keys")
        .refuses(denied("keys"), uses("app/keys").chain(uses("app/a/b/keys/c/d")))
        .unlike(["app/keys2", "app/monkeys", "app/key"].map(write));
}

#[apply(test!)]
fn a_pair_matches_only_adjacent_names(w: &World) {
    let others = ["app/keys", "app/conf/other", "app/conf/a/keys", "app/b/keys/conf"];
    w.files(["app/conf/keys", "app/a/conf/conf/keys/id"]).files(others);
    w.under("--write app --deny conf/keys")
        .refuses(denied("conf/keys"), uses("app/conf/keys"))
        .refuses(denied("conf/keys"), [read("app/a/conf/conf/keys/id")])
        .unlike(others.map(write));
}

#[apply(test!)]
fn a_suffix_matches_files_and_directories(w: &World) {
    let others = ["app/a.pem.txt", "app/apem", "app/pem"];
    w.files(["app/a.pem", "app/.pem", "app/all.pem/inside"]).files(others);
    w.under("--write app --deny *.pem")
        .refuses(denied("*.pem"), uses("app/a.pem"))
        .refuses(denied("*.pem"), [read("app/.pem"), read("app/all.pem/inside")])
        .unlike(others.map(write));
}

#[apply(test!)]
fn every_form_ignores_ascii_case(w: &World) {
    w.files(["app/SRC/a", "app/KEYS", "app/Conf/iD", "app/a.PeM", "app/.SSH/id"]);
    w.under("--read app --deny ~/app/src --deny Keys --deny conf/ID --deny *.pEm")
        .refuses(denied("~/app/src"), [read("app/SRC/a")])
        .refuses(denied("Keys"), [read("app/KEYS")])
        .refuses(denied("conf/ID"), [read("app/Conf/iD")])
        .refuses(denied("*.pEm"), [read("app/a.PeM")])
        .refuses(built_in("deny .ssh"), [read("app/.SSH/id")])
        .unlike([read("app/README.md")]);
}

#[apply(test!)]
fn a_grant_does_not_ignore_case(w: &World) {
    w.files(["APP/a"]);
    w.under("--read app").refuses(missing(), [read("APP/a")]).until("--read APP");
}

#[apply(file_test!)]
fn a_denied_path_cannot_be_made(w: &World) {
    let path = "app/later";
    let arrivals = [link("app/README.md", path), rename("app/README.md", path)];
    w.under("--write app --deny ./app/later")
        .refuses(denied("~/app/later"), [create(path), mkdir(path), symlink("src", path)])
        .refuses(denied("~/app/later"), arrivals.map(|act| act.at(path)))
        .until_only("--write app");
}

#[apply(test!)]
fn a_deny_holds_for_a_file_that_appears_after_the_start(w: &World) {
    let mut probe = w.confined("--read app --deny ./app/later --deny *.pem");
    let late = ["app/later/a", "app/new/a.pem", "app/new/.env"];
    w.files(late).files(["app/new/plain"]);
    probe.does([read("app/new/plain")]).fails(Errno::EACCES, late.map(read));
}

#[apply(test!)]
fn a_deny_wins_over_a_grant_of_the_same_path_or_a_deeper_one(w: &World) {
    w.program("app/src/tool");
    let grants = "--write app/src --read app/src/main.rs --exec app/src/tool";
    w.under(&format!("--deny src {grants}"))
        .refuses(denied("src"), [list("app/src"), read("app/src/main.rs")])
        .refuses(denied("src"), [exec("app/src/tool")])
        .until_only(grants);
}

#[apply(test!)]
fn a_deny_holds_in_the_baseline(w: &World) {
    w.under("--deny /etc/passwd")
        .refuses(denied("/etc/passwd"), [read("/etc/passwd")])
        .until_only("");
}

#[apply(test!)]
fn denying_a_symlink_denies_its_target_and_keeps_the_link_in_place(w: &World) {
    w.symlink("src", "app/current");
    let cause = denied("~/app/src");
    w.under("--write app --deny ./app/current")
        .refuses(cause.clone(), [read("app/src/main.rs"), unlink("app/current")])
        .refuses(cause, [read("app/current/main.rs").at("app/src/main.rs")])
        .until_only("--write app");
}
