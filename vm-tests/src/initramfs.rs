//! Packs what the guest needs before it can see the host's files.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result};

use crate::kernel::Image;
use crate::tool;

const INIT: &str = include_str!("init.sh");

pub fn build(image: &Image, hcp: Option<&Path>, settings: &[u8]) -> Result<File> {
    let mut archive = Cpio(BufWriter::new(tempfile::tempfile()?));
    archive.file("init", INIT.as_bytes())?;
    archive.file("settings", settings)?;
    archive.copy("busybox", &tool::require("busybox")?)?;
    if let Some(hcp) = hcp {
        archive.copy("hcp", hcp)?;
    }
    for module in fs::read_dir(image.boot_modules())? {
        let module = module?;
        archive.copy(&module.file_name().to_string_lossy(), &module.path())?;
    }
    archive.finish()
}

/// An archive of executable files in the "newc" format.
struct Cpio(BufWriter<File>);

impl Cpio {
    fn copy(&mut self, name: &str, from: &Path) -> Result<()> {
        let contents = fs::read(from).with_context(|| format!("cannot read {}", from.display()))?;
        Ok(self.file(name, &contents)?)
    }

    fn file(&mut self, name: &str, contents: &[u8]) -> io::Result<()> {
        let (mode, links) = (0o100_755, 1);
        let fields = [0, mode, 0, 0, links, 0, contents.len(), 0, 0, 0, 0, name.len() + 1, 0];
        let fields = fields.map(|field| format!("{field:08x}")).concat();
        self.padded(format!("070701{fields}{name}\0").as_bytes())?;
        self.padded(contents)
    }

    fn padded(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.0.write_all(bytes)?;
        self.0.write_all(&[0; 3][..bytes.len().next_multiple_of(4) - bytes.len()])
    }

    fn finish(mut self) -> Result<File> {
        self.file("TRAILER!!!", b"")?;
        Ok(self.0.into_inner()?)
    }
}
