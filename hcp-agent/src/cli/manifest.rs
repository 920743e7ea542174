use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Result;

use crate::onboard::manifest::model::{self, Endpoint};
use crate::onboard::manifest::{Tree, check, scan};
use crate::problem::Place;
use crate::supervisor::request::read_required;
use crate::wire::reader::Reader;
use crate::{policy, text};

const EXAMPLES: &str = "\
Examples:
  hcp manifest generate ./server > manifest.json
  hcp manifest generate ./server --model NAME --endpoint http://localhost:8080/v1
  hcp manifest check manifest.json ./server --name files";

#[derive(clap::Subcommand)]
#[command(after_help = EXAMPLES)]
pub enum Manifest {
    /// Print a manifest for a server's source, which is read and never run
    Generate(Generate),
    /// Fail if a server's source or its recorded behaviour exceeds a manifest
    Check(Check),
}

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Generate {
    /// The server's source
    #[arg(value_name = "DIR")]
    directory: PathBuf,
    /// Have this model write it, which sends the source to the endpoint; any key is in OPENAI_API_KEY
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    /// The base URL of an OpenAI-compatible API [default: OPENAI_BASE_URL]
    #[arg(long, value_name = "URL", requires = "model")]
    endpoint: Option<String>,
    /// Print it on one line
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Check {
    /// The manifest
    file: PathBuf,
    /// The server's source
    #[arg(value_name = "DIR", required_unless_present = "name")]
    directory: Option<PathBuf>,
    /// Check what the audit log holds about this server
    #[arg(long)]
    name: Option<String>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

impl Manifest {
    pub async fn run(self) -> Result<u8> {
        match self {
            Self::Generate(command) => command.run().map(|()| 0),
            Self::Check(command) => command.run().await,
        }
    }
}

impl Generate {
    fn run(self) -> Result<()> {
        let tree = Tree::open(&self.directory)?;
        let draft = match self.model {
            Some(name) => model::generate(&tree, &Endpoint::new(name, self.endpoint)?)?,
            None => scan(&tree)?,
        };
        match self.json {
            true => super::output::json(&draft.to_json()),
            false => Ok(writeln!(io::stdout(), "{:#}", draft.to_json())?),
        }
    }
}

impl Check {
    async fn run(self) -> Result<u8> {
        let source = read_required(&self.file, &Place::argument(&text::from_path(&self.file)))?;
        let manifest = policy::manifest::Manifest::parse(&source)?;
        let mut excess = Vec::new();
        if let Some(directory) = &self.directory {
            excess.extend(check::in_code(&manifest, scan(&Tree::open(directory)?)?));
        }
        if let Some(name) = &self.name {
            excess.extend(
                check::in_log(&manifest, Reader::new(super::connect().await?), name).await?,
            );
        }
        let is_covered = excess.is_empty();
        if self.json {
            super::output::json(&serde_json::json!({ "covered": is_covered, "excess": excess }))?;
        } else if is_covered {
            writeln!(io::stdout(), "the manifest covers all that was found")?;
        } else {
            writeln!(io::stdout(), "the manifest does not declare:")?;
            super::output::table(
                excess.into_iter().map(|it| [it.permission.name().into(), it.place, it.evidence]),
            )?;
        }
        Ok((!is_covered).into())
    }
}
