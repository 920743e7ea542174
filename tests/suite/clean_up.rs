//! How a sandbox ends: its status, and that nothing of it is left.

use hcp_tests::prelude::*;
use libc::{SIGKILL, SIGTERM};

/// Ends a sandbox that has left a daemon behind, and waits until nothing of it runs.
fn nothing_survives(w: &World, end: impl FnOnce(&mut Probe)) -> Option<i32> {
    let mut probe = w.confined("");
    let all =
        [probe.daemonize(), probe.process.clone(), probe.process.parent(), probe.supervisor()];
    assert!(all.iter().all(Process::is_running) && w.running().len() == 1);
    end(&mut probe);
    all.iter().for_each(Process::ends);
    eventually("the agent forgets the sandbox", || w.running().is_empty());
    probe.finish().code()
}

#[apply(test!)]
fn nothing_survives_the_exit_of_the_program(w: &World) {
    let mut probe = w.confined("");
    let daemon = probe.daemonize();
    assert!(probe.finish().success());
    assert!(!daemon.is_running(), "hcp returned before the daemon was dead");
}

#[apply(test!)]
fn nothing_survives_a_killed_program(w: &World) {
    assert_eq!(nothing_survives(w, |probe| probe.process.signal(SIGKILL)), Some(128 + SIGKILL));
}

#[apply(test!)]
fn nothing_survives_a_killed_supervisor(w: &World) {
    nothing_survives(w, |probe| probe.supervisor().signal(SIGKILL));
}

#[apply(test!)]
fn nothing_survives_a_killed_keeper(w: &World) {
    assert_ne!(nothing_survives(w, |probe| probe.process.parent().signal(SIGKILL)), Some(0));
}

#[apply(test!)]
fn a_signal_to_hcp_is_passed_on(w: &World) {
    assert_eq!(
        nothing_survives(w, |probe| probe.supervisor().signal(SIGTERM)),
        Some(128 + SIGTERM)
    );
}

#[apply(test!)]
fn nothing_survives_a_killed_client(w: &World) {
    let run = w.sandbox("run", "");
    let mut shell = w.command("sh");
    shell.args(["-c", r#""$@"; :"#, "client"]).arg(run.get_program()).args(run.get_args());
    let mut client = Client::start(shell.arg(setting::fixture()).arg("serve"));
    let daemon = client.call("daemonize", json!({})).unwrap().parse::<i32>().unwrap();
    let mut all =
        vec![Process::of(daemon), Process::of(w.running()[0]["supervisor"].as_i64().unwrap())];
    all.extend(all[0].parent().children());
    // The server's input stays open, so only the client's death can end it.
    Process::of(client.child.id()).signal(SIGKILL);
    all.iter().for_each(Process::ends);
}

#[apply(test!)]
fn a_process_that_keeps_forking_does_not_get_away(w: &World) {
    // Each generation holds the output open, so its end shows that none is left.
    let script = r#"hop() { if [ $1 -lt 100000 ]; then hop $(($1 + 1)) & else echo escaped; fi; }
        setsid sh -c 'while :; do :; done' & hop 0; echo started"#;
    assert_eq!(w.exec("--exec setsid").args(["sh", "-c", script]).finish().ok(), "started\n");
}

#[apply(test!)]
fn the_exit_status_is_the_programs(w: &World) {
    for (script, status) in [("exit 0", 0), ("exit 7", 7), ("exit 255", 255), ("kill -HUP $$", 129)]
    {
        let done = w.exec("").args(["sh", "-c", script]).finish().exits(status);
        assert_eq!(done.stdout + &done.stderr, "");
    }
    w.sandbox("run", "").args(["sh", "-c", "exit 7"]).finish().exits(7);
}

#[apply(test!)]
fn a_program_has_the_callers_streams_and_its_arguments_unchanged(w: &World) {
    let script = r#"read line; printf '%s|' "$line" "$@"; echo aside >&2"#;
    let mut command = w.exec("");
    command.args(["sh", "-c", script, "sh", "--read", "a b", "", "--"]);
    let done = command.stdin(fs::File::open("notes.txt").unwrap()).finish();
    assert_eq!([done.stdout, done.stderr], ["notes.txt|--read|a b||--|", "aside\n"]);
}
