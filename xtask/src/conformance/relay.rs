//! A loopback port in front of a server. It adds the token, which the conformance suite cannot send.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::thread;

/// `address` is `HOST:PORT` or the path of a socket. Returns the relay's URL.
pub fn start(address: String, token: Option<String>) -> io::Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let url = format!("http://{}/mcp", listener.local_addr()?);
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let (address, token) = (address.clone(), token.clone());
            thread::spawn(move || relay(&client, &address, token));
        }
    });
    Ok(url)
}

fn relay(mut client: &TcpStream, address: &str, token: Option<String>) -> io::Result<()> {
    let server = match address.starts_with('/') {
        true => TcpStream::from(OwnedFd::from(UnixStream::connect(address)?)),
        false => TcpStream::connect(address)?,
    };
    let mut request = BufReader::new(client);
    if let Some(token) = token {
        // The connection then carries one request, so that only its start has to be read.
        let lines = (&mut request).lines().map_while(Result::ok).take_while(|it| !it.is_empty());
        let mut head: Vec<_> =
            lines.filter(|it| !it.to_lowercase().starts_with("connection:")).collect();
        head.push(format!("Authorization: Bearer {token}\r\nConnection: close\r\n\r\n"));
        (&server).write_all(head.join("\r\n").as_bytes())?;
    }
    thread::scope(|scope| {
        scope.spawn(|| {
            let _ = io::copy(&mut request, &mut &server);
            server.shutdown(Shutdown::Both)
        });
        let _ = io::copy(&mut &server, &mut client);
        client.shutdown(Shutdown::Both)
    })
}
