//! The audit log, as `hcp audit --json` promises it.

use serde::Deserialize;

#[derive(Clone, Debug, Deserialize)]
pub struct Entry {
    pub seq: u64,
    pub time: String,
    pub server: String,
    pub principal: String,
    pub layer: String,
    pub action: String,
    pub resource: String,
    pub decision: String,
    pub reason: String,
    pub count: u64,
    pub program: Option<String>,
    pub pid: Option<i32>,
    pub rule: Option<String>,
    pub fix: Option<String>,
    pub tool: Option<String>,
}

impl Entry {
    /// The flag in the command that the entry offers as its fix.
    #[track_caller]
    pub fn fixing_flag(&self) -> &str {
        let fix = self.fix.as_deref().expect("the entry has no fix");
        assert!(fix.starts_with(&format!("hcp grant {} ", self.server)), "{fix}");
        &fix[fix.rfind(" --").expect("the fix has no flag") + 1..]
    }

    #[track_caller]
    pub fn parse_all(lines: &str) -> Vec<Self> {
        let parse = |line| serde_json::from_str(line).unwrap_or_else(|bad| panic!("{bad}: {line}"));
        lines.lines().map(parse).collect()
    }
}
