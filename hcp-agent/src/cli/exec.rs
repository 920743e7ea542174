use std::ffi::OsString;

use anyhow::Result;

use super::options::Sandbox;
use crate::supervisor::{Mode, Session};

#[derive(clap::Args)]
pub struct Exec {
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
    #[command(flatten)]
    sandbox: Sandbox,
}

impl Exec {
    pub async fn run(self) -> Result<u8> {
        let session = Session::start(&self.sandbox.request(self.command)?, Mode::Program).await?;
        let status = session.wait().await;
        session.finish().await;
        status
    }
}
