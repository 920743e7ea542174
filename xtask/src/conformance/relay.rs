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
    let header = token.map(|it| format!("Authorization: Bearer {it}\r\n")).unwrap_or_default();
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let (address, header) = (address.clone(), header.clone());
            thread::spawn(move || relay(&client, &address, &header));
        }
    });
    Ok(url)
}

/// A connection carries one request, so that only its start has to be read.
fn relay(mut client: &TcpStream, address: &str, header: &str) -> io::Result<()> {
    let server = match address.starts_with('/') {
        true => TcpStream::from(OwnedFd::from(UnixStream::connect(address)?)),
        false => TcpStream::connect(address)?,
    };
    let (mut request, mut head) = (BufReader::new(client), String::new());
    for line in (&mut request).lines().map_while(Result::ok).take_while(|it| !it.is_empty()) {
        if !line.to_lowercase().starts_with("connection:") {
            head += &format!("{line}\r\n");
        }
    }
    (&server).write_all(format!("{head}{header}Connection: close\r\n\r\n").as_bytes())?;
    thread::scope(|scope| {
        scope.spawn(|| {
            let _ = io::copy(&mut request, &mut &server);
            server.shutdown(Shutdown::Both)
        });
        let _ = io::copy(&mut &server, &mut client);
        client.shutdown(Shutdown::Both)
    })
}
