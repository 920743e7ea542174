//! What programs take for granted works with no right at all.

use hcp_tests::prelude::*;

const PYTHON: &str = "/usr/bin/python3";

#[apply(test!)]
fn python_has_socket_pairs_worker_processes_and_terminals(w: &World) {
    w.file("server/main.py", include_str!("programs/baseline.py"));
    let done = w.exec("").args([PYTHON, "server/main.py"]).finish();
    assert_eq!(done.ok(), "asyncio\ndescriptor\n[1, 4, 9]\nterminal\n");
}

#[apply(test!)]
fn a_terminal_of_someone_elses_stays_closed(w: &World) {
    let mut owner = w.unconfined();
    let master = open("/dev/ptmx", libc::O_RDWR | libc::O_NOCTTY)
        .then(call!(SYS_fcntl, FIRST, libc::F_DUPFD, 9))
        .then(call!(SYS_ioctl, FIRST, libc::TIOCSPTLCK, vec![0; 4]));
    owner.does([master]);
    let details = owner.process.entry("fdinfo/9");
    let index = details.lines().find_map(|line| line.strip_prefix("tty-index:")).unwrap().trim();
    w.under("")
        .refuses(
            built_in("deny /dev"),
            [open(format!("/dev/pts/{index}"), libc::O_RDWR | libc::O_NOCTTY)],
        )
        .unlike([open("/dev/ptmx", libc::O_RDWR | libc::O_NOCTTY)]);
}

#[apply(test!)]
fn the_standard_streams_can_be_opened_by_name(w: &World) {
    let script = "read word </dev/stdin; echo $word >/dev/stdout; echo aside >/dev/stderr";
    let run = |command: &mut Command| {
        command.args(["sh", "-c", script]).stdin(fs::File::open("notes.txt").unwrap()).finish()
    };
    let piped = run(&mut w.exec(""));
    assert_eq!([piped.stdout, piped.stderr], ["notes.txt\n", "aside\n"]);
    run(w.exec("").stdout(fs::File::create("out").unwrap())).ok();
    assert_eq!(fs::read_to_string("out").unwrap(), "notes.txt\n");
}

#[apply(test!)]
fn a_stream_cannot_be_opened_again_with_more_rights(w: &World) {
    let mut command = w.exec("");
    command.args(["sh", "-c", "echo changed >/dev/stdin"]);
    command.stdin(fs::File::open("notes.txt").unwrap()).finish().exits(2);
    assert_eq!(fs::read_to_string("notes.txt").unwrap(), "notes.txt");
}

#[apply(test!)]
fn the_baseline_is_read_only_and_holds_none_of_the_users_files(w: &World) {
    let neighbour = w.root.join("neighbour");
    w.files([&neighbour]);
    w.under("")
        .refuses(missing(), [list(&w.home), read(&neighbour), create(w.root.join("new"))])
        .unlike(["/etc/passwd", "/etc/hosts", "/dev/urandom", "/proc/meminfo"].map(read));
}

#[apply(test!)]
fn a_runtime_in_the_home_brings_its_own_files_and_no_others(w: &World) {
    w.command(PYTHON).args(["-m", "venv", "--without-pip", "app/.venv"]).finish().ok();
    let version = fs::read_dir("app/.venv/lib").unwrap().next().unwrap().unwrap().path();
    let code = "import os\nprint('started')\nopen('app/README.md')";
    w.file(version.join("site-packages/server.py"), code);
    let done = w.exec("").args(["app/.venv/bin/python", "-m", "server"]).finish().exits(1);
    assert_eq!(done.complains(&["PermissionError"]).stdout, "started\n");
}

#[apply(test!)]
fn a_program_behind_the_shim_of_a_version_manager_runs(w: &World) {
    w.script(".pyenv/shims/python3", "#!/bin/sh\nexit 9\n").file(".pyenv/version", "3.99\n");
    w.script(".pyenv/versions/3.99.1/bin/python3", fs::read("/bin/echo").unwrap());
    let mut command = w.exec("");
    command.env("PATH", w.expand("~/.pyenv/shims:/usr/bin")).args(["python3", "chosen"]);
    assert_eq!(command.finish().ok(), "chosen\n");
}

#[apply(test!)]
fn a_node_package_brings_its_dependencies_read_only(w: &World) {
    needs(!setting::in_guest(), "more speed than a guest has");
    let modules = Path::new(".nvm/versions/node/v22.0.0/lib/node_modules");
    let code = "#!/usr/bin/env node\nconsole.log(require('word'));\
                require('fs').writeFileSync(__filename, '')";
    w.script(modules.join("server/index.js"), code);
    w.file(modules.join("server/node_modules/word/index.js"), "module.exports = 'loaded'");
    w.symlink("../lib/node_modules/server/index.js", ".nvm/versions/node/v22.0.0/bin/server");
    let done = w.exec("").arg(".nvm/versions/node/v22.0.0/bin/server").finish().exits(1);
    assert_eq!(done.complains(&["EACCES"]).stdout, "loaded\n");
}

#[apply(test!)]
fn a_server_is_kept_from_the_terminal_of_its_client(w: &World) {
    use std::io::{BufRead, BufReader, Write};

    let script = r#"read typed <&2; printf 'got:%s:\033[2J\n' "$typed" >&2"#;
    let shown = |mut command: std::process::Command| {
        let terminal = nix::pty::openpty(None, None).unwrap();
        let mut keyboard = fs::File::from(terminal.master);
        keyboard.write_all(b"fake-password\n").unwrap();
        let errors = terminal.slave.try_clone().unwrap();
        command.args(["sh", "-c", script]).stdin(std::process::Stdio::null()).stderr(errors);
        assert!(command.status().unwrap().success());
        BufReader::new(keyboard)
            .lines()
            .map(Result::unwrap)
            .find(|it| it.starts_with("got:"))
            .unwrap()
    };
    assert_eq!(shown(w.command("env")), "got:fake-password:\x1b[2J");
    assert_eq!(shown(w.sandbox("run", "")), r"got::\u{1b}[2J");
}
