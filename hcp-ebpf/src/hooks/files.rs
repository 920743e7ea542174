//! Files and programs.

use hcp_common::{Action, Kind, Rights, Subject, Verdict, filesystem_verdict};

use super::{argument, hook, process};
use crate::cache::Fingerprint;
use crate::job::{Job, confine, front, repeat};
use crate::kernel::{self, Address, Place, kind_of, layout, load, member};
use crate::maps::{copy_words, literal};
use crate::report;

const PROC_MAGIC: u64 = 0x9fa0;
const DEVPTS_MAGIC: u64 = 0x1cd1;
const PTMX_DEVICE: u32 = 5 << 20 | 2;
const FMODE_EXEC: u32 = 1 << 5;
const RENAME_EXCHANGE: u64 = 2;
const ATTR_SIZE: u32 = 1 << 3;
const ATTR_TIMES: u32 = 1 << 4 | 1 << 5;

/// The one hook that every program meets all the time, and so the one with a cache.
#[unsafe(no_mangle)]
#[unsafe(link_section = "lsm/file_open")]
fn file_open(arguments: *const u64) -> i32 {
    let Some((cgroup, front)) = front() else { return literal::<0>() };
    let file = argument(arguments, 0);
    let flags = load!("u32", file + layout!(file_flags), 0) as u32;
    let (needs, print) = (Rights::to_open(flags), Fingerprint::of(file, cgroup, front));
    if print.was_allowed(file, needs) {
        return literal::<0>();
    }
    confine(|job| {
        job.print = print;
        // An exec starts by opening the program. The loader is opened so too, and need only be readable.
        let action = if flags & FMODE_EXEC == 0 { Action::of_open(needs) } else { Action::Exec };
        let inode = load!("u64", file + layout!(file_inode), 0);
        let kind = Kind::of_mode(load!("u16", inode + layout!(inode_mode), 0) as u32);
        let magic = load!("u64", load!("u64", inode + layout!(inode_sb), 0) + layout!(sb_magic), 0);
        let place = Place::of_own_file(file);
        let is_exact = job.about(action, Subject::Path).locate_cached(place, needs, kind);
        let verdict = use_located(job, action, place.dentry, magic, needs, kind)
            .and(|| report::add_labels(job.event.cgroup, job.from.labels(needs)));
        // Those two are judged by more than their names. After a walk, the path must not have moved.
        let is_plain = verdict.allows() && magic != PROC_MAGIC && magic != DEVPTS_MAGIC;
        if is_plain && (is_exact || job.print.is_same(&Fingerprint::of(file, cgroup, front))) {
            job.remember(file, !is_exact, needs, kind);
        }
        verdict
    })
}

hook!(
    /// Runs again for each interpreter, so a script needs the right to run that too.
    "lsm/bprm_check_security" fn bprm_check_security(job, argument) {
        access(job, Action::Exec, Place::of_file(member!(argument(0), binprm_file)), Rights::EXEC)
    }
);

hook!("lsm/path_truncate" fn path_truncate(job, argument) {
    access(job, Action::Write, Place::at(argument(0)), Rights::WRITE)
});

hook!("lsm/path_chmod" fn path_chmod(job, argument) {
    access(job, Action::Write, Place::at(argument(0)), Rights::ATTRIBUTES)
});

hook!("lsm/path_chown" fn path_chown(job, argument) {
    access(job, Action::Write, Place::at(argument(0)), Rights::ATTRIBUTES)
});

hook!(
    /// A watch on a directory tells the names in it.
    "lsm/path_notify" fn path_notify(job, argument) {
        access(job, Action::Read, Place::at(argument(0)), Rights::READ)
    }
);

hook!("lsm/path_unlink" fn path_unlink(job, argument) {
    access(job, Action::Delete, Place::beside(argument(0), argument(1)), Rights::REMOVE)
});

hook!("lsm/path_rmdir" fn path_rmdir(job, argument) {
    access(job, Action::Delete, Place::beside(argument(0), argument(1)), Rights::REMOVE)
});

hook!("lsm/path_mknod" fn path_mknod(job, argument) {
    create(job, Place::beside(argument(0), argument(1)), Kind::File)
});

hook!("lsm/path_mkdir" fn path_mkdir(job, argument) {
    create(job, Place::beside(argument(0), argument(1)), Kind::Directory)
});

hook!("lsm/path_symlink" fn path_symlink(job, argument) {
    create(job, Place::beside(argument(0), argument(1)), Kind::Symlink)
});

hook!("lsm/path_link" fn path_link(job, argument) {
    let (from, to) = (Place::beside(argument(1), argument(0)), Place::beside(argument(1), argument(2)));
    reparent(job.about(Action::Link, Subject::Path), from, to, false)
});

