//! What aya-log's macros need.
//!
//! `aya-log-ebpf` has the same, but declares its ring buffer in the legacy `maps` section, for which
//! libbpf refuses the whole object.

use aya_ebpf::Global;
use aya_ebpf::macros::btf_map;
pub use aya_log_common::{
    Argument, DefaultFormatter, DisplayHint, Field, Header, Level, LogValueLength,
};

use crate::maps::Ring;

#[btf_map]
pub static AYA_LOGS: Ring<{ 1 << 17 }> = Ring::new();

#[unsafe(no_mangle)]
static AYA_LOG_LEVEL: Global<u8> = Global::new(0);

#[inline(always)]
pub fn level_enabled(level: Level) -> bool {
    level as u8 <= AYA_LOG_LEVEL.load()
}
