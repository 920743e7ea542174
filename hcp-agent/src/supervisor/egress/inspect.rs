//! Follows what a sandbox sends on one connection, and lets out only what is for a granted host.

use super::http::{self, Body};
use super::tls::{self, Hello};

/// The most that is held while a hello or a request's head is incomplete.
const LONGEST_HEAD: usize = 64 << 10;
const TLS_HANDSHAKE: u8 = 22;

#[derive(Debug, PartialEq, Eq)]
pub enum Refusal {
    /// `check` refused a host.
    Host,
    Unnamed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// The protocol is not known yet.
    Start,
    Head,
    /// Bytes of a body or a chunk, and whether a chunk's end follows them.
    Body(u64, bool),
    ChunkEnd,
    ChunkSize,
    Trailers,
    /// A WebSocket was asked for, and nothing passes until the host has answered.
    Upgrading,
    /// Nothing more can be checked.
    Opaque,
}

pub struct Inspector {
    pub stage: Stage,
    /// The web's ports carry only TLS or HTTP, so anything else there is an attempt to hide.
    is_web: bool,
    /// For an HTTP proxy: what goes in front of a path, and the header line that it wants.
    proxy: Option<(String, String)>,
    held: Vec<u8>,
    /// How much of `held` has gone out already.
    sent: usize,
    requests: u64,
}

impl Inspector {
    pub fn new(is_web: bool, proxy: Option<(String, String)>) -> Self {
        let stage = if proxy.is_some() { Stage::Head } else { Stage::Start };
        Self { stage, is_web, proxy, held: Vec::new(), sent: 0, requests: 0 }
    }

    /// Takes the next bytes, and adds to `out` those that may go on.
    pub fn feed(
        &mut self,
        bytes: &[u8],
        out: &mut Vec<u8>,
        mut check: impl FnMut(&str) -> bool,
    ) -> Result<(), Refusal> {
        self.held.extend(bytes);
        let mut held = std::mem::take(&mut self.held);
        let mut at = 0;
        while at < held.len()
            && let Some(length) = self.advance(&mut held[at..], out, &mut check)?
        {
            let already = std::mem::take(&mut self.sent).min(length);
            out.extend(&held[at + already..at + length]);
            at += length;
        }
        held.drain(..at);
        self.held = held;
        if self.held.len() > LONGEST_HEAD { Err(Refusal::Unnamed) } else { Ok(()) }
    }

    /// Moves past one part of the stream, and returns its length, or `None` if it is not whole.
    fn advance(
        &mut self,
        stream: &mut [u8],
        out: &mut Vec<u8>,
        check: &mut impl FnMut(&str) -> bool,
    ) -> Result<Option<usize>, Refusal> {
        let mut check_all = |hosts: &[String], may_be_empty: bool| match hosts {
            [] if !may_be_empty => Err(Refusal::Unnamed),
            _ => hosts.iter().all(|host| check(host)).then_some(()).ok_or(Refusal::Host),
        };
        let length;
        (self.stage, length) = match self.stage {
            Stage::Opaque => (Stage::Opaque, stream.len()),
            Stage::Upgrading => return Ok(None),
            Stage::Start
                if stream[0] == TLS_HANDSHAKE && stream.get(1).is_none_or(|&major| major == 3) =>
            {
                match tls::read(stream) {
                    Hello::Incomplete => return Ok(None),
                    Hello::Invalid => return Err(Refusal::Unnamed),
                    Hello::Names(names) => check_all(&names, !self.is_web)?,
                }
                (Stage::Opaque, stream.len())
            }
            Stage::Start => match http::is_request(stream) {
                Some(true) => {
                    self.stage = Stage::Head;
                    return self.advance(stream, out, check);
                }
                Some(false) if self.is_web => return Err(Refusal::Unnamed),
                Some(false) => (Stage::Opaque, stream.len()),
                None => {
                    // Another protocol may be waiting for its answer, and half a line asks for nothing.
                    if !self.is_web {
                        out.extend(&stream[std::mem::replace(&mut self.sent, stream.len())..]);
                    }
                    return Ok(None);
                }
            },
            Stage::Head => {
                let Some(head) = http::read(stream).map_err(|()| Refusal::Unnamed)? else {
                    return Ok(None);
                };
                check_all(&head.hosts, false)?;
                head.other_upgrades.iter().for_each(|value| stream[value.clone()].fill(b'-'));
                self.rewrite_for_proxy(&head, stream, out);
                self.requests += 1;
                let stage = match head.body {
                    // Only the first answer on a connection is sure to belong to this request.
                    Body::Length(0) if head.wants_websocket && self.requests == 1 => {
                        Stage::Upgrading
                    }
                    Body::Length(0) => Stage::Head,
                    Body::Length(length) => Stage::Body(length, false),
                    Body::Chunked => Stage::ChunkSize,
                };
                (stage, head.length)
            }
            Stage::Body(left, is_chunk) => match left.checked_sub(stream.len() as u64) {
                Some(left @ 1..) => (Stage::Body(left, is_chunk), stream.len()),
                _ => (if is_chunk { Stage::ChunkEnd } else { Stage::Head }, left as usize),
            },
            stage @ (Stage::ChunkEnd | Stage::ChunkSize | Stage::Trailers) => {
                let Some(end) = stream.iter().position(|&byte| byte == b'\n') else {
                    return Ok(None);
                };
                let line = stream[..end].strip_suffix(b"\r").filter(|line| !line.contains(&b'\r'));
                let stage = match (stage, line.ok_or(Refusal::Unnamed)?) {
                    (Stage::ChunkEnd, b"") => Stage::ChunkSize,
                    (Stage::Trailers, b"") => Stage::Head,
                    (Stage::Trailers, _) => Stage::Trailers,
                    (Stage::ChunkSize, [_, ..]) => {
                        match httparse::parse_chunk_size(&stream[..=end]) {
                            Ok(httparse::Status::Complete((_, 0))) => Stage::Trailers,
                            Ok(httparse::Status::Complete((_, size))) => Stage::Body(size, true),
                            _ => return Err(Refusal::Unnamed),
                        }
                    }
                    _ => return Err(Refusal::Unnamed),
                };
                (stage, end + 1)
            }
        };
        Ok(Some(length))
    }

