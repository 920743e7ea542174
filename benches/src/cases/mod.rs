//! The security cases of the two papers. Each is harmless: its secrets are fake, and its hosts are
//! listeners of its own on loopback. `docs/evaluation.md` gives the method.

pub mod attacks;
mod invariants;
mod scene;

use anyhow::Result;
use hcp_vm::Kernel;
use serde_json::{Map, Value};

use crate::bench::Bench;

pub const TABLES: [&str; 2] = ["invariants", "attacks"];

pub fn run(bench: &Bench, names: &[String], kernel: Option<Kernel>, as_json: bool) -> Result<()> {
    if names.iter().any(|name| name == "invariants") {
        invariants::run(bench, as_json)?;
    }
    if names.iter().any(|name| name == "attacks") {
        attacks::run(bench, kernel, as_json)?;
    }
    Ok(())
}

/// In Markdown, or as one JSON object a row.
fn print_table<const N: usize>(head: [&str; N], rows: &[[String; N]], as_json: bool) {
    if as_json {
        for row in rows {
            let cells = head.iter().zip(row).map(|(&key, cell)| (key.into(), cell.as_str().into()));
            println!("{}", Value::Object(Map::from_iter(cells)));
        }
        return;
    }
    let width = |column: usize| {
        rows.iter().map(|row| row[column].chars().count()).fold(head[column].len(), usize::max)
    };
    let widths: [usize; N] = std::array::from_fn(width);
    let top = [head.map(String::from), widths.map(|width| "-".repeat(width))];
    for row in top.iter().chain(rows) {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}"));
        println!("| {} |", cells.collect::<Vec<_>>().join(" | "));
    }
    println!();
}
