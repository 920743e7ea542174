//! What only a machine with a system agent can show. `cargo xtask test` runs this in each guest.

mod inactive;
mod loader;
mod service;
mod users;

use std::process::Child;

use hcp_tests::prelude::*;
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};

fn main() -> std::process::ExitCode {
    hcp_tests::runner::main()
}

/// Hides the guest's agent, so that the test can have a system agent which no other test sees stop.
/// Its files and its hooks go when the test ends.
fn own_machine() {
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
struct Service {
    child: Child,
    log: PathBuf,
}

impl Service {
    fn start(w: &World, level: &str) -> Self {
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

    fn said(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    fn process(&self) -> Process {
        Process::of(self.child.id())
    }

    fn kill(mut self) {
        self.child.kill().and(self.child.wait()).unwrap();
    }
}
