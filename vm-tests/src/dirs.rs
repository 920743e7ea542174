//! Where the checkout, its build products and the downloads are.

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

pub fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("this crate is inside the workspace")
}

/// Cargo's target directory: the one that holds this program, however cargo was told of it.
pub fn target() -> PathBuf {
    let program = env::current_exe().unwrap_or_default();
    let found = program.ancestors().find(|dir| dir.join(".rustc_info.json").exists());
    found.map_or_else(|| checkout().join("target"), Path::to_owned)
}

/// Holds what every checkout can share. It is safe to delete.
pub fn cache() -> Result<PathBuf> {
    let base = env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .filter(|dir| dir.is_absolute())
        .or_else(|| env::home_dir().map(|home| home.join(".cache")))
        .context("no directory for downloads: set XDG_CACHE_HOME or HOME")?;
    Ok(base.join("hcp-dev"))
}

/// Excludes other users of `path` until the returned file is dropped.
pub fn lock(path: &Path) -> Result<File> {
    let lock_path = path.with_added_extension("lock");
    let acquire = || {
        fs::create_dir_all(path.parent().unwrap_or(path))?;
        let file = File::create(&lock_path)?;
        file.lock().map(|()| file)
    };
    acquire().with_context(|| format!("cannot lock {}", lock_path.display()))
}

/// Fills `dir` unless that has been done. Racing callers wait, and an interrupted fill starts over.
pub fn fill_once(dir: &Path, fill: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let marker = dir.join(".complete");
    // Checked before locking too, because in a guest the directory is read-only.
    if marker.exists() {
        return Ok(());
    }
    let _lock = lock(dir)?;
    if marker.exists() {
        return Ok(());
    }
    if dir.exists() {
        fs::remove_dir_all(dir).with_context(|| format!("cannot clear {}", dir.display()))?;
    }
    fs::create_dir(dir).with_context(|| format!("cannot create {}", dir.display()))?;
    fill(dir)?;
    fs::write(&marker, "").with_context(|| format!("cannot write {}", marker.display()))
}
