use std::ffi::OsString;

use anyhow::Result;

use super::options::Sandbox;
use super::run::Run;
use crate::supervisor::mcp::http::{self, Gate, Principal};

const EXAMPLES: &str = "\
Examples:
  hcp serve --http 8080 --name files --read ~/src/app -- mcp-server-filesystem ~/src/app
  hcp serve --http 8080 --name time --principals alice,bob -- mcp-server-time";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Serve {
    /// Listen here, on loopback unless ADDR says otherwise
    #[arg(long, value_name = "[ADDR:]PORT")]
    http: String,
    /// Serve each of these, with its own token and its own sandboxes
    #[arg(long, value_name = "NAME,…", value_delimiter = ',', conflicts_with = "principal")]
    principals: Vec<String>,
    /// Answer to this name too, as behind a reverse proxy
    #[arg(long, value_name = "NAME")]
    allow_host: Vec<String>,
    /// Let pages of this origin make requests
    #[arg(long, value_name = "ORIGIN")]
    allow_origin: Vec<String>,
    /// Be the child that runs this principal's server
    #[arg(long, hide = true)]
    child_for: Option<String>,
    /// The server and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
    #[command(flatten)]
    sandbox: Sandbox,
}

impl Serve {
    pub async fn run(self) -> Result<u8> {
        let Self { command, mut sandbox, mut principals, .. } = self;
        if self.child_for.is_some() {
            sandbox.principal = self.child_for;
            return Run { command, sandbox }.run().await;
        }
        let (address, request) = (http::address(&self.http)?, sandbox.request(command)?);
        if principals.is_empty() {
            principals.push(request.principal.clone());
        }
        let child = |name: &str| {
            let own = ["serve", "--child-for", name].map(OsString::from);
            own.into_iter().chain(std::env::args_os().skip(2)).collect()
        };
        let principals = principals.iter().map(|name| Principal::new(name, &request, child));
        let principals = principals.collect::<Result<_>>()?;
        let gate = Gate::new(address, &self.allow_host, &self.allow_origin, principals)?;
        match http::serve(address, gate).await? {}
    }
}