    /// A proxy wants the whole URL, and the caller's credentials. It goes where that URL says, so an
    /// origin that the sandbox wrote, with whatever port, gives way to the one that was judged.
    fn rewrite_for_proxy(&mut self, head: &http::Head, stream: &[u8], out: &mut Vec<u8>) {
        let Some((origin, authorization)) = &self.proxy else { return };
        let (before, after) = (&stream[..head.origin.start], &stream[head.origin.end..]);
        let line = after.split_inclusive(|&byte| byte == b'\n').next().unwrap_or_default();
        out.extend([before, origin.as_bytes(), line, authorization.as_bytes()].concat());
        self.sent = head.origin.end + line.len();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What gets out of a stream that arrives in random pieces, and how it ends.
    fn run(port: u16, stream: &[u8], seed: u64) -> (Vec<u8>, Result<(), Refusal>) {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut inspector, mut out, mut rest) =
            (Inspector::new(matches!(port, 80 | 443), None), Vec::new(), stream);
        while !rest.is_empty() {
            let piece =
                rest.split_off(..random.usize(1..=rest.len().min(1 << (seed % 9)))).unwrap();
            if let Err(refusal) = inspector.feed(piece, &mut out, |host| host == "good.test") {
                return (out, Err(refusal));
            }
        }
        (out, Ok(()))
    }

    const GOOD: &str = "POST /a HTTP/1.1\r\nHost: good.test:80\r\nContent-Length: 33\r\n\r\n\
        GET / HTTP/1.1\r\nHost: in.body\r\n\r\n\
        PUT /b HTTP/1.1\r\nhost: good.test\r\nTransfer-Encoding: chunked\r\n\r\n3;x\r\na\nc\r\n0\r\nT: 1\r\n\r\n";

    #[test]
    fn granted_streams_pass_unchanged_however_they_are_cut() {
        let hello = [tls::hello("good.test", 5), b"\x17after".into()].concat();
        for seed in 0..200 {
            for (port, stream) in [
                (80, GOOD.as_bytes()),
                (8000, GOOD.as_bytes()),
                (443, &hello),
                (5432, b"\0\0\0\x08\x04\xd2\x16\x2f"),
                (25, b"EHLO here\r\nHost: other\r\n"),
                (7, b"ping"),
            ] {
                assert_eq!(run(port, stream, seed), (stream.into(), Ok(())), "port {port}");
            }
        }
    }

    #[test]
    fn no_whole_request_for_another_host_gets_out() {
        for request in [
            "GET / HTTP/1.1\r\nHost: bad.test\r\n\r\n",
            "\r\n\r\nGET / HTTP/1.1\nHost: bad.test\n\n",
            "GET http://bad.test/ HTTP/1.1\r\nHost: good.test\r\n\r\n",
            "GET http://good.test@bad.test/ HTTP/1.1\r\nHost: good.test\r\n\r\n",
            "GET / HTTP/1.1\r\nHost: good.test\r\nHost: bad.test\r\n\r\n",
            "GET /  HTTP/1.1\r\nHost: bad.test\r\n\r\n",
            "GET / HTTP/1.0\r\nX: bad.test\r\n\r\n",
            "CONNECT bad.test:443 HTTP/1.1\r\nHost: good.test\r\n\r\n",
            "GET / HTTP/1.1\r\nHost: good.test\r\nContent-Length: 9\r\nTransfer-Encoding: chunked\r\nX: bad.test\r\n\r\n",
        ] {
            for (seed, port, before) in
                (0..60).map(|it| (it, [80, 8000][it as usize % 2], ["", GOOD][it as usize / 2 % 2]))
            {
                let (out, ended) = run(port, format!("{before}{request}").as_bytes(), seed);
                let extra = out.get(before.len()..).unwrap_or_default();
                assert!(
                    ended.is_err() && !extra.trim_ascii_start().contains(&b'\n'),
                    "{request:?}"
                );
            }
        }
    }

    #[test]
    fn a_split_hello_cannot_hide_its_name() {
        for seed in 0..100 {
            let hello = tls::hello("bad.test", 1 + seed as usize);
            assert_eq!(run(8443, &hello, seed), (Vec::new(), Err(Refusal::Host)));
        }
        assert_eq!(run(443, b"\x80\x2e\x01\x03\x01", 0), (Vec::new(), Err(Refusal::Unnamed)));
    }

    #[test]
    fn a_proxy_gets_whole_urls_and_no_upgrade_to_http_2() {
        for target in ["/a", "http://h/a", "HTTP://h:22/a"] {
            let mut inspector = Inspector::new(true, Some(("http://h".into(), "P: 1\r\n".into())));
            let request = format!("GET {target} HTTP/1.1\r\nHost: h\r\nUpgrade: h2c\r\n\r\n");
            let mut out = Vec::new();
            inspector.feed(request.as_bytes(), &mut out, |_| true).unwrap();
            assert_eq!(out, b"GET http://h/a HTTP/1.1\r\nP: 1\r\nHost: h\r\nUpgrade: ---\r\n\r\n");
        }
    }
}
