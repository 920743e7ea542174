//! Keeps a server away from its client's terminal.
//!
//! A terminal is open for reading too, so a server that had it as its standard error could take what the
//! user types, and could draw a prompt of its own. It gets a pipe, and its lines are shown as text.

use std::io::{self, BufRead, BufReader, IsTerminal, PipeReader, Read, Write};
use std::os::fd::OwnedFd;
use std::thread::{self, JoinHandle};

use super::resolve::Streams;
use crate::text;

const LONGEST_LINE: u64 = 16 << 10;

pub fn is_shielded(streams: Streams) -> bool {
    streams == Streams::Piped && io::stderr().is_terminal()
}

/// Our end and the server's, if it needs a pipe.
pub fn pipe(streams: Streams) -> io::Result<Option<(PipeReader, OwnedFd)>> {
    is_shielded(streams).then(|| io::pipe().map(|(ours, theirs)| (ours, theirs.into()))).transpose()
}

/// The thread ends with the last of the server's processes.
pub fn show(errors: PipeReader) -> JoinHandle<()> {
    thread::spawn(|| {
        let (mut errors, mut line) = (BufReader::new(errors), Vec::new());
        while (&mut errors).take(LONGEST_LINE).read_until(b'\n', &mut line).is_ok_and(|it| it != 0)
        {
            let said = text::from_bytes(line.trim_ascii_end()).replace('\t', "    ");
            let _ = writeln!(io::stderr(), "{}", text::printable(&said));
            line.clear();
        }
    })
}
