//! Plain HTTP: a site for a test to serve, and the client that the test server fetches with.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

/// Answers `/to/URL` with a redirect to the URL, and any other path with its page.
pub struct Site {
    pub address: SocketAddr,
    visits: Arc<Mutex<Vec<String>>>,
}

impl Site {
    /// On a free port of a loopback address.
    pub fn on(ip: &str, page: &str) -> Self {
        let listener = TcpListener::bind((ip, 0)).unwrap();
        let site = Self { address: listener.local_addr().unwrap(), visits: Arc::default() };
        let (visits, page) = (site.visits.clone(), page.to_owned());
        thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let Ok((head, body)) = receive(&stream) else { continue };
                let path = head.split(' ').nth(1).unwrap_or_default();
                visits.lock().unwrap().push(format!("{path} {body}").trim_end().into());
                let status = match path.strip_prefix("/to/") {
                    Some(url) => format!("302 Found\r\nLocation: {url}"),
                    None => "200 OK".into(),
                };
                let _ = send(&mut stream, &format!("HTTP/1.1 {status}"), &page);
            }
        });
        site
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    /// The path of each request so far, and after a space its body, if it had one.
    pub fn visits(&self) -> Vec<String> {
        self.visits.lock().unwrap().clone()
    }
}

/// A GET, or a POST if there is a body. It follows redirects.
pub fn fetch(url: &str, body: Option<&str>) -> io::Result<String> {
    let rest = url.strip_prefix("http://").ok_or_else(|| io::Error::other("not plain HTTP"))?;
    let (host, path) = rest.split_once('/').unwrap_or((rest, ""));
    let mut stream = match host.rsplit_once(':') {
        Some((_, port)) if !port.ends_with(']') => TcpStream::connect(host),
        _ => TcpStream::connect(format!("{host}:80")),
    }?;
    let method = if body.is_some() { "POST" } else { "GET" };
    send(&mut stream, &format!("{method} /{path} HTTP/1.1\r\nHost: {host}"), body.unwrap_or(""))?;
    let (head, page) = receive(&stream)?;
    match header(&head, "location") {
        Some(url) => fetch(url, body),
        None if head.split(' ').nth(1) == Some("200") => Ok(page),
        None => Err(io::Error::other(head.lines().next().unwrap_or_default().to_owned())),
    }
}

pub fn send(stream: &mut TcpStream, head: &str, body: &str) -> io::Result<()> {
    let length = body.len();
    let whole = format!("{head}\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n{body}");
    stream.write_all(whole.as_bytes())
}

pub fn receive(stream: &TcpStream) -> io::Result<(String, String)> {
    let (mut stream, mut head, mut body) = (BufReader::new(stream), String::new(), String::new());
    while !head.ends_with("\r\n\r\n") {
        if stream.read_line(&mut head)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    let length = header(&head, "content-length").and_then(|it| it.parse().ok());
    stream.take(length.unwrap_or(0)).read_to_string(&mut body)?;
    Ok((head, body))
}

pub fn header<'a>(head: &'a str, name: &str) -> Option<&'a str> {
    let mut fields = head.lines().filter_map(|line| line.split_once(':'));
    fields.find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.trim())
}
