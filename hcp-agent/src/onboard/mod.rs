//! From nothing to a policy: client configs, consent, learning from use, and the report.

pub mod manifest;
