//! A running fixture, which makes system calls on request.

use std::io::BufReader;
use std::process::{Child, ChildStdout, Command, ExitStatus, Stdio};

use nix::errno::Errno;
use serde::de::DeserializeOwned;

use crate::act::Act;
use crate::process::Process;
use crate::request::{self, Outcome, Request};

/// Dropping it ends the fixture and waits for its command, by when its denials are in the log.
pub struct Probe {
    /// The fixture itself.
    pub process: Process,
    /// The command that was started: `hcp`, if the fixture is confined.
    pub child: Child,
    replies: BufReader<ChildStdout>,
}

impl Probe {
    /// `command` must lead to the fixture. This returns once that runs.
    #[track_caller]
    pub fn start(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut replies = BufReader::new(child.stdout.take().unwrap());
        let Ok(pid) = request::receive::<u32>(&mut replies) else {
            panic!("the fixture did not start ({:?}): {:?}", child.wait(), command.get_args());
        };
        Self { process: Process::of(pid), child, replies }
    }

    #[track_caller]
    pub fn ask<T: DeserializeOwned>(&mut self, request: &Request) -> T {
        request::send(self.child.stdin.as_mut().unwrap(), request).expect("the fixture has gone");
        request::receive(&mut self.replies).expect("the fixture died")
    }

    /// What the act read, or else what its last call returned.
    #[track_caller]
    pub fn run(&mut self, act: &Act) -> Result<String, Errno> {
        let calls = act.calls.clone();
        self.outcome(&if act.forks { Request::Fork(calls) } else { Request::Run(calls) })
    }

    #[track_caller]
    pub fn outcome(&mut self, request: &Request) -> Result<String, Errno> {
        let outcome: Outcome = self.ask(request);
        outcome.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()).map_err(Errno::from_raw)
    }

    /// Performs the acts in turn, each of which must work.
    #[track_caller]
    pub fn does(&mut self, acts: impl IntoIterator<Item = Act>) -> &mut Self {
        for act in acts {
            if let Err(errno) = self.run(&act) {
                panic!("{act} gave {errno}");
            }
        }
        self
    }

    #[track_caller]
    pub fn fails(&mut self, errno: Errno, acts: impl IntoIterator<Item = Act>) -> &mut Self {
        for act in acts {
            assert_eq!(self.run(&act), Err(errno), "{act}");
        }
        self
    }

    /// Leaves a process behind, which has no parent and heeds no signal.
    pub fn daemonize(&mut self) -> Process {
        Process::of(self.outcome(&Request::Daemonize).unwrap().parse::<i32>().unwrap())
    }

    /// The process that was started, which is the supervisor if the fixture is confined.
    pub fn supervisor(&self) -> Process {
        Process::of(self.child.id())
    }

    pub fn finish(mut self) -> ExitStatus {
        self.child.wait().unwrap()
    }
}

impl Drop for Probe {
    fn drop(&mut self) {
        // After a failure it may be stuck, and the runner kills it anyway.
        if !std::thread::panicking() {
            let _ = self.child.wait();
        }
    }
}
