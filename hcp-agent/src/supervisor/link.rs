//! The supervisor's connection to the agent, which outlasts a restart of the agent.

use std::collections::VecDeque;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::{mpsc, oneshot};

use crate::host::locations::AgentHome;
use crate::wire::client::Client;
use crate::wire::{Reply, Request, SandboxId};

const RETRY: Duration = Duration::from_millis(200);

type Waiter = oneshot::Sender<Reply>;

#[derive(Clone)]
pub struct Link {
    requests: mpsc::UnboundedSender<(Request, Waiter)>,
}

impl Link {
    pub fn keep(client: Client, home: AgentHome, sandbox: SandboxId) -> Self {
        let (requests, queue) = mpsc::unbounded_channel();
        tokio::task::spawn_local(Carrier { home, sandbox, queue }.run(client));
        Self { requests }
    }

    /// Fails at once while the agent is down.
    pub async fn ask(&self, request: Request) -> Result<Reply> {
        let (waiter, reply) = oneshot::channel();
        let _ = self.requests.send((request, waiter));
        reply.await.ok().context("the hcp agent is not running")?.accepted()
    }
}

struct Carrier {
    home: AgentHome,
    sandbox: SandboxId,
    queue: mpsc::UnboundedReceiver<(Request, Waiter)>,
}

impl Carrier {
    async fn run(mut self, mut client: Client) {
        loop {
            if let Err(error) = self.carry(&mut client).await {
                tracing::debug!("lost the agent: {error:#}");
            }
            let reconnected = reconnect(&self.home, self.sandbox);
            let refuse_all = async { while self.queue.recv().await.is_some() {} };
            tokio::select! {
                fresh = reconnected => client = fresh,
                () = refuse_all => return,
            }
        }
    }

    async fn carry(&mut self, client: &mut Client) -> Result<()> {
        let mut waiters = VecDeque::<Waiter>::new();
        loop {
            tokio::select! {
                biased;
                reply = client.channel.receive::<Reply>() => {
                    let reply = reply?.context("it closed the connection")?;
                    let _ = waiters.pop_front().context("it spoke out of turn")?.send(reply);
                }
                Some((request, waiter)) = self.queue.recv() => {
                    client.channel.send(&request, &[]).await?;
                    waiters.push_back(waiter);
                }
            }
        }
    }
}

async fn reconnect(home: &AgentHome, sandbox: SandboxId) -> Client {
    loop {
        if let Ok(mut client) = Client::connect(home).await
            && client.ask(&Request::Resume(sandbox), &[]).await.is_ok()
        {
            return client;
        }
        tokio::time::sleep(RETRY).await;
    }
}
