//! Real programs give the same results confined as unconfined.

use hcp_tests::prelude::*;

fn needs_program(w: &World, program: &str) {
    needs(!setting::in_guest(), "more speed than a guest has");
    let found = w.command("sh").args(["-c", &format!("command -v {program}")]).finish();
    needs(found.status == 0, program);
}

#[track_caller]
fn is_the_same(w: &World, rights: &str, command: &[&str]) {
    let free = w.command(command[0]).args(&command[1..]).finish().exits(0);
    assert!(!free.stdout.is_empty());
    w.reset();
    let confined = w.exec(&format!("--write app {rights}")).args(command).finish();
    assert_eq!(confined, free, "{:#?}", w.denials());
}

#[apply(test!)]
fn python_with_threads_and_signals(w: &World) {
    needs_program(w, "python3");
    w.file("busy.py", include_str!("busy.py"));
    is_the_same(w, "", &["python3", "-I", "busy.py"]);
}

#[apply(test!)]
fn python_sees_no_broker(w: &World) {
    needs_program(w, "python3");
    w.file("brokered.py", include_str!("brokered.py"));
    is_the_same(w, "--connect 127.0.0.1:* --listen *", &["python3", "-I", "brokered.py"]);
}

#[apply(test!)]
fn node_with_threads_and_signals(w: &World) {
    needs_program(w, "node");
    w.file("busy.js", include_str!("busy.js"));
    is_the_same(w, "", &["node", "busy.js"]);
}

#[apply(test!)]
fn go_with_threads_and_signals(w: &World) {
    needs_program(w, "go");
    w.file("../busy.go", include_str!("busy.go"));
    w.command("go").args(["build", "busy.go"]).current_dir(&w.root).finish().ok();
    is_the_same(w, "", &["../busy"]);
}

#[apply(test!)]
fn java_with_threads_and_a_child(w: &World) {
    needs_program(w, "javac");
    w.file("../classes/Busy.java", include_str!("Busy.java"));
    w.command("javac").arg("../classes/Busy.java").finish().ok();
    is_the_same(w, "--read ../classes --exec true", &["java", "-cp", "../classes", "Busy"]);
}

#[apply(test!)]
fn git_commits_branches_merges_and_packs(w: &World) {
    needs_program(w, "git");
    w.file(".gitconfig", "[user]\nname = A\nemail = a@example.com\n[init]\ndefaultBranch = main\n");
    let script = "set -e; export GIT_AUTHOR_DATE='@1 +0000' GIT_COMMITTER_DATE='@1 +0000'
        cd app/src; git init -q; git add .; git commit -m first
        git checkout -b side; echo more >>main.rs; git mv main.rs lib.rs; git commit -am second
        git checkout main; echo new >new; git add new; git commit -m third; git merge -m both side
        git gc -q; git fsck; git status --short; git log --graph --stat";
    // `git init` writes the config and sample hooks, which takes a grant of each.
    let rights = "--exec git --write app/src/.git/config --write app/src/.git/hooks";
    is_the_same(w, rights, &["sh", "-c", script]);
}

#[apply(test!)]
fn tar_packs_and_unpacks_every_kind_of_file(w: &World) {
    needs_program(w, "tar");
    w.symlink("main.rs", "app/src/link").hard_link("app/src/main.rs", "app/src/deep/twin");
    w.script("app/src/tool", "").symlink("../../absent", "app/src/deep/dangling");
    let script = "set -e; cd app; mkfifo src/pipe; mkdir out
        tar --mtime=@1 --sort=name -czf a.tgz src; tar -C out -xpzf a.tgz
        tar --sort=name -C out -cf - src | cksum";
    let rights = "--exec tar --exec gzip --exec mkdir --exec mkfifo --exec cksum";
    is_the_same(w, rights, &["sh", "-c", script]);
}

#[apply(test!)]
fn cargo_builds_and_runs_a_crate_with_a_build_script(w: &World) {
    needs_program(w, "cc");
    let asked = Command::new("rustc").args(["--print", "sysroot"]).output();
    let toolchain = asked.map(|it| Finished::from(it).stdout).unwrap_or_default();
    let toolchain = toolchain.trim();
    needs(!toolchain.is_empty(), "a Rust toolchain that this user can run");
    w.file("app/Cargo.toml", "[package]\nname = 'a'\nedition = '2021'\n[workspace]\n");
    w.file("app/build.rs", r#"fn main() { println!("cargo::rustc-env=WORD=built"); }"#);
    w.file("app/src/main.rs", r#"fn main() { println!(env!("WORD")); }"#).dir("app/target");
    let script =
        format!("cd app; CARGO_HOME=$PWD/cargo PATH={toolchain}/bin:$PATH cargo run -q --offline");
    let tools = [toolchain, "/usr/bin", "/usr/lib/gcc", "/usr/libexec", "app/target"];
    let rights = tools.map(|tree| format!("--exec {tree}")).join(" ");
    let settings = ["/etc/gitconfig", "/usr/local/ssl"].into_iter();
    let settings = settings.filter(|file| Path::new(file).exists());
    let rights = settings.fold(rights, |rights, file| format!("{rights} --read {file}"));
    is_the_same(w, &rights, &["sh", "-c", &script]);
}
