//! The files of a fake home, which can be put back as they were made.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

/// Where hcp keeps a server's private directories, which are no part of the tree.
const STATE: &str = ".local";

pub enum Node {
    Directory,
    File { content: Vec<u8>, mode: u32 },
    Symlink(PathBuf),
    HardLink(PathBuf),
}

impl Node {
    pub fn make(&self, path: &Path) -> io::Result<()> {
        fs::create_dir_all(path.parent().unwrap_or(path))?;
        match self {
            Self::Directory => fs::create_dir_all(path),
            Self::File { content, mode } => {
                fs::write(path, content)?;
                fs::set_permissions(path, Permissions::from_mode(*mode))
            }
            Self::Symlink(target) => symlink(target, path),
            Self::HardLink(original) => fs::hard_link(original, path),
        }
    }
}

/// Each path's mode, size, time of change and, if it is a small file, content.
#[derive(PartialEq, Eq)]
pub struct Snapshot(BTreeMap<PathBuf, (u32, u64, i64, Vec<u8>)>);

impl Snapshot {
    pub fn of(home: &Path) -> Self {
        let (mut all, mut pending) = (BTreeMap::new(), top(home));
        while let Some(path) = pending.pop() {
            let Ok(found) = path.symlink_metadata() else { continue };
            if found.is_dir() {
                pending.extend(inside(&path));
                all.insert(path, (found.mode(), 0, 0, Vec::new()));
            } else {
                let is_small = found.is_file() && found.len() < 4096;
                let content = is_small.then(|| fs::read(&path).ok()).flatten().unwrap_or_default();
                all.insert(path, (found.mode(), found.len(), found.mtime(), content));
            }
        }
        Self(all)
    }

    pub fn changes<'a>(&'a self, later: &'a Self) -> Vec<&'a PathBuf> {
        let new = later.0.keys().filter(|path| !self.0.contains_key(*path));
        self.0.keys().chain(new).filter(|path| self.0.get(*path) != later.0.get(*path)).collect()
    }
}

pub fn clear(home: &Path) {
    for path in top(home) {
        fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path)).unwrap();
    }
}

fn top(home: &Path) -> Vec<PathBuf> {
    inside(home).filter(|path| !path.ends_with(STATE)).collect()
}

fn inside(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path())
}
