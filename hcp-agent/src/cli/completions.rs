use std::io::{self, Write};

use anyhow::Result;
use clap::CommandFactory;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  hcp completions bash > ~/.local/share/bash-completion/completions/hcp
  hcp completions zsh > ~/.zfunc/_hcp
  hcp completions fish > ~/.config/fish/completions/hcp.fish")]
pub struct Completions {
    #[arg(ignore_case = true)]
    shell: clap_complete::Shell,
}

impl Completions {
    pub fn run(self) -> Result<u8> {
        // The generator would offer hidden commands too, and panics if it cannot write.
        let all = super::Cli::command();
        let shown = all.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
        let mut command =
            clap::Command::new("hcp").version(env!("CARGO_PKG_VERSION")).subcommands(shown);
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut command, "hcp", &mut script);
        io::stdout().write_all(&script)?;
        Ok(0)
    }
}
