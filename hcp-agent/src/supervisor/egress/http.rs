//! The head of a plain HTTP request: which hosts it names, and where it ends.

use std::ops::Range;

use httparse::{Request, Status};

const SCHEME: &str = "http://";

pub enum Body {
    Length(u64),
    Chunked,
}

pub struct Head {
    /// Its size in the stream.
    pub length: usize,
    /// From `Host`, and from a target that is a whole URL.
    pub hosts: Vec<String>,
    pub body: Body,
    pub wants_websocket: bool,
    /// The part of the target that comes before its path.
    pub origin: Range<usize>,
    /// The values of other `Upgrade` headers. HTTP/2 would hide the hosts of later requests.
    pub other_upgrades: Vec<Range<usize>>,
}

/// `Ok(None)` until the head is whole. Anything that two parsers could frame differently is an error.
pub fn read(stream: &[u8]) -> Result<Option<Head>, ()> {
    let mut headers = [httparse::EMPTY_HEADER; 256];
    let mut request = Request::new(&mut headers);
    let Status::Complete(length) = request.parse(stream).map_err(drop)? else { return Ok(None) };
    let offset = |part: &[u8]| part.as_ptr().addr() - stream.as_ptr().addr();
    let values = |name: &'static str| {
        let named = request.headers.iter().filter(move |it| it.name.eq_ignore_ascii_case(name));
        named.map(|header| header.value)
    };
    let body = match (
        &values("content-length").collect::<Vec<_>>()[..],
        &values("transfer-encoding").collect::<Vec<_>>()[..],
    ) {
        ([], []) => Body::Length(0),
        ([digits], []) if digits.iter().all(u8::is_ascii_digit) => {
            Body::Length(str::from_utf8(digits).map_err(drop)?.parse().map_err(drop)?)
        }
        ([], [coding]) if coding.eq_ignore_ascii_case(b"chunked") && request.version == Some(1) => {
            Body::Chunked
        }
        _ => return Err(()),
    };

    let target = request.path.ok_or(())?;
    let mut hosts: Vec<_> =
        values("host").map(|it| without_port(&String::from_utf8_lossy(it))).collect();
    if request.method.is_some_and(|method| method.eq_ignore_ascii_case("CONNECT")) {
        return Err(());
    }
    let origin_length = match target.split_at_checked(SCHEME.len()) {
        _ if target.starts_with('/') => 0,
        _ if target == "*" => 1,
        Some((scheme, rest)) if scheme.eq_ignore_ascii_case(SCHEME) => {
            let authority = rest.split(['/', '?']).next().unwrap_or_default();
            hosts.push(without_port(authority));
            SCHEME.len() + authority.len()
        }
        _ => return Err(()),
    };
    let (websocket, others): (Vec<_>, _) =
        values("upgrade").partition(|it| it.eq_ignore_ascii_case(b"websocket"));
    Ok(Some(Head {
        length,
        hosts,
        body,
        wants_websocket: !websocket.is_empty(),
        origin: offset(target.as_bytes())..offset(target.as_bytes()) + origin_length,
        other_upgrades: others.iter().map(|it| offset(it)..offset(it) + it.len()).collect(),
    }))
}

/// Where a response leads, if these bytes begin one that redirects. It is only for a note.
pub fn redirect(bytes: &[u8]) -> Option<url::Url> {
    bytes.strip_prefix(b"HTTP/1.")?.get(1..3).filter(|status| *status == b" 3")?;
    let mut headers = [httparse::EMPTY_HEADER; 64];
    let mut response = httparse::Response::new(&mut headers);
    response.parse(bytes).ok()?;
    let location = response.headers.iter().find(|it| it.name.eq_ignore_ascii_case("location"))?;
    str::from_utf8(location.value).ok().filter(|it| it.len() <= 1024)?.parse().ok()
}

fn without_port(authority: &str) -> String {
    let host =
        authority.rsplit_once(':').filter(|(_, port)| port.bytes().all(|it| it.is_ascii_digit()));
    host.map_or(authority, |(host, _)| host).trim_matches(['[', ']']).to_owned()
}

/// Whether a stream's first line is a request, or `None` while that cannot be told.
pub fn is_request(stream: &[u8]) -> Option<bool> {
    let stream = &stream[stream.iter().take_while(|it| b"\r\n".contains(it)).count()..];
    let method = stream.split(u8::is_ascii_whitespace).next().unwrap_or_default();
    if !method.iter().all(u8::is_ascii_graphic) {
        return Some(false);
    }
    let line = stream[..stream.iter().position(|&byte| byte == b'\n')?].trim_ascii_end();
    let version =
        line.rsplit(u8::is_ascii_whitespace).next().unwrap_or_default().to_ascii_uppercase();
    Some(version.starts_with(b"HTTP/") && line != b"PRI * HTTP/2.0")
}
