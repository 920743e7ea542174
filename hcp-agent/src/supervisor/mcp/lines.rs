//! One message a line.

use std::io::{self, IoSlice};
use std::pin::Pin;

use hcp_common::limits::MESSAGE_BYTES;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::Mutex;

const READ_SIZE: usize = 16 << 10;
/// What is kept of each end of a message that is too long, which is enough to find its id.
const ENDS: usize = 256;

pub type Input = Pin<Box<dyn AsyncRead>>;
pub type Output = Pin<Box<dyn AsyncWrite>>;

pub struct Reader {
    input: Input,
    buffer: Vec<u8>,
    start: usize,
}

pub enum Line<'a> {
    Whole(&'a [u8]),
    /// Its two ends.
    TooLong(&'a [u8]),
}

impl Reader {
    pub fn new(input: Input) -> Self {
        Self { input, buffer: Vec::new(), start: 0 }
    }

    /// The next line, or `None` at the end. Nothing is read ahead but what one read brings.
    pub async fn next(&mut self) -> io::Result<Option<Line<'_>>> {
        let (mut searched, mut is_too_long) = (self.start, false);
        let end = loop {
            if let Some(at) = memchr::memchr(b'\n', &self.buffer[searched..]) {
                break searched + at;
            }
            if self.start != 0 {
                self.buffer.drain(..std::mem::take(&mut self.start));
                self.buffer.shrink_to(16 * READ_SIZE);
            }
            is_too_long |= self.buffer.len() as u64 > MESSAGE_BYTES;
            if is_too_long && self.buffer.len() > 2 * ENDS {
                self.buffer.drain(ENDS..self.buffer.len() - ENDS);
                self.buffer.shrink_to(16 * READ_SIZE);
            }
            searched = self.buffer.len();
            self.buffer.reserve(READ_SIZE);
            if self.input.read_buf(&mut self.buffer).await? == 0 {
                if self.buffer.is_empty() {
                    return Ok(None);
                }
                self.buffer.push(b'\n');
            }
        };
        let line = &mut self.buffer[std::mem::replace(&mut self.start, end + 1)..end];
        if is_too_long || line.len() as u64 > MESSAGE_BYTES {
            return Ok(Some(Line::TooLong(line)));
        }
        // To JSON a carriage return is white space, but some readers end a line at one, and would
        // find a second message inside the one that was judged.
        let inner = line.len().saturating_sub(1);
        if memchr::memchr(b'\r', &line[..inner]).is_some() {
            line[..inner].iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b' ');
        }
        Ok(Some(Line::Whole(line)))
    }
}

/// Each message goes out whole, and a peer that does not read holds up whoever writes to it.
pub struct Writer(Mutex<Option<Output>>);

impl Writer {
    pub fn new(output: Output) -> Self {
        Self(Mutex::new(Some(output)))
    }

    pub async fn send(&self, message: &str) -> io::Result<()> {
        let mut output = self.0.lock().await;
        let output = output.as_mut().ok_or(io::ErrorKind::BrokenPipe)?;
        let mut parts = &mut [IoSlice::new(message.as_bytes()), IoSlice::new(b"\n")][..];
        while !parts.is_empty() {
            let written = output.write_vectored(parts).await?;
            IoSlice::advance_slices(&mut parts, written);
        }
        output.flush().await
    }

    pub async fn close(&self) {
        if let Some(mut output) = self.0.lock().await.take() {
            let _ = output.shutdown().await;
        }
    }
}
