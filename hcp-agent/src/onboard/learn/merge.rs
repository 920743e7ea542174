//! From many single accesses to few rights that a person can read.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use crate::policy::right::Right;

/// This many paths in one directory become that directory.
const SIBLINGS: usize = 3;

/// `may_widen` says whether a right to a directory may stand for rights to what is in it.
pub fn merge(wanted: Vec<Right>, may_widen: impl Fn(&Right) -> bool) -> Vec<Right> {
    let (mut reads, mut writes, mut others) = (BTreeSet::new(), BTreeSet::new(), HashSet::new());
    for right in wanted {
        match right {
            Right::Read(path) => reads.insert(path),
            Right::Write(path) => writes.insert(without_scratch_suffix(path)),
            other => others.insert(other),
        };
    }
    let writes = gather(writes, |directory| may_widen(&Right::Write(directory.into())));
    reads.retain(|path| !path.ancestors().any(|above| writes.contains(above)));
    let reads = gather(reads, |directory| may_widen(&Right::Read(directory.into())));
    let mut others = Vec::from_iter(others);
    others.sort_by_cached_key(Right::to_string);
    let files = reads.into_iter().map(Right::Read).chain(writes.into_iter().map(Right::Write));
    files.chain(others).collect()
}

fn gather(mut paths: BTreeSet<PathBuf>, may_widen: impl Fn(&Path) -> bool) -> BTreeSet<PathBuf> {
    loop {
        let all = paths.clone();
        paths.retain(|path| !path.ancestors().skip(1).any(|above| all.contains(above)));
        let mut counts = BTreeMap::<&Path, usize>::new();
        paths
            .iter()
            .filter_map(|it| it.parent())
            .for_each(|it| *counts.entry(it).or_default() += 1);
        counts.retain(|directory, count| *count >= SIBLINGS && may_widen(directory));
        let directories: Vec<_> = counts.into_keys().map(Path::to_owned).collect();
        if directories.is_empty() {
            return paths;
        }
        paths.extend(directories);
    }
}

/// The file that a scratch file stands for. Its own name would differ at the next run, and `write`
/// on the file covers it.
fn without_scratch_suffix(path: PathBuf) -> PathBuf {
    let Some(name) = path.file_name().and_then(|name| name.to_str()) else { return path };
    let saved = || Some(name.strip_suffix(".tmp")?.rsplit_once('.')?.0);
    let beside = ["-journal", "-wal", "-shm"].into_iter().find_map(|end| name.strip_suffix(end));
    let is_unique = |stem: &&str| name[stem.len()..].contains(|c: char| c.is_ascii_digit());
    match beside.or_else(|| saved().filter(is_unique)) {
        Some(stem) if !matches!(stem, "" | "." | "..") && !path.with_file_name(stem).is_dir() => {
            path.with_file_name(stem)
        }
        _ => path,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_below_home(right: &Right) -> bool {
        right.value().starts_with("/h/u/")
    }

    fn merged(wanted: &str) -> String {
        let right = |word: &str| match word.strip_prefix('+') {
            Some(path) => Right::Write(path.into()),
            None => Right::Read(word.into()),
        };
        let rights = merge(wanted.split(' ').map(right).collect(), is_below_home);
        rights.iter().map(Right::to_string).collect::<Vec<_>>().join(", ")
    }

    #[test]
    fn siblings_become_their_directory_but_never_a_home() {
        assert_eq!(merged("/h/u/a/1 /h/u/a/2"), "read /h/u/a/1, read /h/u/a/2");
        assert_eq!(merged("/h/u/a/1 /h/u/a/2 /h/u/a/b/1 /h/u/a/b/2 /h/u/a/b/3"), "read /h/u/a");
        assert_eq!(merged("/h/u/1 /h/u/2 /h/u/3"), "read /h/u/1, read /h/u/2, read /h/u/3");
    }

    #[test]
    fn reading_never_widens_a_write() {
        assert_eq!(merged("/h/u/a/1 /h/u/a/2 /h/u/a/3 +/h/u/a/4"), "read /h/u/a, write /h/u/a/4");
        assert_eq!(merged("/h/u/d +/h/u/d-wal +/h/u/d.09af.tmp"), "write /h/u/d");
    }

    #[test]
    fn the_result_covers_all_that_was_wanted_and_repeats_nothing() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..300 {
            let right = |_| {
                let names = (0..random.usize(1..4)).map(|_| random.u8(..4).to_string());
                let path = Path::new("/h/u").join(names.collect::<PathBuf>());
                if random.u8(..4) == 0 { Right::Write(path) } else { Right::Read(path) }
            };
            let wanted: Vec<_> = (0..20).map(right).collect();
            let rights = merge(wanted.clone(), is_below_home);
            let givers = |it: &Right| rights.iter().filter(|wider| it.is_given_by(wider)).count();
            assert!(wanted.iter().all(|it| givers(it) > 0), "{wanted:?} {rights:?}");
            assert!(rights.iter().all(|it| givers(it) == 1 && is_below_home(it)), "{rights:?}");
        }
    }
}
