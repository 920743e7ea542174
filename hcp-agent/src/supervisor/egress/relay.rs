//! Carries one connection from the sandbox to a host that is granted by name.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hcp_common::{NetQuery, Reason, Verdict};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;
use tokio::task::JoinSet;

use super::inspect::{Inspector, Refusal, Stage};
use super::names::is_public;
use super::{Egress, canonical, dns, http, lock};
use crate::policy::hosts::canonical_name;

const BUFFER: usize = 64 << 10;
/// How long one address has before the next is tried beside it, as in RFC 8305.
const HEAD_START: Duration = Duration::from_millis(250);
const SWITCHED: &[u8; 12] = b"HTTP/1.1 101";

pub async fn serve(egress: Arc<Egress>, listener: TcpListener) {
    loop {
        let Ok((stream, source)) = listener.accept().await else {
            tokio::time::sleep(HEAD_START).await;
            continue;
        };
        let egress = egress.clone();
        tokio::spawn(async move {
            let Some(meant) = egress.claim(canonical(source)).await else { return };
            let _ = match u64::from(meant.port()) {
                NetQuery::DNS_PORT => dns::serve_stream(&egress, stream).await,
                _ => carry(&egress, stream, meant).await,
            };
        });
    }
}

struct Connection<'a> {
    egress: &'a Egress,
    meant: SocketAddr,
    /// The granted names at that address. For an address under `*`, the address itself.
    names: Vec<String>,
    /// Those that the connection has named. It ends when one is no longer allowed.
    used: Mutex<Vec<String>>,
}

async fn carry(egress: &Egress, mut client: TcpStream, meant: SocketAddr) -> io::Result<()> {
    let mut changes = egress.guard.changes();
    let carried = match Connection::admit(egress, meant) {
        None => Err(io::ErrorKind::PermissionDenied.into()),
        Some(connection) => tokio::select! {
            carried = connection.run(&mut client) => carried,
            _ = changes.wait_for(|()| !connection.is_still_allowed()) => Err(io::ErrorKind::PermissionDenied.into()),
        },
    };
    // A reset, so that the program cannot take a refusal for the end of an answer.
    carried.or_else(|_| client.set_zero_linger())
}

impl<'a> Connection<'a> {
    fn admit(egress: &'a Egress, meant: SocketAddr) -> Option<Self> {
        let (table, port) = (egress.guard.table(), meant.port());
        let mut names: Vec<String> = egress.guard.present.with(|live| {
            let here = live
                .names_at(meant.ip())
                .filter(|it| it.ports.iter().any(|&it| it == 0 || it == port));
            here.map(|resolution| resolution.name.clone()).collect()
        });
        names.extend(is_public(meant.ip()).then(|| meant.ip().to_string()));
        let first = names.first()?.clone();
        // A resolution outlives the exact grant that may have admitted its private address.
        let is_open = is_public(meant.ip()) || egress.names.is_stand_in(meant.ip());
        let verdict = |name: &str| {
            let verdict = table.host(name, Some(port));
            match !verdict.allows() || is_open || table.hosts().is_exact(name, port) {
                true => verdict,
                false => Verdict { reason: Reason::PrivateAddress, ..verdict },
            }
        };
        names.retain(|name| verdict(name).allows());
        if names.is_empty() {
            egress.refuse(&first, Some(port), verdict(&first));
            return None;
        }
        Some(Self { egress, meant, names, used: Mutex::default() })
    }

    fn verdict(&self, name: &str) -> Verdict {
        self.egress.guard.table().host(name, Some(self.meant.port()))
    }

    fn is_still_allowed(&self) -> bool {
        let allows = |name: &String| self.verdict(name).allows();
        self.names.iter().any(allows) && lock(&self.used).iter().all(allows)
    }

    /// Whether the connection may name this host. A name must also be one that leads to this address,
    /// or a granted name could be used to reach a private one under `*`.
    fn check(&self, named: &str) -> bool {
        let name =
            named.parse::<IpAddr>().ok().map(|it| it.to_string()).or_else(|| canonical_name(named));
        // A suffix would match the end of such text, while a host might read only its start.
        let Some(name) = name else {
            self.refuse_unnamed();
            return false;
        };
        let full = self.names.iter().find(|full| self.egress.search.completes(&name, full));
        let name = full.filter(|_| !self.names.contains(&name)).cloned().unwrap_or(name);
        let verdict = self.verdict(&name).and(|| {
            match self.names.contains(&name) || is_public(self.meant.ip()) {
                true => Verdict::ALLOW,
                false => Verdict::of(Reason::PrivateAddress),
            }
        });
        let mut used = lock(&self.used);
        if !verdict.allows() && name.parse::<IpAddr>().is_ok() {
            // The log would give the address its name, and advise a grant that is there already.
            self.refuse_unnamed();
        } else if !verdict.allows() {
            self.egress.refuse(&name, Some(self.meant.port()), verdict);
        } else if !used.contains(&name) && used.len() < 64 {
            used.push(name);
        }
        verdict.allows()
    }

