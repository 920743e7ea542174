//! From nothing to a policy: client configs, consent, learning from use, and the report.

mod caution;
pub mod consent;
pub mod learn;
pub mod manifest;
pub mod report;
mod terminal;
mod user_file;
pub mod wrap;

use std::path::Path;

use crate::policy::right::Right;

/// A right's value as a user would write it, with `~` for the home.
fn spell(right: &Right, home: &Path) -> String {
    let value = right.value();
    match Path::new(&value).strip_prefix(home) {
        Ok(below) if home.parent().is_some() => format!("~/{}", below.display()),
        _ => value,
    }
}
