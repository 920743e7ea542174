//! Creating files with the caller's umask.

use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use nix::Result;
use nix::errno::Errno;
use nix::sched::{CloneFlags, unshare};
use nix::sys::stat::{Mode, umask};

use crate::supervisor::landlock::call::{Call, Outcome};
use crate::supervisor::landlock::listener::Answer;
use crate::supervisor::landlock::lock;
use crate::supervisor::landlock::procfs::Status;

pub struct Umask {
    inherited: u32,
    /// Until some process sets another, nobody's has to be looked up.
    has_changed: AtomicBool,
}

impl Umask {
    pub fn inherited() -> Result<Self> {
        Ok(Self { inherited: of(std::process::id() as i32)?, has_changed: false.into() })
    }
}

fn of(thread: i32) -> Result<u32> {
    Status::read(thread)?.number("Umask", 8).map(|mask| mask as u32).ok_or(Errno::ESRCH)
}

pub fn notice(call: &Call) -> Outcome {
    let Umask { inherited, has_changed } = &call.sandbox.umask;
    has_changed.fetch_or(call.int(0) as u32 & 0o777 != *inherited, SeqCst);
    Ok(Answer::Continue)
}

/// Masking the mode by hand would be wrong where a default ACL takes the umask's place.
pub fn apply<T>(call: &Call, create: impl FnOnce() -> Result<T>) -> Result<T> {
    static SHARED: Mutex<()> = Mutex::new(());
    thread_local! {
        // Containers refuse this. Their threads share one umask, and take turns with it.
        static HAS_OWN: bool = unshare(CloneFlags::CLONE_FS).is_ok();
    }
    if !call.sandbox.umask.has_changed.load(SeqCst) {
        return create();
    }
    let mask = Mode::from_bits_retain(of(call.thread)?);
    let _turn = HAS_OWN.with(|&has_own| (!has_own).then(|| lock(&SHARED)));
    let before = umask(mask);
    let created = create();
    umask(before);
    created
}
