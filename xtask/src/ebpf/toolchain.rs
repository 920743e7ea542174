//! Finds or installs what building for the BPF target needs beyond stable Rust.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};
use hcp_vm::dirs;
use hcp_vm::tool::CommandExt;

use crate::{cargo, setup};

pub const OBJCOPY: &str = "llvm-objcopy-22";
const LINKER_VERSION: &str = "0.13.0";
const LIBRARY_IN_SYSROOT: &str = "lib/rustlib/src/rust/library";

/// The linker reads the compiler's bitcode, so its LLVM must be no older than the compiler's.
pub fn install_linker() -> Result<()> {
    setup::programs(&[(OBJCOPY, "llvm-22")])?;
    let version = Command::new("bpf-linker").arg("--version").read().unwrap_or_default();
    if version.split_whitespace().any(|word| word == LINKER_VERSION) {
        return Ok(());
    }
    setup::packages(&["llvm-22-dev", "libpolly-22-dev"])?;
    // Its build script takes the first llvm-config on PATH.
    let mut path = std::ffi::OsString::from("/usr/lib/llvm-22/bin:");
    path.push(env::var_os("PATH").unwrap_or_default());
    cargo()
        .args(["install", "bpf-linker", "--version", LINKER_VERSION, "--locked"])
        .args(["--no-default-features", "--features", "llvm-22"])
        .env("PATH", path)
        .run()
}

pub fn sysroot() -> Result<PathBuf> {
    Ok(rustc(&["--print", "sysroot"])?.trim().into())
}

/// The source of the standard library, at the compiler's version.
pub fn library_source() -> Result<PathBuf> {
    let from_rustup = sysroot()?.join(LIBRARY_IN_SYSROOT);
    if from_rustup.exists() {
        return Ok(from_rustup);
    }
    let version = rustc(&["--version"])?;
    let version = version.split_whitespace().nth(1).context("rustc printed no version")?;
    let download = dirs::cache()?.join(format!("rust-src-{version}"));
    let prefix = download.join("prefix");

    let add_component = || Command::new("rustup").args(["component", "add", "rust-src"]).read();
    if !download.exists() && add_component().is_ok() && from_rustup.exists() {
        return Ok(from_rustup);
    }
    dirs::fill_once(&download, |_| {
        eprintln!("Fetching rust-src {version} from conda-forge");
        Command::new("micromamba")
            .args(["create", "--yes", "--no-deps", "--channel", "conda-forge", "--prefix"])
            .arg(&prefix)
            .arg(format!("rust-src={version}"))
            .read()
            .map(drop)
    })
    .context("rust-src is missing: run `rustup component add rust-src`, or install micromamba")?;
    Ok(prefix.join(LIBRARY_IN_SYSROOT))
}

/// Where cargo unpacks crates: one directory for each registry, named after its host.
pub fn registry_sources() -> Result<Vec<PathBuf>> {
    let cargo_home = env::var_os("CARGO_HOME")
        .map(PathBuf::from)
        .or_else(|| env::home_dir().map(|home| home.join(".cargo")))
        .context("cannot find cargo's directory: set CARGO_HOME")?;
    let parent = cargo_home.join("registry/src");
    let mut registries = fs::read_dir(&parent)
        .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>, _>>())
        .with_context(|| format!("cannot list {}", parent.display()))?;
    registries.sort();
    Ok(registries)
}

fn rustc(arguments: &[&str]) -> Result<String> {
    Command::new("rustc").args(arguments).current_dir(dirs::checkout()).read()
}
