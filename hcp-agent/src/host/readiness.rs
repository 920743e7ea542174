//! Waiting for a descriptor that tokio has no type for.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

pub struct Readiness(AsyncFd<OwnedFd>);

impl Readiness {
    #[allow(unsafe_code)]
    pub fn of(source: impl AsFd) -> io::Result<Self> {
        let descriptor = source.as_fd().try_clone_to_owned()?;
        // SAFETY: the descriptor is owned, and nothing here replaces or closes it.
        Ok(Self(unsafe { AsyncFd::register_with_interest(descriptor, Interest::READABLE) }?))
    }

    /// Returns when there is something new to read. The caller must then read all of it.
    pub async fn changed(&self) -> io::Result<()> {
        self.0.readable().await?.clear_ready();
        Ok(())
    }
}
