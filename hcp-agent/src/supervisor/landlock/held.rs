//! Descriptors that the broker made for the sandbox, and keeps a duplicate of.
//!
//! Without `pidfd_getfd` that is the only way to act on one later. `close` is not trapped, so a sweep
//! finds out which of them the sandbox has let go.

use std::collections::HashMap;
use std::sync::Mutex;

use super::{lock, procfs};

/// The key of what a thread's descriptor refers to, if it is of the right kind.
pub type Identify = fn(thread: i32, descriptor: i32) -> Option<u64>;

pub struct Held<T> {
    identify: Identify,
    items: Mutex<HashMap<u64, Item<T>>>,
}

struct Item<T> {
    value: T,
    /// The thread and the descriptor at which it was last seen.
    seen_at: (i32, i32),
    was_missed: bool,
}

impl<T: Clone> Held<T> {
    pub fn new(identify: Identify) -> Self {
        Self { identify, items: Mutex::default() }
    }

    pub fn insert(&self, key: u64, value: T, seen_at: (i32, i32)) {
        lock(&self.items).insert(key, Item { value, seen_at, was_missed: false });
    }

    pub fn get(&self, key: u64) -> Option<T> {
        lock(&self.items).get(&key).map(|item| item.value.clone())
    }

    pub fn remove(&self, key: u64) {
        lock(&self.items).remove(&key);
    }

    pub fn len(&self) -> usize {
        lock(&self.items).len()
    }

    pub fn values(&self) -> Vec<T> {
        lock(&self.items).values().map(|item| item.value.clone()).collect()
    }

    /// Gives up what this sweep and the one before it both missed. One alone could miss a descriptor
    /// that was on its way to another process.
    pub fn sweep(&self, keeper: i32) -> Vec<T> {
        let last_seen: Vec<_> =
            lock(&self.items).iter().map(|(&key, it)| (key, it.seen_at)).collect();
        let is_at = |key, (thread, descriptor)| (self.identify)(thread, descriptor) == Some(key);
        let moved: Vec<_> = last_seen.into_iter().filter(|&(key, at)| !is_at(key, at)).collect();
        if moved.is_empty() {
            return Vec::new();
        }
        let mut found = HashMap::new();
        for thread in procfs::descendants(keeper) {
            let locate = |number| Some(((self.identify)(thread, number)?, (thread, number)));
            found.extend(procfs::descriptors(thread).filter_map(locate));
        }
        let (mut items, mut closed) = (lock(&self.items), Vec::new());
        for (key, _) in moved {
            let Some(item) = items.get_mut(&key) else { continue };
            match found.get(&key) {
                Some(&at) => (item.seen_at, item.was_missed) = (at, false),
                None if item.was_missed => closed.extend(items.remove(&key).map(|it| it.value)),
                None => item.was_missed = true,
            }
        }
        closed
    }

    /// Both sweeps at once, for when what they would free is needed now.
    pub fn reclaim(&self, keeper: i32) -> Vec<T> {
        [self.sweep(keeper), self.sweep(keeper)].concat()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_two_sweeps_miss_is_given_up() {
        let held = Held::new(|thread, descriptor| (thread == -1).then_some(descriptor as u64));
        held.insert(3, "open", (-1, 3));
        held.insert(4, "closed", (-1, 5));
        assert!(held.sweep(-1).is_empty());
        assert_eq!(held.sweep(-1), ["closed"]);
        assert_eq!(held.values(), ["open"]);
    }
}
