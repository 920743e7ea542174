//! The time.

use std::sync::LazyLock;

use hcp_common::BootTime;
use nix::time::{ClockId, clock_gettime};

use crate::policy::amendment::Moment;

static BOOT: LazyLock<u64> = LazyLock::new(|| {
    let id = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    u64::from_str_radix(id.replace('-', "").get(..16).unwrap_or_default(), 16).unwrap_or(0)
});

/// If the clock cannot be read, all that can expire has.
pub fn since_boot() -> BootTime {
    let now = clock_gettime(ClockId::CLOCK_BOOTTIME).map(std::time::Duration::from);
    now.map_or(BootTime::MAX / 2, |it| it.as_nanos() as BootTime)
}

pub fn now() -> Moment {
    Moment { wall: jiff::Timestamp::now(), boot: *BOOT, since_boot: since_boot() }
}

/// Returns shortly before a grant expires. tokio's clock stops in a suspend, so it looks often.
pub async fn approach(deadline: BootTime) {
    let early = deadline.saturating_sub(crate::policy::amendment::EXPIRY_LEAD);
    while let Some(left @ 1..) = early.checked_sub(since_boot()) {
        tokio::time::sleep(std::time::Duration::from_nanos(left.min(1_000_000_000))).await;
    }
}
