//! `read`, `write` and `no-delete`.

use std::os::unix::fs::PermissionsExt;

use hcp_tests::prelude::*;
use libc::{O_CREAT, O_DIRECTORY, O_RDONLY, O_WRONLY};

#[apply(file_test!)]
fn nothing_is_readable_until_granted(w: &World) {
    w.under("")
        .refuses(missing(), [read("notes.txt"), read("app/src/main.rs"), list("app"), watch("app")])
        .until("--read app --read notes.txt");
}

#[apply(test!)]
fn reading_a_file_gives_neither_its_directory_nor_its_siblings(w: &World) {
    w.files(["app/README.md.lock"]);
    w.under("--read app/README.md")
        .refuses(missing(), [list("app"), read("app/src/main.rs"), read("app/README.md.lock")])
        .unlike([read("app/README.md")]);
}

#[apply(file_test!)]
fn read_changes_nothing(w: &World) {
    w.dir("app/empty");
    w.under("--read app")
        .refuses(missing(), changes("app/README.md"))
        .refuses(missing(), [chmod("app/src"), set_times("app/src")])
        .refuses(missing(), [create("app/new"), mkdir("app/new"), mkfifo("app/new")])
        .refuses(missing(), [symlink("README.md", "app/new"), net::listen_unix("app/new")])
        .refuses(missing(), [unlink("app/README.md"), rmdir("app/empty")])
        .refuses(missing(), [link("app/README.md", "app/new").at("app/new")])
        .refuses(missing(), [rename("app/README.md", "app/new").at("app/new")])
        .until("--write app");
}

#[apply(test!)]
fn extended_attributes_and_acls_need_write(w: &World) {
    let path = "app/README.md";
    let acl = [[2, 0, 0, 0], [1, 0, 6, 0], [0; 4], [4, 0, 6, 0], [0; 4], [32, 0, 6, 0], [0; 4]];
    let set_acl = call!(SYS_setxattr, path, "system.posix_acl_access", acl.concat(), 28, 0);
    let by_descriptor = call!(SYS_fsetxattr, FIRST, "user.other", "x", 1, 0);
    needs(w.unconfined().run(&set_xattr(path)).is_ok(), "extended attributes");
    let acts = [
        set_xattr(path),
        Act::of(call!(SYS_removexattr, path, "user.test")),
        Act::of(call!(SYS_lsetxattr, path, "user.test", "x", 1, 0)),
        open(path, O_RDONLY).then(by_descriptor),
        Act::of(set_acl),
    ];
    w.under("--read app")
        .refuses(missing(), acts.map(|act| act.logged_on("write", path)))
        .until("--write app");
}

#[apply(file_test!)]
fn what_is_written_reaches_the_disk_and_nothing_else_does(w: &World) {
    w.confined("--write app/src").does([
        mkdir("app/src/deep"),
        create("app/src/deep/draft"),
        write("app/src/deep/draft"),
        rename("app/src/deep/draft", "app/src/final"),
        rmdir("app/src/deep"),
        unlink("app/src/main.rs"),
    ]);
    let left: Vec<_> = fs::read_dir("app/src").unwrap().map(|it| it.unwrap().file_name()).collect();
    assert_eq!(left, ["final"]);
    assert_eq!(fs::read_to_string("app/src/final").unwrap(), "changed");
}

#[apply(test!)]
fn writing_a_file_covers_its_scratch_siblings_and_no_others(w: &World) {
    let scratch = [".0123abcd.tmp", ".a.b.tmp", ".lock", "-journal", "-wal", "-shm"];
    let others = [".bak", "x", ".tmp", "x.1.tmp", ".lock2", "-WAL", ".1.tmpx"];
    let twins = scratch.map(|ending| format!("app/README.md{ending}")).map(|path| {
        create(&path).and(write(&path)).and(chmod(&path)).and(read(&path)).and(unlink(&path))
    });
    let save = create("app/README.md.1.tmp").and(rename("app/README.md.1.tmp", "app/README.md"));
    w.under("--write app/README.md")
        .refuses(missing(), others.map(|ending| create(format!("app/README.md{ending}"))))
        .refuses(missing(), [create("app/other.lock"), create("app/src/README.md.lock")])
        .unlike(twins.into_iter().chain([save]));
}

#[apply(test!)]
fn a_directory_has_no_scratch_siblings(w: &World) {
    w.under("--write app").refuses(missing(), [create("app.lock")]).unlike([create("app/a.lock")]);
}

#[apply(file_test!)]
fn no_delete_takes_removal_away(w: &World) {
    w.dir("app/empty").dir("app/other");
    let removals = [
        unlink("app/README.md"),
        rmdir("app/empty"),
        rename("app/README.md", "app/moved"),
        rename("app/README.md", "app/gone.lock"),
        exchange("app/README.md", "app/src/main.rs"),
        rename("app/other", "app/empty").at("app/empty"),
    ];
    w.under("--write app --no-delete")
        .refuses(cause("NO_DELETE").rule("write ~/app"), removals)
        .until_only("--write app");
}

#[apply(test!)]
fn no_delete_still_lets_a_file_be_saved(w: &World) {
    w.confined("--write app --no-delete").does([
        write("app/README.md"),
        create("app/README.md.1.tmp"),
        rename("app/README.md.1.tmp", "app/README.md"),
        create("app/db-journal"),
        unlink("app/db-journal"),
    ]);
}

