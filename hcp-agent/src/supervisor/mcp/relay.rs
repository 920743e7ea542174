//! Carries messages between the client and the server.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;

use anyhow::{Context, Result};

use crate::supervisor::Session;

/// Relays until the server exits or the client is gone, and returns the exit status.
pub async fn run(session: &mut Session) -> Result<u8> {
    let (input, output) = session.pipes.take().context("the server has no pipes")?;
    let (mut input, mut output) =
        (File::from(input.into_blocking_fd()?), File::from(output.into_blocking_fd()?));
    let mut client = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    std::thread::spawn(move || io::copy(&mut io::stdin(), &mut input));
    let replies = std::thread::spawn(move || io::copy(&mut output, &mut client));
    let status = session.wait().await?;
    if status != 128 + libc::SIGHUP as u8 {
        let _ = replies.join();
    }
    Ok(status)
}
