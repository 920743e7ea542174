use anyhow::Result;

use super::grant::{change, list};
use super::options::{Rights, Whose};
use crate::supervisor::resolve;
use crate::wire::Change;

/// With no right named, it revokes them all. It also overrides flags and config, until `hcp grant --restore`.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  hcp revoke files --write ~/src/app/src
  hcp revoke files")]
pub struct Revoke {
    #[command(flatten)]
    whose: Whose,
    /// Revoke a handle that this server made, or `all` of them
    #[arg(long, value_name = "ID")]
    handle: Option<String>,
    #[command(flatten)]
    rights: Rights,
}

impl Revoke {
    pub async fn run(self) -> Result<u8> {
        let rights = resolve::rights_to_match(&self.rights.request()?)?;
        if let Some(handle) = &self.handle {
            change(
                &self.whose,
                Change::RevokeHandle(handle.clone()),
                &format!("revoked handle {handle}"),
            )
            .await?;
        }
        match rights.is_empty() {
            true if self.handle.is_some() => Ok(0),
            true => change(&self.whose, Change::RevokeAll, "revoked every right").await,
            false => {
                change(
                    &self.whose,
                    Change::Revoke(rights.clone()),
                    &format!("revoked {}", list(&rights)),
                )
                .await
            }
        }
    }
}
