//! One program for each LSM hook, named after it. The agent attaches them by name.

mod files;
mod net;
mod process;

/// Declares a program whose body runs only for a task in a sandbox, and gives a verdict.
macro_rules! hook {
    ($(#[$doc:meta])* $section:literal fn $name:ident($job:ident, $argument:ident) $body:block) => {
        $(#[$doc])*
        #[unsafe(no_mangle)]
        #[unsafe(link_section = $section)]
        fn $name(arguments: *const u64) -> i32 {
            // SAFETY: the context is the hook's arguments, and the verifier checks each position.
            let $argument = |position: usize| unsafe { arguments.add(position).read_volatile() };
            $crate::job::confine(|$job| $body)
        }
    };
}
use hook;
