//! A system agent of a test's own, in a guest.

use std::process::Child;

use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};

use crate::prelude::*;

/// Hides the guest's agent, so that the test can have a system agent which no other test sees stop.
/// Its files and its hooks go when the test ends.
pub fn own_machine() {
    const NONE: Option<&str> = None;
    needs_guest_root();
    unshare(CloneFlags::CLONE_NEWNS).unwrap();
    mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_PRIVATE, NONE).unwrap();
    let directories = ["/run/hcp", "/var/lib/hcp", "/var/log/hcp"].map(|path| ("tmpfs", path));
    for (kind, path) in directories.into_iter().chain([("bpf", "/sys/fs/bpf")]) {
        mount(Some(kind), path, Some(kind), MsFlags::empty(), Some("mode=755")).unwrap();
    }
}

/// The system agent of [`own_machine`].
pub struct Service {
    pub child: Child,
    log: PathBuf,
}

impl Service {
    pub fn start(w: &World, level: &str) -> Self {
        let log = w.root.join("agent.log");
        let mut command = w.hcp("agent");
        command.env("HCP_LOG", level).stderr(fs::File::create(&log).unwrap());
        let mut service = Self { child: command.spawn().unwrap(), log };
        eventually("the agent listens", || {
            assert!(service.child.try_wait().unwrap().is_none(), "{}", service.said());
            service.said().contains("listening on")
        });
        service
    }

    pub fn said(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    pub fn process(&self) -> Process {
        Process::of(self.child.id())
    }

    pub fn kill(mut self) {
        self.child.kill().and(self.child.wait()).unwrap();
    }
}
