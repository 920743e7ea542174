//! Chooses between hardware virtualisation and emulation.

use std::fs::{self, File};
use std::time::Duration;

use anyhow::Result;

use crate::{Kernel, Vm, dirs};

/// KVM that cannot boot in this time is no better than emulation.
const PROBE_TIMEOUT: Duration = Duration::from_secs(8);

#[derive(Clone, Copy)]
pub enum Accelerator {
    Kvm,
    Tcg,
    /// Emulation on one CPU, with a clock that advances one nanosecond per instruction.
    CountingTcg,
}

impl Accelerator {
    /// Some nested hypervisors offer `/dev/kvm` but cannot run a stock kernel, so only a boot
    /// proves it. The answer is kept for as long as the host runs the same kernel.
    pub fn fastest(kernel: Kernel) -> Result<Self> {
        if File::options().read(true).write(true).open("/dev/kvm").is_err() {
            return Ok(Self::Tcg);
        }
        let host = fs::read_to_string("/proc/sys/kernel/osrelease")?;
        let dir = dirs::cache()?.join(format!("kvm-probe-{}", host.trim()));
        let works = dir.join("works");
        dirs::fill_once(&dir, |_| {
            let probe = Vm::new(kernel).agent(false).timeout(PROBE_TIMEOUT);
            if probe.boot(Self::Kvm, &["true".into()], &mut Vec::new(), &mut Vec::new()).is_ok() {
                fs::write(&works, "")?;
            }
            Ok(())
        })?;
        Ok(if works.exists() { Self::Kvm } else { Self::Tcg })
    }

    pub fn qemu_arguments(self) -> Vec<&'static str> {
        // The oldest model that runs x86-64-v2 programs: AVX and five-level paging are slow to
        // emulate. RDRAND spares the guest a wait for entropy.
        const CPU: &str = "Nehalem,+rdrand";
        match self {
            Self::Kvm => vec!["-accel", "kvm", "-cpu", "host", "-smp", "2"],
            Self::Tcg => vec!["-accel", "tcg,thread=multi", "-cpu", CPU, "-smp", "2"],
            Self::CountingTcg => vec!["-accel", "tcg", "-cpu", CPU, "-icount", "shift=0,sleep=off"],
        }
    }
}
