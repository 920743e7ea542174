//! What the relay adds to a connection, and how much it carries, beside socat.
//!
//! The host needs a name, so the contest has a network and an `/etc/hosts` of its own.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream, ToSocketAddrs};
use std::process::Command;
use std::thread;

use anyhow::{Context, Result, ensure};
use hcp_tests::process::eventually;
use hcp_vm::tool::CommandExt;

use crate::bench::{Bench, median, medians, number, time};
use crate::figure::Figure;

const HOST: &str = "127.0.0.1:7000";
const NAMED: &str = "host.test:7000";
const SOCAT: &str = "127.0.0.1:7001";
const BULK: u64 = 500_000_000;

#[derive(clap::Subcommand)]
pub enum Part {
    /// Prints the figures
    Contest,
    /// Prints the median time, in microseconds, to connect and receive this many bytes
    Client { to: String, bytes: u64, times: usize },
}

pub fn relay(bench: &Bench) -> Result<Vec<Figure>> {
    let script = r#"ip link set lo up && mount --bind "$0" /etc/hosts && exec "$@""#;
    let mut command = Command::new("unshare");
    command.args((!hcp_vm::tool::is_root()).then_some("--map-root-user"));
    command.args(["--net", "--mount", "sh", "-c", script]);
    command.arg(bench.write("hosts", "127.0.0.1 host.test\n")?);
    Ok(serde_json::from_str(&command.arg(&bench.own).args(["relay-part", "contest"]).read()?)?)
}

impl Part {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Contest => println!("{}", serde_json::to_string(&contest()?)?),
            Self::Client { to, bytes, times } => {
                let to = to.to_socket_addrs()?.next().context("no address")?;
                let mut buffer = vec![0; 256 << 10];
                let mut once = || {
                    let (mut stream, mut left) = (TcpStream::connect(to)?, bytes);
                    stream.write_all(&bytes.to_be_bytes())?;
                    while left != 0 {
                        let length = stream.read(&mut buffer)?;
                        ensure!(length != 0, "the connection ended early");
                        left -= length as u64;
                    }
                    Ok(())
                };
                let mut times = (0..times).map(|_| time(&mut once)).collect::<Result<Vec<_>>>()?;
                println!("{}", median(&mut times));
            }
        }
        Ok(())
    }
}

/// Every contender's client is confined alike, so that the relay is all that differs.
fn contest() -> Result<[Figure; 2]> {
    let (bench, listener) = (Bench::new()?, TcpListener::bind(HOST)?);
    thread::spawn(move || {
        let zeros = vec![0; 256 << 10];
        listener.incoming().flatten().for_each(|stream| drop(serve(stream, &zeros)));
    });
    let listen = "TCP-LISTEN:7001,bind=127.0.0.1,fork,reuseaddr,nodelay";
    let mut socat = Command::new("socat").args([listen, &format!("TCP:{HOST},nodelay")]).spawn()?;
    eventually("socat listens", || TcpStream::connect(SOCAT).is_ok());
    let run = |rounds, bytes: u64, times: usize| {
        medians::<3>(rounds, |contender| {
            let to = [HOST, SOCAT, NAMED][contender];
            let mut command = bench.confine("exec", &[&"--connect", &to]);
            command.arg(&bench.own).args(["relay-part", "client", to]);
            number(command.args([bytes.to_string(), times.to_string()]))
        })
    };
    let results = run(9, 1, 100).and_then(|short| Ok((short, run(5, BULK, 1)?)));
    socat.kill().and_then(|()| socat.wait())?;
    let ([direct, socat, ours], [_, socat_bulk, our_bulk]) = results?;
    Ok([
        Figure::new("relay", "µs added", ours - direct, "a connection, beside socat")
            .beside(socat - direct)
            .at_most(1.0),
        Figure::new("relay", "ms", our_bulk / 1e3, "500 MB, beside socat")
            .beside(socat_bulk / 1e3)
            .at_most(1.0),
    ])
}

fn serve(mut stream: TcpStream, zeros: &[u8]) -> io::Result<()> {
    let mut wanted = [0; 8];
    stream.read_exact(&mut wanted)?;
    let mut left = u64::from_be_bytes(wanted) as usize;
    while left != 0 {
        left -= stream.write(&zeros[..left.min(zeros.len())])?;
    }
    Ok(())
}
