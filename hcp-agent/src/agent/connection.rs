//! One caller's requests.

use std::os::fd::{AsFd, OwnedFd};

use anyhow::{Context, Result, bail, ensure};
use hcp_common::limits;
use tokio::net::UnixStream;

use super::state::{Agent, Peer, Shared};
use crate::host::process::Process;
use crate::problem::Problem;
use crate::wire::channel::Channel;
use crate::wire::{Reply, Request, SandboxId};

/// One for each sandbox, and some for the commands that only read.
const CONNECTIONS_PER_USER: usize = limits::SANDBOXES_PER_USER + 256;

struct Connection {
    agent: Shared,
    peer: Peer,
    channel: Channel,
    sandbox: Option<SandboxId>,
}

pub async fn serve(agent: Shared, stream: UnixStream) {
    let Ok(credentials) = stream.peer_cred() else { return };
    let peer = Peer { uid: credentials.uid(), pid: credentials.pid().unwrap_or(0) };
    *agent.borrow_mut().connections.entry(peer.uid).or_default() += 1;
    let mut connection = Connection { agent, peer, channel: Channel::new(stream), sandbox: None };
    if let Err(error) = connection.run().await {
        tracing::debug!("dropped a connection of user {}: {error:#}", peer.uid);
        let _ = connection.channel.send(&refusal(&error), &[]).await;
    }
    *connection.agent.borrow_mut().connections.entry(peer.uid).or_default() -= 1;
}

impl Connection {
    async fn run(&mut self) -> Result<()> {
        let open = self.agent.borrow().connections[&self.peer.uid];
        ensure!(
            open <= CONNECTIONS_PER_USER,
            "a user is limited to {CONNECTIONS_PER_USER} connections"
        );
        let is_private = !self.agent.borrow().home.is_system;
        let is_owner = self.peer.uid == nix::unistd::getuid().as_raw();
        ensure!(is_owner || !is_private, "this is another user's private agent");

        while let Some(request) = self.channel.receive().await? {
            let mut files = Vec::new();
            let reply = match self.answer(request, &mut files).await {
                Ok(None) => continue,
                Ok(Some(reply)) => reply,
                Err(error) => refusal(&error),
            };
            self.channel.send(&reply, &files.iter().map(AsFd::as_fd).collect::<Vec<_>>()).await?;
        }
        Ok(())
    }

    async fn answer(
        &mut self,
        request: Request,
        files: &mut Vec<OwnedFd>,
    ) -> Result<Option<Reply>> {
        let Self { agent, peer, channel, sandbox } = self;
        let own = sandbox.context("this connection has no sandbox");
        Ok(Some(match request {
            Request::Open { .. } | Request::Resume(_) if sandbox.is_some() => {
                bail!("this connection has a sandbox already")
            }
            Request::Open { about, enforcer, policy } => {
                let (id, enforcer) = Agent::open(agent, *peer, about, enforcer, policy)?;
                *sandbox = Some(id);
                Reply::Opened { id, enforcer }
            }
            Request::Resume(id) => {
                agent.borrow().resume(*peer, id)?;
                *sandbox = Some(id);
                Reply::Done
            }
            Request::Confine => {
                let child = channel.take_descriptors().pop().context("no pidfd came")?;
                Agent::confine(agent, own?, Process(child)).await?;
                Reply::Done
            }
            Request::Denied { denials, lost } => {
                if let Ok(id) = own {
                    agent.borrow_mut().record_denials(id, denials, lost);
                }
                return Ok(None);
            }
            Request::Close => {
                Agent::close(agent, own?).await;
                Reply::Done
            }
            Request::Status => {
                agent.borrow_mut().flush(None);
                Reply::Status(agent.borrow().status(peer.uid))
            }
            Request::Policy { server } => Reply::Policy(agent.borrow().policy(peer.uid, &server)),
            Request::Audit => {
                let mut agent = agent.borrow_mut();
                agent.flush(None);
                let numbers;
                (numbers, *files) = agent.audit.segments(peer.uid)?.into_iter().unzip();
                Reply::Audit(numbers)
            }
        }))
    }
}

fn refusal(error: &anyhow::Error) -> Reply {
    match error.downcast_ref::<Problem>().map(Problem::parts) {
        Some((cause, help)) => Reply::Refused { cause, help },
        None => Reply::Refused { cause: format!("{error:#}"), help: None },
    }
}
