//! A test's own internet: a network namespace with no way out, and its own `/etc` and resolver.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::net::{IpAddr, TcpListener, TcpStream, UdpSocket};
use std::sync::{Arc, Mutex};
use std::thread;

use hcp_tests::http::Site;
use hcp_tests::prelude::*;
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use simple_dns::rdata::{CNAME, RData};
use simple_dns::{CLASS, Name, Packet, PacketFlag, RCODE, ResourceRecord, TYPE};

/// These three are of the ranges for documentation, which `hcp` takes for public.
pub const PUBLIC: &str = "203.0.113.1";
pub const OTHER_PUBLIC: &str = "203.0.113.2";
pub const PUBLIC_V6: &str = "3fff::1";
pub const PRIVATE: &str = "10.9.0.1";
pub const PRIVATE_V6: &str = "fd00:9::1";
pub const LINK_LOCAL: &str = "169.254.9.1";
pub const RESOLVER: &str = "10.9.0.53";

#[derive(Clone, Default)]
pub struct Lab {
    /// Each name's addresses, or the name that it is an alias of.
    zone: Arc<Mutex<HashMap<String, Vec<String>>>>,
    queries: Arc<Mutex<Vec<String>>>,
}

impl Lab {
    /// Moves the calling thread, and all that it starts from now on.
    pub fn enter(w: &World) -> Self {
        needs_root();
        let entered = unshare(CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWNS);
        needs(entered.is_ok(), "network and mount namespaces");
        const NONE: Option<&str> = None;
        mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_PRIVATE, NONE).unwrap();
        let layers = w.root.join("layers");
        w.dir(&layers);
        mount(Some("tmpfs"), &layers, Some("tmpfs"), MsFlags::empty(), NONE).unwrap();
        w.dir(layers.join("upper")).dir(layers.join("work"));
        let options =
            format!("lowerdir=/etc,upperdir={0}/upper,workdir={0}/work", layers.display());
        mount(Some("overlay"), "/etc", Some("overlay"), MsFlags::empty(), Some(&*options)).unwrap();

        let addresses =
            [PUBLIC, OTHER_PUBLIC, PUBLIC_V6, PRIVATE, PRIVATE_V6, LINK_LOCAL, RESOLVER];
        let commands = addresses.map(|it| format!("address add {it} dev lo\n")).concat();
        w.file("../addresses", format!("link set lo up\n{commands}"));
        w.command("ip").args(["-batch", "../addresses"]).finish().ok();

        let lab = Self::default();
        lab.configure("nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n");
        lab.configure("hosts", "127.0.0.1 localhost\n");
        lab.configure("resolv.conf", &format!("nameserver {RESOLVER}\nsearch corp.test\n"));
        lab.start_resolver();
        lab
    }

    /// Replaces a file of `/etc`, and not what it may be a symlink to.
    pub fn configure(&self, name: &str, text: &str) {
        let path = Path::new("/etc").join(name);
        let _ = fs::remove_file(&path);
        fs::write(path, text).unwrap();
    }

    pub fn name(&self, name: &str, values: &[&str]) -> &Self {
        self.zone.lock().unwrap().insert(name.into(), values.iter().map(|&it| it.into()).collect());
        self
    }

    /// A site whose page is its address.
    pub fn site(&self, address: &str, port: u16) -> Site {
        Site::at(address, port, address)
    }

    /// The names that have reached the resolver since this was last asked.
    pub fn take_queries(&self) -> Vec<String> {
        std::mem::take(&mut self.queries.lock().unwrap())
    }

    fn start_resolver(&self) {
        let (lab, socket) = (self.clone(), UdpSocket::bind((RESOLVER, 53)).unwrap());
        thread::spawn(move || {
            let mut query = [0; 1500];
            while let Ok((length, from)) = socket.recv_from(&mut query) {
                socket.send_to(&lab.answer(&query[..length]), from).unwrap();
            }
        });
        let (lab, listener) = (self.clone(), TcpListener::bind((RESOLVER, 53)).unwrap());
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let lab = lab.clone();
                thread::spawn(move || lab.answer_stream(stream));
            }
        });
    }

    fn answer_stream(&self, mut stream: TcpStream) -> std::io::Result<()> {
        loop {
            let mut length = [0; 2];
            stream.read_exact(&mut length)?;
            let mut query = vec![0; u16::from_be_bytes(length).into()];
            stream.read_exact(&mut query)?;
            let answer = self.answer(&query);
            stream.write_all(&[&(answer.len() as u16).to_be_bytes()[..], &answer].concat())?;
        }
    }

    fn answer(&self, query: &[u8]) -> Vec<u8> {
        let (query, zone) = (Packet::parse(query).unwrap(), self.zone.lock().unwrap());
        let question = query.questions[0].clone();
        let asked = question.qname.to_string().to_lowercase();
        self.queries.lock().unwrap().push(asked.clone());
        let mut reply = Packet::new_reply(query.id());
        reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
        if !zone.contains_key(&asked) {
            *reply.rcode_mut() = RCODE::NameError;
        }
        let mut next = Some(&asked);
        while let Some((owner, values)) = next.take().and_then(|name| zone.get_key_value(name)) {
            for value in values {
                let data = match value.parse() {
                    Ok(IpAddr::V4(ip)) if question.qtype == TYPE::A.into() => RData::A(ip.into()),
                    Ok(IpAddr::V6(ip)) if question.qtype == TYPE::AAAA.into() => {
                        RData::AAAA(ip.into())
                    }
                    Ok(_) => continue,
                    Err(_) => RData::CNAME(CNAME(Name::new_unchecked(next.insert(value)))),
                };
                reply.answers.push(ResourceRecord::new(
                    Name::new_unchecked(owner),
                    CLASS::IN,
                    0,
                    data,
                ));
            }
        }
        reply.questions.push(question);
        reply.build_bytes_vec().unwrap()
    }
}
