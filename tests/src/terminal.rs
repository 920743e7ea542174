//! Running a command as a person at a terminal does.

use std::fs::File;
use std::io::{Read, Write};
use std::process::{Command, Stdio};

use crate::process::Finished;

const END_OF_INPUT: &str = "\x04";

/// Types `lines` ahead, so a question too many gets no answer. Standard error is all that the
/// terminal shows; standard output is kept apart.
#[track_caller]
pub fn typing(lines: &str, command: &mut Command) -> Finished {
    let pair = nix::pty::openpty(None, None).unwrap();
    let mut master = File::from(pair.master);
    master.write_all(format!("{lines}{}", END_OF_INPUT.repeat(8)).as_bytes()).unwrap();
    command.stdin(pair.slave.try_clone().unwrap()).stderr(pair.slave).stdout(Stdio::piped());
    let child = command.spawn().unwrap();
    command.stdin(Stdio::null()).stderr(Stdio::null());
    let screen = std::thread::spawn(move || {
        let mut shown = Vec::new();
        // A terminal ends with an error, once its other side is closed.
        let _ = master.read_to_end(&mut shown);
        shown
    });
    let mut output = child.wait_with_output().unwrap();
    output.stderr = screen.join().unwrap();
    output.into()
}
