//! A snapshot of the files that the BPF object is built from.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};

const ROOTS: [&str; 5] = [
    "hcp-common/Cargo.toml",
    "hcp-common/src",
    "hcp-ebpf/Cargo.lock",
    "hcp-ebpf/Cargo.toml",
    "hcp-ebpf/src",
];

pub struct Sources {
    /// Keyed by the path within the checkout.
    pub files: BTreeMap<PathBuf, Vec<u8>>,
}

impl Sources {
    pub fn read(checkout: &Path) -> Result<Self> {
        let mut files = BTreeMap::new();
        for root in ROOTS {
            for path in files_under(&checkout.join(root))? {
                let contents =
                    fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
                files.insert(path.strip_prefix(checkout)?.to_owned(), contents);
            }
        }
        Ok(Self { files })
    }

    /// One line of hexadecimal.
    pub fn digest(&self) -> String {
        let mut hasher = Sha256::new();
        for (path, contents) in &self.files {
            hasher.update(format!("{}\0{}\0", path.display(), contents.len()));
            hasher.update(contents);
        }
        format!("{:x}\n", hasher.finalize())
    }
}

/// Leaves out hidden files, which are editors' and not the compiler's.
pub fn files_under(path: &Path) -> io::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let mut files = Vec::new();
    for entry in fs::read_dir(path)? {
        let entry = entry?;
        if !entry.file_name().as_encoded_bytes().starts_with(b".") {
            files.extend(files_under(&entry.path())?);
        }
    }
    Ok(files)
}