hook!("lsm/path_rename" fn path_rename(job, argument) {
    let (from, to) = (Place::beside(argument(0), argument(1)), Place::beside(argument(2), argument(3)));
    job.about(Action::Rename, Subject::Path);
    reparent(job, from, to, true).and(|| match argument(4) & RENAME_EXCHANGE {
        0 => Verdict::ALLOW,
        _ => reparent(job, to, from, true),
    })
});

hook!(
    /// Only for times: the other attributes have hooks that are given the mount.
    "lsm/inode_setattr" fn inode_setattr(job, argument) {
        let (dentry, attributes) = match layout!(setattr_dentry) {
            0 => (argument(0), argument(1)),
            _ => (argument(1), argument(2)),
        };
        let valid = member!(attributes, iattr_valid: u32);
        match valid & ATTR_TIMES != 0 && valid & ATTR_SIZE == 0 {
            true => change_attributes(job, dentry),
            false => Verdict::ALLOW,
        }
    }
);

hook!("lsm/inode_setxattr" fn inode_setxattr(job, argument) {
    change_attributes(job, argument(1))
});

hook!("lsm/inode_removexattr" fn inode_removexattr(job, argument) {
    change_attributes(job, argument(1))
});

hook!("lsm/inode_set_acl" fn inode_set_acl(job, argument) {
    change_attributes(job, argument(1))
});

hook!("lsm/inode_remove_acl" fn inode_remove_acl(job, argument) {
    change_attributes(job, argument(1))
});

#[inline(always)]
fn change_attributes(job: &mut Job, dentry: Address) -> Verdict {
    if kernel::is_stacked_access() {
        return Verdict::ALLOW;
    }
    access(job, Action::Write, Place::on_any_mount(dentry), Rights::ATTRIBUTES)
}

#[inline(always)]
fn access(job: &mut Job, action: Action, place: Place, needs: Rights) -> Verdict {
    let kind = kind_of(place.dentry);
    job.about(action, Subject::Path).locate(place, needs, kind);
    use_located(job, action, place.dentry, magic_of(place), needs, kind)
}

#[inline(always)]
fn use_located(
    job: &mut Job,
    action: Action,
    dentry: Address,
    magic: u64,
    needs: Rights,
    kind: Kind,
) -> Verdict {
    copy_words(&job.search.cursor, &mut job.from);
    let special = match magic {
        PROC_MAGIC => process::entry_verdict(job, dentry, action),
        DEVPTS_MAGIC => adopt_own_terminal(job, dentry),
        _ => filesystem_verdict(magic, needs),
    };
    special.and(|| job.from.may(needs, kind))
}

#[inline(always)]
fn create(job: &mut Job, place: Place, kind: Kind) -> Verdict {
    // Nothing can be made there, and `O_CREAT` asks before it finds that `/dev/stdout` exists.
    if magic_of(place) == PROC_MAGIC {
        return Verdict::ALLOW;
    }
    let cursor = job.about(Action::Create, Subject::Path).locate(place, Rights::CREATE, kind);
    filesystem_verdict(magic_of(place), Rights::CREATE).and(
        #[inline(always)]
        || cursor.may_create(kind),
    )
}

/// Judges a link or a rename, and leaves the end that was refused as the one to report.
#[inline(always)]
fn reparent(job: &mut Job, from: Place, to: Place, moves: bool) -> Verdict {
    let kind = kind_of(from.dentry);
    job.locate(to, Rights::NONE, kind);
    copy_words(&job.search.cursor, &mut job.to);
    let replaces_directory = kind_of(to.dentry) == Kind::Directory;
    filesystem_verdict(magic_of(to), Rights::CREATE)
        .and(|| job.to.may_arrive(kind, replaces_directory))
        .and(
            #[inline(always)]
            || {
                job.locate(from, Rights::NONE, kind);
                copy_words(&job.search.cursor, &mut job.from);
                job.from.may_leave(&job.to, kind, moves)
            },
        )
}

#[inline(always)]
fn magic_of(place: Place) -> u64 {
    member!(member!(place.dentry, dentry_sb), sb_magic)
}

/// Opens a pseudo-terminal to the process that holds its master. The user's other terminals are in
/// the same directory, so no rule on names could tell them apart.
#[inline(always)]
fn adopt_own_terminal(job: &mut Job, dentry: Address) -> Verdict {
    let table = member!(member!(kernel::current(), task_files), files_table);
    job.cell = [member!(table, fdtable_files), member!(dentry, dentry_fsdata), 0];
    repeat(member!(table, fdtable_size: u32), job, |job, descriptor| {
        let file: Address = kernel::read(job.cell[0] + u64::from(descriptor) * 8);
        if file == 0 || member!(member!(file, file_inode), inode_device: u32) != PTMX_DEVICE {
            return true;
        }
        let other_side = member!(member!(member!(file, file_private), tty_file_tty), tty_link);
        if other_side != 0 && other_side == job.cell[1] {
            job.from.adopt(Rights::ANONYMOUS);
        }
        true
    });
    Verdict::ALLOW
}
