//! From nothing to a policy.

mod consent;
mod help;
mod learn;
mod report;
mod wrap;
