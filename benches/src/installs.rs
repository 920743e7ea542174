//! A warm start of a package that hcp installed, beside one by its own runner.

use anyhow::Result;

use crate::bench::{Bench, medians, time};
use crate::calls::Client;
use crate::figure::Figure;

pub fn npx(bench: &Bench) -> Result<Vec<Figure>> {
    let (tree, _) = bench.deep_file()?;
    let mut commands = [bench.confine("run", &[]), bench.command("env")];
    let line = ["npx", "-y", "@modelcontextprotocol/server-filesystem"];
    commands.iter_mut().for_each(|command| _ = command.args(line).arg(&tree));
    // Each installs in the first round, which is not counted.
    let [ours, peer] = medians(11, |contender| {
        let mut client = None;
        time(|| Client::start(&mut commands[contender]).map(|it| client = Some(it)))
    })?;
    let figure = Figure::new("npx", "ms", ours / 1e3, "a warm start of npx -y, beside plain npx");
    Ok(vec![figure.beside(peer / 1e3).at_most(0.5)])
}
