//! One sandbox, from its start to the last of its processes.

use std::os::fd::{AsFd, OwnedFd};

use anyhow::{Result, bail};
use nix::fcntl::OFlag;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{getppid, pipe2};
use tokio::net::unix::pipe;

use super::launch::{self, Confinement, Start, Tree};
use super::link::Link;
use super::request::Request;
use super::resolve::{self, Streams};
use super::seccomp::Filter;
use crate::host::process::{self, Process};
use crate::host::readiness::Readiness;
use crate::problem::Problem;
use crate::wire::client::Client;
use crate::wire::{self, Enforcer, Reply};

const FORWARDED: [Signal; 6] = [
    Signal::SIGTERM,
    Signal::SIGINT,
    Signal::SIGHUP,
    Signal::SIGQUIT,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// Any program, on the caller's own streams and terminal.
    Program,
    /// An MCP server, on pipes. It ends with its client.
    Server,
}

pub struct Session {
    /// The server's standard input and output, in [`Mode::Server`].
    pub pipes: Option<(pipe::Sender, pipe::Receiver)>,
    link: Link,
    server: Process,
    tree: Tree,
    signals: SignalFd,
    client: Option<Process>,
    mode: Mode,
}

impl Session {
    /// Starts a confined server. The caller must not have started a thread.
    pub async fn start(request: &Request, mode: Mode) -> Result<Self> {
        process::take_protected_name()?;
        process::drop_capabilities(&[])?;
        let client = Process::open(getppid().as_raw()).ok().filter(|_| mode == Mode::Server);
        let streams = if mode == Mode::Server { Streams::Piped } else { Streams::Inherited };
        let plan = resolve::plan(request, streams)?;

        let home = request.locations.agent();
        let mut agent = Client::connect(&home).await?;
        let (about, policy) = (plan.about.clone(), plan.policy.clone());
        let open = wire::Request::Open { about, enforcer: request.enforcer, policy };
        let (id, enforcer) = match agent.ask(&open, &[]).await? {
            Reply::Opened { id, enforcer } => (id, enforcer),
            other => bail!(other.unexpected()),
        };
        if enforcer != Enforcer::Bpf {
            bail!(Problem::new("the bpf enforcer is not available").help("`hcp doctor` says why"));
        }

        let forwarded = SigSet::from_iter(FORWARDED);
        forwarded.thread_block()?;
        let signals =
            SignalFd::with_flags(&forwarded, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?;
        let (ours, theirs) = (mode == Mode::Server).then(server_pipes).transpose()?.unzip();
        plan.private.create()?;
        let confinement = Confinement { filter: Filter::new(&[]) };
        let waiting = launch::fork(Start { plan: &plan, confinement, pipes: theirs })?;
        agent.ask(&wire::Request::Confine, &[waiting.process.as_fd()]).await?;
        let (server, tree) = waiting.release()?;

        let pipes = ours.map(|(input, output)| -> Result<_> {
            Ok((pipe::Sender::from_owned_fd(input)?, pipe::Receiver::from_owned_fd(output)?))
        });
        Ok(Self {
            pipes: pipes.transpose()?,
            link: Link::keep(agent, home, id),
            server,
            tree,
            signals,
            client,
            mode,
        })
    }

    /// Waits for the server's exit status, passing signals on to it meanwhile.
    pub async fn wait(&self) -> Result<u8> {
        let client_gone = async {
            match &self.client {
                Some(client) => client.exited().await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            status = self.tree.wait() => status,
            Err(error) = self.forward_signals() => Err(error),
            _ = client_gone => Ok(128 + Signal::SIGHUP as u8),
        }
    }

    async fn forward_signals(&self) -> Result<()> {
        let signals = Readiness::of(&self.signals)?;
        loop {
            signals.changed().await?;
            while let Some(signal) = self.signals.read_signal()? {
                // A terminal signals its whole foreground group, which a program is still in.
                if signal.ssi_code != libc::SI_KERNEL || self.mode == Mode::Server {
                    let _ = self.server.signal(signal.ssi_signo as i32);
                }
            }
        }
    }

    /// Kills what is left, and returns once the sandbox's denials are in the log.
    pub async fn finish(self) {
        drop(self.tree);
        if let Err(error) = self.link.ask(wire::Request::Close).await {
            tracing::debug!("cannot close the sandbox: {error:#}");
        }
    }
}

/// Our ends and the server's, each as its standard input and its standard output.
fn server_pipes() -> Result<((OwnedFd, OwnedFd), (OwnedFd, OwnedFd))> {
    let (their_input, our_input) = pipe2(OFlag::O_CLOEXEC)?;
    let (our_output, their_output) = pipe2(OFlag::O_CLOEXEC)?;
    Ok(((our_input, our_output), (their_input, their_output)))
}
