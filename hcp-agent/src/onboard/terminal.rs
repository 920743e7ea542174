//! Asking the user, in plain words.

use std::io::{self, IsTerminal, Write};

use anyhow::{Result, bail};

use crate::policy::hosts::Hosts;
use crate::policy::network::Destination;
use crate::policy::right::Right;
use crate::problem::Problem;
use crate::text::printable;

/// Proof that a person is there to answer. Questions go to standard error, since standard output may
/// belong to a server.
pub struct Terminal(());

impl Terminal {
    /// It never opens `/dev/tty`: that of a server is its client's, which is drawing on it.
    pub fn find() -> Option<Self> {
        (io::stdin().is_terminal() && io::stderr().is_terminal()).then_some(Self(()))
    }

    pub fn ask(&self, question: &str) -> Result<String> {
        write!(io::stderr(), "{} ", printable(question))?;
        match io::stdin().lines().next() {
            Some(answer) => Ok(answer?.trim().to_owned()),
            None => {
                tell("");
                bail!(Problem::new("no answer was given").help("run it again to answer"))
            }
        }
    }

    /// Asks until `understand` takes the answer.
    pub fn ask_until<T>(
        &self,
        question: &str,
        mut understand: impl FnMut(&str) -> Result<T>,
    ) -> Result<T> {
        loop {
            match understand(&self.ask(question)?) {
                Ok(understood) => return Ok(understood),
                Err(error) => tell(&format!("  {error:#}")),
            }
        }
    }
}

/// `None` for an answer that is neither yes nor no.
pub fn yes_or_no(answer: &str) -> Option<bool> {
    match answer.to_lowercase().as_str() {
        "y" | "yes" => Some(true),
        "n" | "no" => Some(false),
        _ => None,
    }
}

/// The words of an answer, quoted as in a shell.
pub fn words(answer: &str) -> Result<Vec<String>, Problem> {
    shlex::split(answer)
        .ok_or_else(|| Problem::new("a quote is not closed").help("write a path as 'My Files'"))
}

pub fn tell(line: &str) {
    let _ = writeln!(io::stderr(), "{}", printable(line));
}

/// What a right lets a server do. `value` is the right's own, as the user would spell it.
pub fn in_words(right: &Right, value: &str) -> String {
    match right {
        Right::Read(_) => format!("read {value}"),
        Right::Write(_) => format!("read and change {value}"),
        Right::Deny(_) => format!("never touch {value}"),
        Right::Exec(_) => format!("run {value}"),
        Right::Connect(Destination::Host(Hosts::Any, _)) => {
            "connect to any public host, but not to this machine or its network".into()
        }
        Right::Connect(_) => format!("connect to {value}"),
        Right::Listen(_) => format!("accept connections on {value}"),
        Right::Env(_) => format!("see the variable {value}"),
        Right::Permit(_) if value == "process" => "see and signal your other processes".into(),
        Right::Permit(_) => format!("use your {value}"),
        Right::Sampling => "ask your client's model for completions".into(),
    }
}
