//! Files that must survive a crash: versioned JSON, replaced in one step.

use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result, bail};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::problem::Problem;

/// The format of all of them.
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    data: T,
}

/// A file that is not there is empty. One that cannot be read is an error, and is left as it is.
pub fn load<T: DeserializeOwned + Default>(path: &Path) -> Result<T> {
    let bytes = match std::fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(T::default()),
        read => read.with_context(|| format!("cannot read {}", path.display()))?,
    };
    let damaged = |error| {
        Problem::new(format!("{} is damaged: {error}", path.display()))
            .help("mend it, or move it away")
    };
    let file: Versioned<&serde_json::value::RawValue> =
        serde_json::from_slice(&bytes).map_err(damaged)?;
    if file.version != VERSION {
        bail!(
            Problem::new(format!("{} is from a later release", path.display())).help("upgrade hcp")
        );
    }
    Ok(serde_json::from_str(file.data.get()).map_err(damaged)?)
}

/// Returns once the data is on the disk.
pub fn save(path: &Path, data: &impl Serialize) -> Result<()> {
    let directory = path.parent().unwrap_or(path);
    let write = || -> Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(directory)?;
        file.write_all(&serde_json::to_vec(&Versioned { version: VERSION, data })?)?;
        file.as_file().sync_data()?;
        file.persist(path)?;
        Ok(std::fs::File::open(directory)?.sync_all()?)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