#[apply(test!)]
fn a_path_can_be_granted_before_it_exists(w: &World) {
    let mut probe = w.confined("--write out/deep/log --read later");
    assert!(!Path::new("out").exists() && !Path::new("later").exists(), "a placeholder was made");
    probe.does([mkdir("out"), mkdir("out/deep"), create("out/deep/log"), write("out/deep/log")]);
    probe.fails(Errno::EACCES, [create("out/other"), mkdir("out/deep/other"), mkdir("later")]);
    w.files(["later/file"]);
    assert_eq!(probe.run(&read("later/file")).unwrap(), "later/file");
}

#[apply(file_test!)]
fn a_rule_follows_the_name_when_its_file_is_replaced(w: &World) {
    let mut probe = w.confined("--read notes.txt --read app/src");
    probe.does([read("notes.txt"), read("app/src/main.rs")]);
    fs::rename("notes.txt", "notes.old").unwrap();
    fs::rename("app/src", "app/old").unwrap();
    w.file("notes.txt", "saved").file("app/src/main.rs", "checked out");
    assert_eq!(probe.run(&read("notes.txt")).unwrap(), "saved");
    assert_eq!(probe.run(&read("app/src/main.rs")).unwrap(), "checked out");
    probe.fails(Errno::EACCES, [read("notes.old"), read("app/old/main.rs")]);
}

#[apply(test!)]
fn a_home_may_be_a_symlink(w: &World) {
    let alias = w.root.join("alias");
    w.symlink("home", &alias);
    let mut command = w.exec("--write ~");
    Probe::start(command.env("HOME", &alias).arg(setting::fixture()))
        .does([read(alias.join("notes.txt")), write("notes.txt")])
        .fails(Errno::EACCES, [read(alias.join(".ssh/id_ed25519")), mkdir(alias.join("bin"))]);
}

#[apply(test!)]
fn a_granted_symlink_gives_its_target(w: &World) {
    w.symlink("app/src", "current");
    w.under("--read current")
        .refuses(missing(), [read("current/../README.md").at("app/README.md")])
        .unlike([read("current/main.rs"), read("app/src/main.rs")]);
}

#[apply(test!)]
fn a_relative_path_is_judged_from_where_it_starts(w: &World) {
    let from_src = |path| {
        open("app/src", O_DIRECTORY).then(call!(SYS_openat, FIRST, path, O_RDONLY)).at("notes.txt")
    };
    let from_cwd = |path| chdir("app/src").and(read(path)).at("notes.txt");
    w.under("--read app")
        .refuses(missing(), [from_src("../../notes.txt"), from_cwd("../../notes.txt")])
        .unlike([from_src("../README.md"), from_cwd(".././src//main.rs")]);
}

#[apply(test!)]
fn new_files_follow_the_umask_of_their_maker(w: &World) {
    let masked = Act::of(call!(SYS_umask, 0o027)).in_child();
    let open_all = Act::of(call!(SYS_open, "app/file", O_CREAT | O_WRONLY, 0o666));
    w.confined("--write app").does([masked.and(open_all).and(mkdir("app/directory"))]);
    let mode = |path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!((mode("app/file"), mode("app/directory")), (0o640, 0o750));
}

#[apply(test!)]
fn a_grant_does_not_override_the_mode_of_a_file(w: &World) {
    fs::set_permissions("notes.txt", fs::Permissions::from_mode(0o000)).unwrap();
    w.confined("--write ~").fails(Errno::EACCES, [read("notes.txt"), write("notes.txt")]);
}

#[apply(test!)]
fn errors_inside_a_grant_are_the_usual_ones(w: &World) {
    w.symlink("loop", "app/loop").symlink("README.md", "app/link");
    let acts = [
        read("app/absent"),
        read("app/README.md/below"),
        read("app/README.md/"),
        read("app/loop"),
        read(""),
        read(format!("app/{}", "n".repeat(256))),
        open("app/link", libc::O_NOFOLLOW),
        open("app/README.md", O_DIRECTORY),
        open("app/new/", O_CREAT | O_WRONLY),
        write("app/src"),
        create("app/README.md"),
        create("app/link"),
        mkdir("app/src"),
        mkdir("app/absent/below"),
        rmdir("app/src"),
        rmdir("app/src/."),
        rmdir("app/README.md"),
        unlink("app/src"),
        unlink("app/README.md/"),
        rename("app/src", "app/src/inside"),
        rename("app/README.md", "app/src"),
        link("app/src", "app/new"),
        Act::of(call!(SYS_open, 1, O_RDONLY)),
        Act::of(call!(SYS_openat, 99, "relative", O_RDONLY)),
    ];
    let (mut free, mut confined) = (w.unconfined(), w.confined("--write app"));
    for act in acts {
        confined.fails(free.run(&act).unwrap_err(), [act]);
    }
}

/// `mkdir -p` and its kin try each ancestor, and carry on only if they hear that it exists.
#[apply(test!)]
fn making_an_ancestor_that_exists_says_so(w: &World) {
    w.confined("--write app/src").fails(Errno::EEXIST, [mkdir(&w.home), mkdir("app")]);
}
