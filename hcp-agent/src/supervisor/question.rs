//! What a policy would decide, without doing anything.

use std::net::SocketAddr;
use std::path::Path;

use anyhow::{Result, bail};
use hcp_common::{Action, Kind, Rights, Verdict, filesystem_verdict};

use super::request::Request;
use super::resolve;
use crate::policy::network::{Destination, LOOPBACK, Listener};
use crate::policy::pattern::Anchors;
use crate::policy::rule::Policy;
use crate::policy::table::Table;
use crate::problem::{Place, Problem};
use crate::wire::denial::Resource;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Question {
    Read,
    Write,
    Delete,
    Exec,
    Connect,
    Listen,
}

pub struct Answer {
    pub action: Action,
    pub resource: Resource,
    pub verdict: Verdict,
}

pub fn ask(policy: &Policy, request: &Request, question: Question, typed: &str) -> Result<Answer> {
    let table = Table::compile(policy)?;
    let anchors = Anchors { home: &request.locations.home, base: &request.directory };
    let place = Place::argument(typed);
    let path = || anchors.path(typed).map_err(|problem| problem.at(&place));
    let on_file = |action, needs, path: &Path| -> Result<Answer> {
        let path = resolve::canonical(path)?;
        let verdict = file_verdict(&table, &path, needs);
        let resource =
            if action == Action::Connect { Resource::Unix(path) } else { Resource::Path(path) };
        Ok(Answer { action, resource, verdict })
    };
    let at = |action, address: SocketAddr, verdict| Answer {
        action,
        resource: Resource::Address(address),
        verdict,
    };
    match question {
        Question::Read => on_file(Action::Read, Rights::READ, &path()?),
        Question::Write => on_file(Action::Write, Rights::WRITE, &path()?),
        Question::Delete => on_file(Action::Delete, Rights::REMOVE, &path()?),
        Question::Exec if typed.contains('/') => on_file(Action::Exec, Rights::EXEC, &path()?),
        Question::Exec => {
            on_file(Action::Exec, Rights::EXEC, &resolve::program(request, typed.as_ref())?)
        }
        Question::Listen => {
            let Listener { address, ports } = Listener::parse(typed).map_err(|it| it.at(&place))?;
            let on = SocketAddr::new(address.unwrap_or(LOOPBACK[0]), ports.numbers()[0]);
            Ok(at(Action::Listen, on, table.listen(on)))
        }
        Question::Connect => {
            let (address, ports) = match Destination::parse(typed, anchors)
                .map_err(|it| it.at(&place))?
            {
                Destination::Unix(path) => return on_file(Action::Connect, Rights::CONNECT, &path),
                Destination::Localhost(ports) => (LOOPBACK[0], ports),
                Destination::Network(network, ports)
                    if network.prefix_len() == network.max_prefix_len() =>
                {
                    (network.addr(), ports)
                }
                Destination::Network(..) => bail!(
                    Problem::new("this is a network").help("ask about one address").at(&place)
                ),
            };
            let to = SocketAddr::new(address, ports.numbers()[0]);
            Ok(at(Action::Connect, to, table.connect(to)))
        }
    }
}

fn file_verdict(table: &Table, path: &Path, needs: Rights) -> Verdict {
    let kind = nix::sys::stat::lstat(path).map_or(Kind::File, |stat| Kind::of_mode(stat.st_mode));
    let filesystem = path.ancestors().find_map(|above| nix::sys::statfs::statfs(above).ok());
    let magic = filesystem.map_or(0, |found| found.filesystem_type().0 as u64);
    filesystem_verdict(magic, needs).and(|| table.cursor(path).may(needs, kind))
}
