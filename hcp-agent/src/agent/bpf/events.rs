//! Denials and debug output, from the hooks' ring buffers.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, Result};
use aya::Ebpf;
use aya::maps::{Map, MapData, RingBuf};
use aya_log::EbpfLogger;
use hcp_common::{Event, Subject};

use super::pins::Generation;
use crate::host::readiness::Readiness;
use crate::text;
use crate::wire::denial::{Denial, Resource};

/// The pin names the layout of [`Event`], so that no agent reads what another layout wrote.
const PIN: &str = "EVENTS-1";
/// More than the ring holds, so one call empties it, yet a flood cannot keep the agent in there.
const BATCH: usize = 40_000;

pub struct Events {
    ring: RingBuf<MapData>,
    debug: EbpfLogger<&'static dyn tracing::log::Log>,
    /// What was refused while no agent ran.
    inherited: Vec<(u64, Denial)>,
}

impl Events {
    pub fn take(object: &mut Ebpf, generation: &Generation) -> Result<Self> {
        let map = object.take_map("EVENTS").context("no map EVENTS")?;
        map.pin(generation.path(PIN))?;
        Ok(Self { ring: map.try_into()?, debug: EbpfLogger::init(object)?, inherited: Vec::new() })
    }

    pub fn inherit(&mut self, older: &Generation) {
        let pinned = MapData::from_pin(older.path(PIN)).map(Map::RingBuf).map(RingBuf::try_from);
        if let Ok(Ok(mut ring)) = pinned {
            drain(&mut ring, &mut self.inherited);
        }
    }

    pub fn readiness(&self) -> io::Result<Readiness> {
        Readiness::of(&self.ring)
    }

    pub fn take_all(&mut self) -> Vec<(u64, Denial)> {
        self.debug.flush();
        let mut denials = std::mem::take(&mut self.inherited);
        drain(&mut self.ring, &mut denials);
        denials
    }

    /// Keeps denials that were taken too early.
    pub fn put_back(&mut self, denials: Vec<(u64, Denial)>) {
        self.inherited.extend(denials);
    }
}

fn drain(ring: &mut RingBuf<MapData>, into: &mut Vec<(u64, Denial)>) {
    for _ in 0..BATCH {
        let Some(record) = ring.next() else { return };
        into.extend(decode(&record));
    }
}

fn decode(record: &[u8]) -> Option<(u64, Denial)> {
    let (head, bytes) = record.split_at_checked(size_of::<Event>())?;
    let event: Event = bytemuck::checked::try_pod_read_unaligned(head).ok()?;
    let [first, kind, protocol] = event.numbers;
    let resource = match event.subject {
        Subject::Path => Resource::Path(OsStr::from_bytes(bytes).into()),
        Subject::UnixPath => Resource::Unix(OsStr::from_bytes(bytes).into()),
        Subject::UnixAbstract => Resource::UnixAbstract(bytes.into()),
        Subject::Endpoint => Resource::Address(event.endpoint.into()),
        Subject::Process => Resource::Process { pid: first, name: text::from_bytes(bytes) },
        Subject::Socket => Resource::Socket { family: first, kind, protocol },
    };
    let program = text::from_bytes(event.program.split(|&byte| byte == 0).next()?);
    let Event { action, verdict, pid, .. } = event;
    Some((event.cgroup, Denial { action, resource, verdict, program, pid }))
}
