//! The DNS stub.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use hcp_common::{Reason, Verdict};
use simple_dns::rdata::RData;
use simple_dns::{CLASS, Packet, PacketFlag, QTYPE, RCODE, ResourceRecord, TYPE};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};
use tokio::sync::Semaphore;

use super::Egress;
use super::names::LIFETIME;
use crate::policy::hosts::canonical_name;

/// With the longest name, this many IPv6 addresses still fit in the 512 bytes of plain DNS.
const ANSWERS: usize = 8;
const QUERIES_AT_ONCE: usize = 256;

pub async fn serve_datagrams(egress: Arc<Egress>, socket: UdpSocket) {
    let (socket, room) = (Arc::new(socket), Arc::new(Semaphore::new(QUERIES_AT_ONCE)));
    let mut buffer = [0; 1500];
    while let Ok(turn) = room.clone().acquire_owned().await {
        let Ok((length, from)) = socket.recv_from(&mut buffer).await else { continue };
        let (egress, socket, query) = (egress.clone(), socket.clone(), buffer[..length].to_vec());
        tokio::spawn(async move {
            if let Some(reply) = answer(&egress, &query).await {
                let _ = socket.send_to(&reply, from).await;
            }
            drop(turn);
        });
    }
}

pub async fn serve_stream(egress: &Egress, mut stream: TcpStream) -> io::Result<()> {
    loop {
        let mut query = vec![0; stream.read_u16().await?.into()];
        stream.read_exact(&mut query).await?;
        let reply = answer(egress, &query).await.ok_or(io::ErrorKind::InvalidData)?;
        stream.write_all(&[&(reply.len() as u16).to_be_bytes()[..], &reply].concat()).await?;
    }
}

/// Only addresses are answered. Other records would be a channel that the relay cannot check.
async fn answer(egress: &Egress, query: &[u8]) -> Option<Vec<u8>> {
    let query = Packet::parse(query).ok().filter(|it| !it.has_flags(PacketFlag::RESPONSE))?;
    let question = query.questions.first()?;
    let labels: Vec<_> = question.qname.as_bytes().map(String::from_utf8_lossy).collect();
    let name = canonical_name(&labels.join(".")).filter(|name| !name.ends_with(".arpa"));
    let addresses = match &name {
        Some(name) => egress.resolve(name).await.unwrap_or_else(|verdict| {
            report(egress, name, verdict);
            Vec::new()
        }),
        None => Vec::new(),
    };

    let mut reply = Packet::new_reply(query.id());
    reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
    if addresses.is_empty() {
        *reply.rcode_mut() = RCODE::NameError;
    }
    let records = addresses.into_iter().filter_map(|address| match (address, question.qtype) {
        (IpAddr::V4(address), QTYPE::TYPE(TYPE::A)) => Some(RData::A(address.into())),
        (IpAddr::V6(address), QTYPE::TYPE(TYPE::AAAA)) => Some(RData::AAAA(address.into())),
        _ => None,
    });
    let record = |data| {
        ResourceRecord::new(question.qname.clone(), CLASS::IN, LIFETIME.as_secs() as u32, data)
    };
    reply.answers = records.take(ANSWERS).map(record).collect();
    reply.questions.push(question.clone());
    reply.build_bytes_vec_compressed().ok()
}

fn report(egress: &Egress, name: &str, verdict: Verdict) {
    let is_allowed = |stem: &str| egress.guard.table().host(stem, None).allows();
    let asked = match verdict.reason {
        Reason::PrivateAddress => Some(name),
        _ => egress.search.asked_for(name, is_allowed),
    };
    asked.into_iter().for_each(|name| egress.refuse(name, None, verdict));
}
