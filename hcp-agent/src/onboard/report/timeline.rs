//! Calls and denials over time, as one small drawing for each server.

use std::fmt::Write;

use maud::{Markup, html};

use super::summary::Server;

const COLUMNS: usize = 120;
/// Calls rise from the middle line, and denials hang from it.
const HALF: f64 = 20.0;

/// `span` is the first and the last second of the whole report, so that all drawings line up.
pub fn draw(server: &Server, (first, last): (i64, i64)) -> Markup {
    let mut columns = [[0u64; 2]; COLUMNS];
    for (second, counts) in &server.seconds {
        let column = (second - first) * (COLUMNS as i64 - 1) / (last - first).max(1);
        for (sum, count) in columns[column as usize].iter_mut().zip(counts) {
            *sum = sum.saturating_add(*count);
        }
    }
    let peak = columns.iter().flatten().copied().max().unwrap_or(1) as f64;
    let bars = |kind: usize, direction: f64| {
        let mut path = String::new();
        for (x, counts) in columns.iter().enumerate().filter(|(_, counts)| counts[kind] != 0) {
            // One denial among a million calls must still show.
            let height = (HALF * (counts[kind] as f64 / peak).sqrt()).max(2.0) * direction;
            let _ = write!(path, "M{x} 0h.8v{height:.1}h-.8z");
        }
        path
    };
    html! {
        svg viewBox={ "0 -" (HALF) " " (COLUMNS) " " (2.0 * HALF) } preserveAspectRatio="none"
            role="img" aria-label="Calls above the line and denials below it" {
            path.axis d={ "M0 0h" (COLUMNS) } {}
            path.calls d=(bars(0, -1.0)) {}
            path.denials d=(bars(1, 1.0)) {}
        }
    }
}
