//! One measured row.

use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
pub struct Figure {
    pub name: String,
    pub ours: f64,
    pub peer: Option<f64>,
    pub ratio: Option<f64>,
    /// The most that the ratio may be, or with no peer, that our own figure may be.
    pub target: Option<f64>,
    pub unit: String,
    /// The kernel or the case, and the peer.
    pub detail: String,
}

impl Figure {
    pub fn new(name: &str, unit: &str, ours: f64, detail: &str) -> Self {
        let (name, unit, detail) = (name.into(), unit.into(), detail.into());
        Self { name, ours, peer: None, ratio: None, target: None, unit, detail }
    }

    pub fn beside(self, peer: f64) -> Self {
        Self { peer: Some(peer), ratio: Some(self.ours / peer), ..self }
    }

    pub fn at_most(self, target: f64) -> Self {
        Self { target: Some(target), ..self }
    }

    pub fn print(&self, as_json: bool) {
        if as_json {
            return println!("{}", serde_json::json!(self));
        }
        let Self { name, ours, peer, ratio, target, unit, detail } = self;
        let amount = |value: f64| format!("{value:.*}", if value.abs() < 100.0 { 1 } else { 0 });
        let verdict = target.map(|target| match ratio.unwrap_or(*ours) <= target {
            true => format!("at most {target}: met"),
            false => format!("at most {target}: MISSED"),
        });
        let (ours, peer) = (amount(*ours), peer.map(amount).unwrap_or_default());
        let ratio = ratio.map(|ratio| format!("{ratio:.2} ×")).unwrap_or_default();
        println!(
            "{name:10}{ours:>10}{peer:>10} {unit:13}{ratio:>7}  {:22}{detail}",
            verdict.unwrap_or_default()
        );
    }
}