    fn refuse_unnamed(&self) {
        let verdict = Verdict::of(Reason::UnnamedHost);
        self.egress.refuse(&self.names[0], Some(self.meant.port()), verdict);
    }

    async fn run(&self, client: &mut TcpStream) -> io::Result<()> {
        let (name, port) = (&self.names[0], self.meant.port());
        let (dialled, for_proxy) = match self.egress.proxies.choose(name, port) {
            Some(proxy) if port == 80 => {
                let host = if name.contains(':') { format!("[{name}]") } else { name.clone() };
                (proxy.connect().await, Some((format!("http://{host}"), proxy.authorization())))
            }
            Some(proxy) => (proxy.tunnel(name, port).await, None),
            None => (self.dial().await, None),
        };
        let mut host =
            dialled.inspect_err(|error| tracing::warn!("cannot reach {name}:{port}: {error}"))?;
        client.set_nodelay(true)?;
        host.set_nodelay(true)?;

        let ((from_client, to_client), (from_host, to_host)) = (client.split(), host.split());
        let (switched, has_switched) = oneshot::channel();
        // TLS to a bare address names no server, and needs none where the address itself is allowed.
        let is_web = matches!(port, 80 | 443) && !self.names.contains(&self.meant.ip().to_string());
        let outward =
            self.send(from_client, to_host, Inspector::new(is_web, for_proxy), has_switched);
        tokio::try_join!(outward, receive(self.egress, from_host, to_client, switched)).map(drop)
    }

    /// Connects to the address that the sandbox chose, and if that is slow or fails, to the name's others:
    /// the sandbox believes that it is connected, so it will not try them itself.
    async fn dial(&self) -> io::Result<TcpStream> {
        let (name, port) = (&self.names[0], self.meant.port());
        let mut attempts = JoinSet::new();
        let mut failure = io::ErrorKind::HostUnreachable.into();
        if !self.egress.names.is_stand_in(self.meant.ip()) {
            let mut first = Box::pin(TcpStream::connect(self.meant));
            match tokio::time::timeout(HEAD_START, &mut first).await {
                Ok(Ok(stream)) => return Ok(stream),
                Ok(Err(error)) => failure = error,
                Err(_) => drop(attempts.spawn(first)),
            }
        }
        let is_exact = self.egress.guard.table().hosts().is_exact(name, port);
        let others = self.egress.lookup(name).await.into_iter();
        let mut others =
            others.filter(|&it| it != self.meant.ip() && (is_exact || is_public(it))).peekable();
        loop {
            if let Some(address) = others.next() {
                attempts.spawn(TcpStream::connect(SocketAddr::new(address, port)));
            }
            match tokio::time::timeout(HEAD_START, attempts.join_next()).await {
                Ok(Some(Ok(Ok(stream)))) => return Ok(stream),
                Ok(Some(Ok(Err(error)))) => failure = error,
                Ok(None) if others.peek().is_none() => return Err(failure),
                _ => {}
            }
        }
    }

    async fn send(
        &self,
        mut client: ReadHalf<'_>,
        mut host: WriteHalf<'_>,
        mut inspector: Inspector,
        has_switched: oneshot::Receiver<bool>,
    ) -> io::Result<()> {
        let (mut bytes, mut out, mut has_switched) =
            (Vec::with_capacity(BUFFER), Vec::new(), Some(has_switched));
        while inspector.stage != Stage::Opaque {
            bytes.clear();
            out.clear();
            if let Some(answer) = has_switched.take_if(|_| inspector.stage == Stage::Upgrading) {
                inspector.stage =
                    if answer.await == Ok(true) { Stage::Opaque } else { Stage::Head };
            } else if client.read_buf(&mut bytes).await? == 0 {
                return host.shutdown().await;
            }
            let fed = inspector.feed(&bytes, &mut out, |named| self.check(named));
            host.write_all(&out).await?;
            if fed == Err(Refusal::Unnamed) {
                self.refuse_unnamed();
            }
            fed.map_err(|_| io::ErrorKind::PermissionDenied)?;
        }
        drop((bytes, out));
        pour(client, host, |_| {}).await
    }
}

/// Copies what the host sends, and tells whether it began by switching protocols.
async fn receive(
    egress: &Egress,
    host: ReadHalf<'_>,
    client: WriteHalf<'_>,
    switched: oneshot::Sender<bool>,
) -> io::Result<()> {
    let (mut start, mut switched) = (Vec::<u8>::new(), Some(switched));
    pour(host, client, |bytes| {
        http::redirect(bytes).into_iter().for_each(|to| egress.guard.set_redirect(to));
        start.extend(bytes.iter().take(SWITCHED.len() - start.len()));
        if let Some(switched) = switched.take_if(|_| start.len() == SWITCHED.len()) {
            let _ = switched.send(start == SWITCHED);
        }
    })
    .await
}

async fn pour(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    mut see: impl FnMut(&[u8]),
) -> io::Result<()> {
    let mut bytes = Vec::with_capacity(BUFFER);
    while from.read_buf(&mut bytes).await? != 0 {
        see(&bytes);
        to.write_all(&bytes).await?;
        bytes.clear();
    }
    to.shutdown().await
}
