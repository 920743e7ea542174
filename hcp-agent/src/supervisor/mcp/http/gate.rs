//! Who may come in: by which host name, from which page, with which token.

use std::net::SocketAddr;

use hyper::header::{AUTHORIZATION, HOST, ORIGIN};
use hyper::http::uri::Authority;
use hyper::{HeaderMap, StatusCode};
use url::{Host, Url};

use super::headers::only;
use super::principal::Principal;
use super::reply::Rejection;
use crate::problem::{Place, Problem};

pub struct Gate {
    is_on_loopback: bool,
    hosts: Vec<Host>,
    origins: Vec<String>,
    principals: Vec<Principal>,
}

impl Gate {
    pub fn new(
        address: SocketAddr,
        hosts: &[String],
        origins: &[String],
        principals: Vec<Principal>,
    ) -> Result<Self, Problem> {
        let hosts = hosts.iter().map(|typed| {
            host(typed.trim()).filter(|_| !typed.contains('*')).ok_or_else(|| {
                Problem::new("this is not a host name")
                    .help("give one name, such as mcp.example.com")
                    .at(&Place::flag("allow-host", typed))
            })
        });
        let origins = origins.iter().map(|typed| {
            let origin = Url::parse(typed).ok().map(|url| url.origin());
            let origin = origin.filter(|origin| origin.is_tuple() && !typed.contains('*'));
            origin.map(|origin| origin.ascii_serialization()).ok_or_else(|| {
                Problem::new("this is not an origin")
                    .help("give one scheme and host, such as https://app.example.com")
                    .at(&Place::flag("allow-origin", typed))
            })
        });
        Ok(Self {
            is_on_loopback: address.ip().is_loopback(),
            hosts: hosts.collect::<Result<_, _>>()?,
            origins: origins.collect::<Result<_, _>>()?,
            principals,
        })
    }

    pub fn principals(&self) -> &[Principal] {
        &self.principals
    }

    /// A page can point a name of its own at this port, but it cannot make its name an address.
    /// The port is not compared, so that a tunnel works.
    pub fn check_site(&self, headers: &HeaderMap) -> Result<(), Rejection> {
        let forbidden = |cause: &str| Err(Rejection::new(StatusCode::FORBIDDEN, cause));
        let authority = only(headers, HOST.as_str()).unwrap_or_default();
        let is_known = host(authority).is_some_and(|host| {
            self.hosts.contains(&host)
                || match host {
                    Host::Domain(name) => name == "localhost",
                    Host::Ipv4(address) => address.is_loopback() || !self.is_on_loopback,
                    Host::Ipv6(address) => address.is_loopback() || !self.is_on_loopback,
                }
        });
        if !is_known {
            return forbidden("this Host is not served: see --allow-host");
        }
        let is_allowed = only(headers, ORIGIN.as_str()).is_some_and(|origin| {
            origin.strip_prefix("http://") == Some(authority)
                || self.origins.iter().any(|allowed| allowed == origin)
        });
        if headers.contains_key(ORIGIN) && !is_allowed {
            return forbidden("this Origin is not allowed: see --allow-origin");
        }
        Ok(())
    }

    pub fn identify(&self, headers: &HeaderMap) -> Result<&Principal, Rejection> {
        let credentials = only(headers, AUTHORIZATION.as_str()).and_then(|it| it.split_once(' '));
        let token = credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        token
            .and_then(|(_, token)| self.principals.iter().find(|it| it.token.is(token.trim())))
            .ok_or_else(|| {
                let cause = "send a principal's token as `Authorization: Bearer TOKEN`";
                Rejection::new(StatusCode::UNAUTHORIZED, cause)
            })
    }
}

fn host(authority: &str) -> Option<Host> {
    let authority = authority.parse::<Authority>().ok().filter(|it| !it.as_str().contains('@'))?;
    Host::parse(authority.host()).ok()
}
