//! The supported kernels, fetched once and kept in the form that boots fastest.

use std::fmt;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Result, bail};

use crate::apt::Suite;
use crate::dirs;
use crate::tool::{self, CommandExt};

/// What init needs to reach the host's files, and what the kernel would not load on demand.
const BOOT_MODULES: &[&str] =
    &["virtio_pci", "virtio_console", "virtio_blk", "virtiofs", "overlay", "loop", "vsock"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kernel {
    V6_1,
    V6_12,
    V7_3,
}

impl Kernel {
    pub const ALL: [Self; 3] = [Self::V6_1, Self::V6_12, Self::V7_3];

    fn series(self) -> &'static str {
        match self {
            Self::V6_1 => "6.1",
            Self::V6_12 => "6.12",
            Self::V7_3 => "7.3",
        }
    }

    fn suite(self) -> &'static str {
        match self {
            Self::V6_1 => "bookworm",
            Self::V6_12 => "trixie",
            Self::V7_3 => "trixie-backports",
        }
    }

    pub(crate) fn fetch(self) -> Result<Image> {
        let image = Image { dir: dirs::cache()?.join(format!("linux-{self}")) };
        dirs::fill_once(&image.dir, |_| image.install(self))
            .with_context(|| format!("cannot fetch Linux {self}"))?;
        Ok(image)
    }

    /// The packages that make up the series' newest release.
    fn packages(self, available: &[String]) -> Option<Vec<String>> {
        let newest = |prefix: &str, suffix: &str| {
            let prefix = format!("{prefix}-{self}.");
            let matching = |name: &&String| name.starts_with(&prefix) && name.ends_with(suffix);
            available.iter().filter(matching).max_by_key(|name| numbers_in(name)).cloned()
        };
        match newest("linux-binary", "-cloud-amd64") {
            Some(binary) => Some(
                ["base", "binary", "modules"].map(|part| binary.replace("binary", part)).into(),
            ),
            None => newest("linux-image", "-cloud-amd64-unsigned").map(|image| vec![image]),
        }
    }
}

impl fmt::Display for Kernel {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.series())
    }
}

impl FromStr for Kernel {
    type Err = anyhow::Error;

    fn from_str(series: &str) -> Result<Self> {
        let known = Self::ALL.into_iter().find(|kernel| kernel.series() == series);
        known.with_context(|| format!("choose one of {}", Self::ALL.map(Self::series).join(", ")))
    }
}

fn numbers_in(name: &str) -> Vec<u32> {
    name.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse().ok()).collect()
}

/// A kernel in the cache.
pub struct Image {
    /// Holds `lib/modules`, as `modprobe --dirname` expects.
    pub dir: PathBuf,
}

impl Image {
    pub fn vmlinux(&self) -> PathBuf {
        self.dir.join("vmlinux")
    }

    /// Uncompressed, and named so that they sort in the order to load them.
    pub fn boot_modules(&self) -> PathBuf {
        self.dir.join("boot-modules")
    }

    fn install(&self, kernel: Kernel) -> Result<()> {
        eprintln!("Fetching Linux {kernel} from Debian {}", kernel.suite());
        let scratch = tempfile::tempdir_in(&self.dir)?;
        let suite = Suite::open(kernel.suite(), &scratch.path().join("apt"))?;
        let packages = kernel.packages(&suite.package_names("linux-")?);
        let unpacked = scratch.path().join("root");
        for package in packages.context("the suite no longer has this series")? {
            suite.unpack(&package, &unpacked)?;
        }

        let modules = self.dir.join("lib/modules");
        fs::create_dir_all(&modules)?;
        fs::rename(first_existing(&unpacked, &["usr/lib/modules", "lib/modules"])?, &modules)?;
        let release = fs::read_dir(&modules)?.next().context("the package has no modules")??;
        let release = release.file_name().to_string_lossy().into_owned();
        tool::command("depmod")?.arg("--basedir").arg(&self.dir).arg(&release).read()?;
        self.collect_boot_modules(&release)?;

        let vmlinuz = first_existing(&modules, &[&format!("{release}/vmlinuz")])
            .or_else(|_| first_existing(&unpacked, &[&format!("boot/vmlinuz-{release}")]))?;
        // QEMU enters an ELF kernel directly, which saves decompressing it under emulation.
        let payload = scratch.path().join("payload");
        fs::write(&payload, payload_of(&fs::read(vmlinuz)?).context("malformed vmlinuz")?)?;
        decompress(&payload, &self.vmlinux())
    }

    fn collect_boot_modules(&self, release: &str) -> Result<()> {
        let plan = tool::command("modprobe")?
            .args(["--config", "/dev/null", "--set-version", release, "--dirname"])
            .arg(&self.dir)
            .args(["--show-depends", "--all"])
            .args(BOOT_MODULES)
            .read()?;
        fs::create_dir(self.boot_modules())?;
        let mut collected = Vec::new();
        for module in plan.lines().filter_map(|line| line.trim_end().strip_prefix("insmod ")) {
            if !collected.contains(&module) {
                let name = format!("{:02}.ko", collected.len());
                decompress(Path::new(module), &self.boot_modules().join(name))?;
                collected.push(module);
            }
        }
        Ok(())
    }
}

fn first_existing(dir: &Path, candidates: &[&str]) -> Result<PathBuf> {
    let found = candidates.iter().map(|name| dir.join(name)).find(|path| path.exists());
    found.with_context(|| format!("the package has no {}", candidates.join(" or ")))
}

/// The compressed kernel in a bzImage, located by the x86 boot protocol's header.
fn payload_of(image: &[u8]) -> Option<&[u8]> {
    const SECTOR: usize = 512;
    const SETUP_SECTORS: usize = 0x1f1;
    const PAYLOAD_OFFSET: usize = 0x248;
    const PAYLOAD_LENGTH: usize = 0x24c;
    const APPENDED_SIZE: usize = 4;

    let field = |at: usize| Some(u32::from_le_bytes(*image.get(at..)?.first_chunk()?) as usize);
    let start = (usize::from(*image.get(SETUP_SECTORS)?) + 1) * SECTOR + field(PAYLOAD_OFFSET)?;
    image.get(start..start + field(PAYLOAD_LENGTH)?.checked_sub(APPENDED_SIZE)?)
}

fn decompress(from: &Path, to: &Path) -> Result<()> {
    let contents = fs::read(from).with_context(|| format!("cannot read {}", from.display()))?;
    let program = match contents[..] {
        [0x7f, b'E', b'L', b'F', ..] => return Ok(fs::write(to, contents)?),
        [0x02, 0x21, 0x4c, 0x18, ..] => "lz4",
        [0x28, 0xb5, 0x2f, 0xfd, ..] => "zstd",
        [0xfd, b'7', b'z', b'X', ..] => "xz",
        _ => bail!("{} is compressed in an unknown format", from.display()),
    };
    tool::command(program)?.arg("-dc").stdin(File::open(from)?).stdout(File::create(to)?).run()
}

#[cfg(test)]
mod tests {
    use super::Kernel;

    #[test]
    fn the_newest_release_of_the_series_is_chosen() {
        let available = [
            "linux-image-6.1.0-9-cloud-amd64-unsigned",
            "linux-image-6.1.0-50-cloud-amd64-unsigned",
            "linux-image-6.12.9+deb13-cloud-amd64-unsigned",
        ]
        .map(String::from);
        assert_eq!(Kernel::V6_1.packages(&available), Some(vec![available[1].clone()]));
        assert_eq!(Kernel::V7_3.packages(&available), None);
    }
}
