//! The mount table.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

#[derive(Debug, PartialEq, Eq)]
pub struct Mount {
    /// `major:minor`, which mounts of one filesystem share.
    pub device: Vec<u8>,
    /// The directory of the filesystem that is mounted.
    pub root: PathBuf,
    pub point: PathBuf,
    pub filesystem: Vec<u8>,
}

pub fn read() -> io::Result<Vec<Mount>> {
    let table = std::fs::read("/proc/self/mountinfo")?;
    Ok(table.split(|&byte| byte == b'\n').filter_map(parse).collect())
}

fn parse(line: &[u8]) -> Option<Mount> {
    let mut fields = line.split(|&byte| byte == b' ').skip(2);
    Some(Mount {
        device: fields.next()?.into(),
        root: unescape(fields.next()?),
        point: unescape(fields.next()?),
        filesystem: fields.skip_while(|field| *field != b"-").nth(1)?.into(),
    })
}

/// The kernel writes white space and backslashes as a backslash and three octal digits.
fn unescape(field: &[u8]) -> PathBuf {
    let mut parts = field.split(|&byte| byte == b'\\');
    let mut bytes = parts.next().unwrap_or_default().to_vec();
    for (digits, rest) in parts.filter_map(<[u8]>::split_first_chunk::<3>) {
        bytes.push(digits.iter().fold(0, |byte, digit| byte << 3 | digit & 7));
        bytes.extend(rest);
    }
    OsString::from_vec(bytes).into()
}

#[cfg(test)]
mod tests {
    #[test]
    fn paths_are_unescaped() {
        let mount =
            super::parse(br"36 35 98:0 /a\134b /m\040n rw master:1 - ext4 /dev/a rw").unwrap();
        assert_eq!((mount.root.to_str(), mount.point.to_str()), (Some(r"/a\b"), Some("/m n")));
        assert_eq!((&mount.device[..], &mount.filesystem[..]), (&b"98:0"[..], &b"ext4"[..]));
    }
}
