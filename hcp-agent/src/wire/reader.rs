//! Reading the audit log, through the descriptors that the agent hands out.

use std::fs::File;
use std::io::{BufRead, BufReader, Seek, SeekFrom};

use anyhow::{Context, Result, bail};

use super::client::Client;
use super::entry::Entry;
use super::{Reply, Request};

pub struct Reader {
    agent: Client,
    /// The segment last read, and how far.
    position: (u64, u64),
}

impl Reader {
    pub fn new(agent: Client) -> Self {
        Self { agent, position: (0, 0) }
    }

    /// Gives `each` the line and the entry of all that was written since the last call.
    pub async fn read_new(
        &mut self,
        mut each: impl FnMut(&[u8], Entry) -> Result<()>,
    ) -> Result<()> {
        let numbers = match self.agent.ask(&Request::Audit, &[]).await? {
            Reply::Audit(numbers) => numbers,
            other => bail!(other.unexpected()),
        };
        let mut line = Vec::new();
        for (number, file) in numbers.into_iter().zip(self.agent.channel.take_descriptors()) {
            if number < self.position.0 {
                continue;
            }
            self.position = self.position.max((number, 0));
            let mut file = BufReader::with_capacity(1 << 16, File::from(file));
            file.seek(SeekFrom::Start(self.position.1))?;
            while file.read_until(b'\n', &mut line)? != 0 && line.ends_with(b"\n") {
                let place = || {
                    format!("segment {number} of the log is damaged at byte {}", self.position.1)
                };
                each(&line, serde_json::from_slice(&line).with_context(place)?)?;
                self.position.1 += line.len() as u64;
                line.clear();
            }
            line.clear();
        }
        Ok(())
    }
}
