//! The files of a server that tell what it does. Nothing outside its directory can be reached.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use hcp_common::limits::FILE_BYTES;
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2};
use walkdir::WalkDir;

use super::metadata;
use super::syntax::Language;
use crate::problem::{Place, Problem};
use crate::text;

const DEPENDENCIES: &str = "node_modules vendor venv site-packages __pycache__";
/// What a server does not run while it serves.
const ASIDE: &str = "test tests __tests__ __mocks__ testdata fixtures e2e evals example examples \
                     docs scripts bench benchmarks coverage";

pub struct Tree {
    root: File,
    /// The last component of the directory.
    pub name: String,
    /// Source, package metadata and READMEs, by relative path. A secret is none of these.
    files: BTreeSet<String>,
}

impl Tree {
    pub fn open(directory: &Path) -> Result<Self, Problem> {
        let place = Place::argument(&text::from_path(directory));
        let unreadable = |error: &dyn std::fmt::Display| {
            Problem::new(format!("cannot read this directory: {error}"))
                .help("name the directory that holds the server's source, and check its mode")
                .at(&place)
        };
        let directory = directory.join(".").canonicalize().map_err(|it| unreadable(&it))?;
        if !directory.is_dir() {
            return Err(unreadable(&"it is a file"));
        }
        let root = File::open(&directory).map_err(|it| unreadable(&it))?;
        let walk = WalkDir::new(&directory).min_depth(1).into_iter().filter_entry(|entry| {
            let name = entry.file_name().to_string_lossy();
            !name.starts_with('.') && !DEPENDENCIES.split(' ').any(|it| it == name)
        });
        let mut files = BTreeSet::new();
        for entry in walk {
            let entry = entry.map_err(|it| unreadable(&it))?;
            let path = entry.relative_path();
            match path.to_str() {
                _ if !entry.file_type().is_file() || !tells(&path.to_string_lossy()) => {}
                Some(path) => drop(files.insert(path.to_owned())),
                None => return Err(unreadable(&format!("{} is not UTF-8", text::from_path(path)))),
            }
        }
        let name = directory.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let mut tree = Self { root, name, files };
        let entry_points = metadata::entry_points(&tree);
        tree.files.retain(|path| !is_aside(path) || entry_points.contains(path));
        Ok(tree)
    }

    pub fn files(&self) -> impl Iterator<Item = &str> {
        self.files.iter().map(String::as_str)
    }

    /// The text of one of [`Self::files`].
    pub fn read(&self, path: &str) -> io::Result<String> {
        if !self.files.contains(path) {
            return Err(io::ErrorKind::NotFound.into());
        }
        // The tree may have changed since it was listed.
        let how = OpenHow::new()
            .flags(OFlag::O_RDONLY | OFlag::O_CLOEXEC | OFlag::O_NONBLOCK)
            .resolve(ResolveFlag::RESOLVE_BENEATH | ResolveFlag::RESOLVE_NO_SYMLINKS);
        let mut bytes = Vec::new();
        File::from(openat2(&self.root, path, how)?).take(FILE_BYTES + 1).read_to_end(&mut bytes)?;
        if bytes.len() as u64 > FILE_BYTES {
            return Err(io::Error::other(format!("it is past {} MiB", FILE_BYTES >> 20)));
        }
        Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
    }

    /// As [`Self::read`], for a file without which the result would be wrong.
    pub fn require(&self, path: &str) -> Result<String, Problem> {
        self.read(path).map_err(|error| {
            Problem::new(format!("cannot read {path}: {error}"))
                .help("mend it, or move it out of the directory")
        })
    }
}

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn tells(path: &str) -> bool {
    let name = file_name(path);
    Language::of(path).is_some()
        || metadata::FILES.contains(&name)
        || name.to_lowercase().starts_with("readme")
        || [".rs", ".java", ".kt", ".cs", ".rb", ".php", ".swift", ".c", ".cpp", ".sh"]
            .iter()
            .any(|suffix| name.ends_with(suffix))
}

fn is_aside(path: &str) -> bool {
    let (directory, name) = path.rsplit_once('/').unwrap_or(("", path));
    directory.split('/').any(|part| ASIDE.split_whitespace().any(|it| it == part))
        || [".test.", ".spec.", "_test.", ".d."].iter().any(|mark| name.contains(mark))
        || name.starts_with("test_")
        || ["conftest.py", "setup.py", "noxfile.py"].contains(&name)
        || directory.is_empty() && name.contains(".config.")
}
