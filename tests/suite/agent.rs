//! The private agent, which a command starts where there is no other.

use std::collections::BTreeSet;

use hcp_tests::prelude::*;

fn needs_landlock(w: &World) {
    needs(setting::enforcer() == Enforcer::Landlock, "the landlock enforcer");
    w.use_own_agent();
}

/// An agent outlives the command that started it, and so becomes a child of the test.
fn orphans() -> Vec<Process> {
    Process::of(std::process::id()).children().into_iter().filter(Process::is_running).collect()
}

#[apply(test!)]
fn fifty_commands_that_race_get_one_agent(w: &World) {
    needs_landlock(w);
    let mut commands: Vec<_> = (0..25).flat_map(|_| [w.hcp("status --json"), w.exec("")]).collect();
    commands.iter_mut().skip(1).step_by(2).for_each(|exec| _ = exec.args(["cat", "notes.txt"]));
    let start =
        |it: &mut Command| it.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let started: Vec<_> = commands.iter_mut().map(start).collect();
    let mut agents = BTreeSet::new();
    for (index, child) in started.into_iter().enumerate() {
        let done = Finished::from(child.wait_with_output().unwrap());
        if index % 2 == 0 {
            agents.insert(done.exits(0).json()["agent"]["pid"].as_i64().unwrap());
        } else {
            done.exits(1).complains(&["Permission denied"]);
        }
    }
    let agent = w.agent();
    assert_eq!(agents, [agent.pid.into()].into());
    assert_eq!(orphans(), [agent]);
    assert_eq!(w.denials().iter().filter(|it| it.resource.ends_with("notes.txt")).count(), 25);
}

#[apply(test!)]
fn it_exits_when_idle_and_its_log_stays(w: &World) {
    needs_landlock(w);
    needs(!setting::in_guest(), "half a minute, which guests are not given");
    w.confined("").fails(Errno::EACCES, [read("notes.txt")]);
    w.agent().ends();
    assert_eq!(w.denials().len(), 1);
}

#[apply(test!)]
fn it_exits_once_its_socket_is_removed(w: &World) {
    needs_landlock(w);
    let agent = w.agent();
    fs::remove_file(w.agent_socket()).unwrap();
    agent.ends();
    assert_ne!(w.agent(), agent);
}

#[apply(test!)]
fn its_death_loosens_nothing(w: &World) {
    needs_landlock(w);
    let mut probe = w.confined("--read app");
    let agent = w.agent();
    agent.signal(libc::SIGKILL);
    agent.ends();
    probe.fails(Errno::EACCES, [read("notes.txt")]).does([read("app/README.md")]);
    eventually("the next agent logs the denial", || !w.denials().is_empty());
    assert_eq!(w.running().len(), 1);
}

#[apply(test!)]
fn it_refuses_to_pretend_that_it_has_bpf(w: &World) {
    w.use_own_agent();
    let done = w.hcp("exec --enforcer bpf --write app -- touch app/started").finish();
    done.exits(125).complains(&["bpf"]);
    assert!(!Path::new("app/started").exists());
}

#[apply(test!)]
fn it_needs_no_set_up(w: &World) {
    needs(!Path::new("/run/hcp/agent.sock").exists(), "a machine with no system agent");
    let mut command = w.hcp("exec --read app -- cat app/README.md notes.txt");
    assert_eq!(command.env_remove("HCP_HOME").finish().exits(1).stdout, "app/README.md");
    let log = w.hcp("audit --denied").env_remove("HCP_HOME").finish().ok();
    assert!(log.contains(&w.expand("~/notes.txt")), "{log}");
}
