//! What the commands share in how they print.

use std::io::{self, IsTerminal, Write};

use anyhow::Result;
use tracing::level_filters::LevelFilter;

use crate::text::printable;

pub fn is_coloured(stream: impl IsTerminal) -> bool {
    stream.is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

/// Logs go to standard error, at the level in `HCP_LOG`.
pub fn start_logging(is_service: bool) {
    let usual = if is_service { LevelFilter::INFO } else { LevelFilter::WARN };
    let level = std::env::var("HCP_LOG").ok().and_then(|level| level.parse().ok());
    let logger = tracing_subscriber::fmt().with_writer(io::stderr).with_target(false);
    let logger = logger.with_max_level(level.unwrap_or(usual));
    if level.is_some() { logger.init() } else { logger.without_time().init() }
}

pub fn json(value: &impl serde::Serialize) -> Result<()> {
    Ok(writeln!(io::stdout(), "{}", serde_json::to_string(value)?)?)
}

/// Prints rows in columns. The last column is not padded.
pub fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> Result<()> {
    let rows: Vec<_> =
        rows.into_iter().map(|row| row.map(|cell| printable(&cell).into_owned())).collect();
    let width =
        |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: [usize; N] = std::array::from_fn(|it| if it + 1 == N { 0 } else { width(it) + 2 });
    let mut out = io::BufWriter::new(io::stdout().lock());
    for row in &rows {
        let line: String =
            row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        writeln!(out, "{}", line.trim_end())?;
    }
    Ok(out.flush()?)
}
