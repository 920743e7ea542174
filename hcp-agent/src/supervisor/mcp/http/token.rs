//! A principal's bearer token. It is kept among hcp's own files, which no sandbox can be granted.

use std::io::{ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use subtle::ConstantTimeEq;

use crate::host::locations::create_private;
use crate::problem::{Problem, Source};
use crate::text;

/// It carries the version of the format, and lets a scanner recognise a token that has leaked.
const PREFIX: &str = "hcp1_";
const RANDOM_BYTES: usize = 32;

pub struct Token {
    pub path: PathBuf,
    digest: String,
}

impl Token {
    /// Makes it on first use.
    pub fn open(directory: &Path, principal: &str) -> Result<Self> {
        let path = directory.join(principal);
        create_private(directory)?;
        let mut fresh = tempfile::NamedTempFile::new_in(directory)?;
        writeln!(fresh, "{PREFIX}{}", random()?)?;
        fresh.as_file().sync_data()?;
        if let Err(failed) = fresh.persist_noclobber(&path)
            && failed.error.kind() != ErrorKind::AlreadyExists
        {
            return Err(failed.error).with_context(|| format!("cannot write {}", path.display()));
        }
        // No message points into this file, since that would show it.
        let bytes =
            std::fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
        let source = Source::decode(String::new(), &bytes).ok();
        let token = source.as_ref().map_or("", |source| source.text.trim());
        let is_whole = token.strip_prefix(PREFIX).is_some_and(|it| it.len() == 2 * RANDOM_BYTES);
        let fault = match path.metadata()?.mode() & 0o77 {
            0 if is_whole => return Ok(Self { digest: text::digest(token), path }),
            0 => "is not a token of this release",
            _ => "can be read by other users",
        };
        bail!(
            Problem::new(format!("{} {fault}", path.display()))
                .help("remove it to get a new token")
        )
    }

    pub fn is(&self, presented: &str) -> bool {
        self.digest.as_bytes().ct_eq(text::digest(presented).as_bytes()).into()
    }
}

/// A name that cannot be guessed.
pub fn random() -> Result<String> {
    let mut bytes = [0; RANDOM_BYTES];
    getrandom::fill(&mut bytes).map_err(|error| anyhow::anyhow!("no random bytes: {error}"))?;
    Ok(text::hex(&bytes))
}
