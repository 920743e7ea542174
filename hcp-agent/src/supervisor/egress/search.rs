//! Which host a program asked for, given that its resolver tries search domains on the end of it.

use std::collections::VecDeque;
use std::fs;
use std::sync::Mutex;

use super::lock;
use crate::policy::hosts::canonical_name;

const REMEMBERED: usize = 64;

pub struct Search {
    /// The longest first.
    domains: Vec<String>,
    /// A name with fewer dots is tried in the domains before it is tried alone.
    dots: usize,
    refused: Mutex<VecDeque<String>>,
}

impl Search {
    pub fn of_this_host() -> Self {
        let read = |path| fs::read_to_string(path).unwrap_or_default();
        Self::new(&read("/etc/resolv.conf"), &read("/proc/sys/kernel/hostname"))
    }

    fn new(config: &str, host: &str) -> Self {
        let values = |key: &'static str| {
            let lines = config.lines().filter_map(move |line| line.strip_prefix(key));
            lines.flat_map(str::split_whitespace)
        };
        let of_host = host.trim().split_once('.').map(|(_, domain)| domain);
        let domains = values("search").chain(values("domain")).chain(of_host);
        let mut domains: Vec<_> = domains.filter_map(canonical_name).collect();
        domains.sort_by_key(|domain| std::cmp::Reverse(domain.len()));
        let mut dots = values("options").filter_map(|it| it.strip_prefix("ndots:")?.parse().ok());
        Self { domains, dots: dots.next_back().unwrap_or(1), refused: Mutex::default() }
    }

    /// What comes before a search domain in a name.
    pub fn stem<'a>(&self, name: &'a str) -> Option<&'a str> {
        self.domains.iter().find_map(|domain| name.strip_suffix(domain)?.strip_suffix('.'))
    }

    /// Whether a resolver could have made `full` of the bare name `short`.
    pub fn completes(&self, short: &str, full: &str) -> bool {
        let (first, rest) = full.split_once('.').unwrap_or_default();
        first == short && self.domains.iter().any(|domain| domain == rest)
    }

    /// The name to report for a refused query, unless the query is only a resolver's extra try.
    pub fn asked_for<'a>(
        &self,
        name: &'a str,
        is_allowed: impl Fn(&str) -> bool,
    ) -> Option<&'a str> {
        let mut refused = lock(&self.refused);
        let asked = match self.stem(name) {
            Some(stem) if is_allowed(stem) => return None,
            Some(stem) if (1..self.dots).contains(&stem.matches('.').count()) => stem,
            Some(stem) if stem.contains('.') && refused.iter().any(|it| it == stem) => return None,
            _ => name,
        };
        refused.truncate(REMEMBERED);
        refused.push_front(asked.to_owned());
        Some(asked)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_extra_tries_of_a_resolver_are_not_reported() {
        let search = Search::new("search corp.test\n", "box");
        let asked = |name| search.asked_for(name, |stem| stem == "db");
        assert_eq!(asked("a.b.corp.test"), Some("a.b.corp.test"));
        assert_eq!(asked("a.b.corp.test.corp.test"), None);
        assert_eq!(asked("wiki.corp.test"), Some("wiki.corp.test"));
        assert_eq!(asked("db.corp.test"), None);

        let search = Search::new("search svc.local local\r\noptions ndots:5\r\n", "box");
        assert_eq!(search.asked_for("api.test.svc.local", |_| false), Some("api.test"));
    }
}
