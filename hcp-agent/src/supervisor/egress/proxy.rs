//! The caller's own proxy, through which the relay goes where the caller would.

use std::io;
use std::net::IpAddr;

use base64::Engine;
use ipnet::IpNet;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use url::Url;

const LONGEST_REPLY: usize = 16 << 10;

#[derive(Default)]
pub struct Proxies {
    http: Option<Proxy>,
    https: Option<Proxy>,
    other: Option<Proxy>,
    exempt: Vec<String>,
}

/// Kept as typed, so that a bad one fails the connections that would use it, and nothing else.
pub struct Proxy(String);

impl Proxies {
    pub fn from_environment() -> Self {
        Self::from(|name| std::env::var(name).ok())
    }

    fn from(variable: impl Fn(&str) -> Option<String>) -> Self {
        let read = |name: &str| {
            let values = [variable(name), variable(&name.to_uppercase())];
            values.into_iter().flatten().map(|it| it.trim().to_owned()).find(|it| !it.is_empty())
        };
        let proxy = |name| read(name).or_else(|| read("all_proxy")).map(Proxy);
        let exempt = read("no_proxy").unwrap_or_default().to_lowercase();
        let exempt =
            exempt.split([',', ' ']).filter(|it| !it.is_empty()).map(String::from).collect();
        Self {
            http: proxy("http_proxy"),
            https: proxy("https_proxy"),
            other: proxy("all_proxy"),
            exempt,
        }
    }

    /// The proxy for a name or an address. Only `ALL_PROXY` applies to ports that are not the web's.
    pub fn choose(&self, host: &str, port: u16) -> Option<&Proxy> {
        let proxy = match port {
            80 | 8080 => &self.http,
            0 | 443 | 8443 => &self.https,
            _ => &self.other,
        };
        proxy.as_ref().filter(|_| !self.exempt.iter().any(|entry| is_exempt(entry, host, port)))
    }

    pub fn carries(&self, host: &str, mut ports: impl Iterator<Item = u16>) -> bool {
        ports.any(|port| self.choose(host, port).is_some())
    }
}

fn is_exempt(entry: &str, host: &str, port: u16) -> bool {
    let entry = entry.strip_suffix(&format!(":{port}")).unwrap_or(entry);
    let domain = entry.trim_start_matches('*').trim_matches(['.', '[', ']']);
    match (entry.parse::<IpNet>(), host.parse::<IpAddr>()) {
        (Ok(network), Ok(address)) => network.contains(&address),
        _ => {
            entry == "*"
                || host.strip_suffix(domain).is_some_and(|it| it.is_empty() || it.ends_with('.'))
        }
    }
}

impl Proxy {
    fn url(&self) -> io::Result<Url> {
        let typed =
            if self.0.contains("://") { self.0.clone() } else { format!("http://{}", self.0) };
        let url = Url::parse(&typed).ok().filter(|url| url.scheme() == "http");
        url.ok_or_else(|| {
            io::Error::other("the proxy variable must be http://[USER:PASSWORD@]HOST[:PORT]")
        })
    }

    pub async fn connect(&self) -> io::Result<TcpStream> {
        let url = self.url()?;
        let port = url.port_or_known_default().unwrap_or(80);
        TcpStream::connect(format!("{}:{port}", url.host_str().unwrap_or_default())).await
    }

    /// The header line that carries the caller's credentials, or nothing.
    pub fn authorization(&self) -> String {
        let Some(url) = self.url().ok().filter(|url| !url.username().is_empty()) else {
            return String::new();
        };
        let pair = format!("{}:{}", url.username(), url.password().unwrap_or_default());
        let pair: Vec<u8> = percent_encoding::percent_decode_str(&pair).collect();
        format!(
            "Proxy-Authorization: Basic {}\r\n",
            base64::engine::general_purpose::STANDARD.encode(pair)
        )
    }

    /// A tunnel to a host. The reply is read a byte at a time, since the host's own bytes may follow.
    pub async fn tunnel(&self, host: &str, port: u16) -> io::Result<TcpStream> {
        let target =
            if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") };
        let request =
            format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{}\r\n", self.authorization());
        let mut stream = self.connect().await?;
        stream.write_all(request.as_bytes()).await?;
        let mut reply = Vec::new();
        while !reply.ends_with(b"\r\n\r\n") && reply.len() < LONGEST_REPLY {
            reply.push(stream.read_u8().await?);
        }
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut response = httparse::Response::new(&mut headers);
        match response.parse(&reply).ok().filter(httparse::Status::is_complete).and(response.code) {
            Some(200..300) => Ok(stream),
            code => Err(io::Error::other(format!("the proxy answered {}", code.unwrap_or(0)))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_exempts_domains_ports_and_networks() {
        let proxies = Proxies::from(|name| match name {
            "HTTPS_PROXY" => Some("u:p%40@proxy.test:3128".into()),
            "no_proxy" => Some(".Corp.test, one.test:443,10.0.0.0/8".into()),
            _ => None,
        });
        for host in ["corp.test", "a.corp.test", "one.test", "10.1.2.3"] {
            assert!(proxies.choose(host, 443).is_none(), "{host}");
        }
        assert!(
            proxies.choose("one.test", 8443).is_some() && proxies.choose("a.test", 5432).is_none()
        );
        let proxy = proxies.choose("notcorp.test", 443).unwrap();
        assert_eq!(proxy.authorization(), "Proxy-Authorization: Basic dTpwQA==\r\n");
    }
}
