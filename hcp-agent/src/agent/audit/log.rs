//! One user's log on disk: numbered segments of JSON lines, the oldest dropped at the size limit.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use crate::wire::entry::{self, Entry};

const SEGMENTS: usize = 16;
/// No entry is longer: its texts are bounded by the path limit, escapes included.
const LONGEST_ENTRY: u64 = 1 << 18;

pub struct Log {
    directory: PathBuf,
    segment_bytes: u64,
    /// Each segment is named by the `seq` of its first entry.
    firsts: Vec<u64>,
    file: File,
    length: u64,
    next_seq: u64,
}

impl Log {
    pub fn open(directory: PathBuf, limit: u64) -> io::Result<Self> {
        fs::create_dir_all(&directory)?;
        let mut firsts: Vec<u64> = fs::read_dir(&directory)?
            .filter_map(|entry| {
                entry.ok()?.file_name().to_str()?.strip_suffix(".jsonl")?.parse().ok()
            })
            .collect();
        firsts.sort_unstable();
        if firsts.is_empty() {
            firsts.push(1);
        }
        let next_seq = firsts[firsts.len() - 1];
        let file = append_to(segment(&directory, next_seq))?;
        let (length, segment_bytes) = (file.metadata()?.len(), limit / SEGMENTS as u64);
        let mut log = Self { directory, segment_bytes, firsts, file, length, next_seq };
        log.find_end()?;
        Ok(log)
    }

    /// Learns the last `seq`, and drops a line that a crash left unfinished.
    fn find_end(&mut self) -> io::Result<()> {
        let start = self.length.saturating_sub(2 * LONGEST_ENTRY);
        let mut tail = vec![0; (self.length - start) as usize];
        self.file.read_exact_at(&mut tail, start)?;
        let whole = tail.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
        self.length = start + whole as u64;
        self.file.set_len(self.length)?;
        let mut lines = tail[..whole].rsplit(|&byte| byte == b'\n');
        if let Some(last) = lines.find_map(|line| serde_json::from_slice::<Entry>(line).ok()) {
            self.next_seq = last.seq + 1;
        }
        Ok(())
    }

    pub fn append(&mut self, mut entry: Entry) -> io::Result<()> {
        (entry.version, entry.seq) = (entry::VERSION, self.next_seq);
        entry.time = jiff::Timestamp::now();
        let mut line = serde_json::to_vec(&entry)?;
        line.push(b'\n');
        if line.len() as u64 > LONGEST_ENTRY {
            return Err(io::Error::other("an entry is past the size limit"));
        }
        if self.length != 0 && self.length + line.len() as u64 > self.segment_bytes {
            self.rotate()?;
        }
        if let Err(error) = self.file.write_all(&line) {
            // Half a line would spoil the next one too.
            self.file.set_len(self.length)?;
            return Err(error);
        }
        self.length += line.len() as u64;
        self.next_seq += 1;
        Ok(())
    }

    fn rotate(&mut self) -> io::Result<()> {
        self.file = append_to(segment(&self.directory, self.next_seq))?;
        self.length = 0;
        self.firsts.push(self.next_seq);
        while self.firsts.len() > SEGMENTS {
            let _ = fs::remove_file(segment(&self.directory, self.firsts.remove(0)));
        }
        Ok(())
    }

    pub fn segments(&self) -> io::Result<Vec<(u64, OwnedFd)>> {
        let open = |&first: &u64| match File::open(segment(&self.directory, first)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            opened => Some(opened.map(|file| (first, file.into()))),
        };
        self.firsts.iter().filter_map(open).collect()
    }
}

fn segment(directory: &std::path::Path, first: u64) -> PathBuf {
    directory.join(format!("{first:012}.jsonl"))
}

fn append_to(path: PathBuf) -> io::Result<File> {
    File::options().create(true).read(true).append(true).open(path)
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};

    use super::*;

    fn seqs(log: &Log) -> Vec<u64> {
        let files = log.segments().unwrap().into_iter().map(|(_, file)| File::from(file));
        let lines = files.flat_map(|file| BufReader::new(file).lines());
        lines.map(|line| serde_json::from_str::<Entry>(&line.unwrap()).unwrap().seq).collect()
    }

    #[test]
    fn numbering_survives_rotation_restarts_and_a_torn_line() {
        let directory = tempfile::tempdir().unwrap();
        let open = || Log::open(directory.path().into(), 16_000).unwrap();
        for _ in 0..30 {
            let mut log = open();
            (0..10).for_each(|_| log.append(Entry::default()).unwrap());
            log.file.write_all(br#"{"version":1,"se"#).unwrap();
        }
        let kept = seqs(&open());
        assert_eq!(kept, (301 - kept.len() as u64..=300).collect::<Vec<_>>());
        let files = fs::read_dir(&directory).unwrap();
        let bytes: u64 = files.map(|file| file.unwrap().metadata().unwrap().len()).sum();
        assert!((12_000..=16_000).contains(&bytes), "{bytes}");
    }
}
