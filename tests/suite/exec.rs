//! `exec`.

use hcp_tests::prelude::*;
use libc::{AT_EMPTY_PATH, AT_FDCWD, O_PATH, O_RDONLY};

#[apply(test!)]
fn reading_a_program_does_not_give_running_it(w: &World) {
    w.program("app/tool");
    let by_descriptor = |flags| {
        let run = call!(SYS_execveat, FIRST, "", argv("tool"), 0, AT_EMPTY_PATH);
        open("app/tool", flags).then(run).in_child().logged_on("exec", "app/tool")
    };
    let at = Act::of(call!(SYS_execveat, AT_FDCWD, "app/tool", argv("tool"), 0, 0));
    w.under("--read app")
        .refuses(missing(), [exec("app/tool"), at.in_child().logged_on("exec", "app/tool")])
        .refuses(missing(), [by_descriptor(O_RDONLY), by_descriptor(O_PATH)])
        .until("--exec app/tool");
}

#[apply(test!)]
fn the_fix_for_a_program_that_was_refused_is_the_right_to_run_it(w: &World) {
    let program = fs::canonicalize("/bin/true").unwrap();
    w.under("").refuses(missing(), [exec(&program)]).until("--exec true");
    assert_eq!(w.denials()[0].fixing_flag(), format!("--exec {}", program.display()));
}

#[apply(test!)]
fn a_directory_gives_the_programs_in_it_and_a_program_only_itself(w: &World) {
    w.program("tools/deep/a").program("app/b").program("app/c").symlink("../app/c", "tools/link");
    w.under("--read app --exec ./tools --exec app/b")
        .refuses(missing(), [exec("app/c"), exec("tools/link").at("app/c")])
        .refuses(missing(), [write("tools/deep/a"), create("tools/new")])
        .unlike([exec("tools/deep/a"), exec("app/b")]);
}

#[apply(test!)]
fn a_copy_of_an_allowed_program_does_not_run(w: &World) {
    let script = r#"for place in app "$TMPDIR" "$XDG_CACHE_HOME"; do
        cp /bin/true "$place/copy" && "$place/copy"; echo $?; done; /bin/true; echo $?"#;
    let done = w.exec("--write app --exec true --exec cp").args(["sh", "-c", script]).finish();
    assert_eq!(done.ok(), "126\n126\n126\n0\n");
    w.confined("--exec app/copy").does([exec("app/copy")]);
}

#[apply(test!)]
fn a_program_in_memory_does_not_run(w: &World) {
    let code = fs::read("/bin/true").unwrap();
    let loaded = Act::of(call!(SYS_memfd_create, "code", 0)).then(call!(
        SYS_write,
        FIRST,
        code.clone(),
        code.len()
    ));
    let ways = [
        call!(SYS_execveat, FIRST, "", argv("code"), 0, AT_EMPTY_PATH),
        call!(SYS_execve, Arg::ResultPath(0), argv("code"), 0),
    ];
    let acts = ways.map(|way| loaded.clone().then(way).in_child());
    w.unconfined().does(acts.clone());
    w.confined("--exec true --write ~").fails(Errno::EACCES, acts).does([loaded]);
    let log = w.denials();
    assert!(log.iter().any(|it| it.action == "exec" && it.resource.contains("code")), "{log:?}");
}

#[apply(test!)]
fn a_script_comes_with_its_interpreter(w: &World) {
    w.script("app/direct", "#!/bin/sh\nexit 0\n").script("app/found", "#!/usr/bin/env sh\n");
    w.under("--read app")
        .refuses(missing(), [exec("app/direct"), exec("app/found")])
        .until("--exec app/direct --exec app/found");
}

#[apply(test!)]
fn a_script_that_the_sandbox_wrote_cannot_choose_its_interpreter(w: &World) {
    w.program("app/interpreter");
    w.script("tools/script", format!("#!{}\n", w.expand("~/app/interpreter")));
    let rights = "--read app --write tools --exec ./tools";
    w.confined(rights).fails(Errno::EACCES, [exec("tools/script")]);
    w.confined(&format!("{rights} --exec app/interpreter")).does([exec("tools/script")]);
    let log = w.denials();
    let is_it = |it: &Entry| it.action == "exec" && it.resource == w.expand("~/app/interpreter");
    assert!(log.iter().any(is_it), "{log:?}");
}

#[apply(test!)]
fn a_program_inherits_the_sandbox_and_is_named_in_the_log(w: &World) {
    let script = "cat app/README.md; sh -c 'cat notes.txt'";
    let done = w.exec("--read app --exec cat").args(["sh", "-c", script]).finish();
    assert_eq!(done.exits(1).complains(&["Permission denied"]).stdout, "app/README.md");
    let log = w.denials();
    let entry = log.iter().find(|it| it.resource == w.expand("~/notes.txt")).unwrap();
    assert_eq!(entry.program.as_deref(), Some("cat"));
}
