//! On a kernel booted without `bpf` in its LSM list, hooks may attach and never run.

use hcp_tests::prelude::*;

use crate::{Service, own_machine};

fn needs_inactive_lsm() {
    needs_guest_root();
    let active = fs::read_to_string("/sys/kernel/security/lsm").unwrap();
    needs(!active.contains("bpf"), "a kernel booted without bpf");
}

fn says_so(w: &World, agents_log: &str) {
    let doctor = w.hcp("doctor").finish().stdout;
    for said in [agents_log, &doctor] {
        assert!(["LSM list", ",bpf", "reboot"].iter().all(|it| said.contains(it)), "{said}");
    }
    let done = w.hcp("exec --enforcer bpf -- echo started").finish().exits(125);
    assert_eq!(done.complains(&["LSM list"]).stdout, "");
}

#[apply(test!)]
fn the_agent_gives_the_cause_and_the_remedy(w: &World) {
    needs_inactive_lsm();
    says_so(w, &fs::read_to_string("/run/hcp-agent.log").unwrap());
}

#[apply(test!)]
fn it_finds_out_by_trying_where_securityfs_is_not_mounted(w: &World) {
    needs_inactive_lsm();
    own_machine();
    nix::mount::umount("/sys/kernel/security").unwrap();
    let service = Service::start(w, "info");
    says_so(w, &service.said());
    assert!(!Path::new("/sys/fs/bpf/hcp").exists(), "useless hooks were left pinned");
}

#[apply(test!)]
fn a_server_is_confined_by_landlock_instead(w: &World) {
    needs_inactive_lsm();
    let mut automatic = w.hcp(&format!("exec --name {} --read app --", w.name));
    let mut probe = Probe::start(automatic.arg(setting::fixture()));
    probe.does([read("app/README.md")]).fails(Errno::EACCES, [read("notes.txt")]);
    assert_eq!(w.running()[0]["enforcer"], "landlock");
}
