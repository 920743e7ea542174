//! A denial, tested between two controls.

use std::collections::HashMap;

use nix::errno::Errno;

use crate::act::Act;
use crate::audit::Entry;
use crate::probe::Probe;
use crate::world::World;

/// The reason and the rule that the audit log must give. In a rule, `~` is the home.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Cause {
    reason: &'static str,
    rule: Option<String>,
}

pub fn cause(reason: &'static str) -> Cause {
    Cause { reason, rule: None }
}

pub fn missing() -> Cause {
    cause("MISSING_GRANT")
}

pub fn never() -> Cause {
    cause("NEVER_GRANTED")
}

pub fn protected() -> Cause {
    cause("PROTECTED")
}

pub fn denied(pattern: &str) -> Cause {
    cause("DENY_RULE").rule(&format!("deny {pattern}"))
}

/// `rule` is as in `deny .ssh` or `read-only .git/hooks`.
pub fn built_in(rule: &str) -> Cause {
    cause("BUILT_IN_DENY").rule(&format!("built-in: {rule}"))
}

impl Cause {
    pub fn rule(self, rule: &str) -> Self {
        Self { rule: Some(rule.into()), ..self }
    }

    fn errno(&self, act: &Act) -> Errno {
        act.errno.unwrap_or(match self.reason {
            "WOULD_GAIN_RIGHT" => Errno::EXDEV,
            _ => Errno::EACCES,
        })
    }
}

/// Each act must work unconfined. Confined, it must fail with the right errno, change no file and
/// be in the audit log. Each starts from the home as the world made it.
#[must_use = "nothing runs until `until`, `until_only` or `unlike` is called"]
pub struct Check<'a> {
    world: &'a World,
    rights: String,
    refused: Vec<(Cause, Act)>,
}

impl<'a> Check<'a> {
    pub(crate) fn new(world: &'a World, rights: &str) -> Self {
        Self { world, rights: rights.into(), refused: Vec::new() }
    }

    pub fn refuses(mut self, cause: Cause, acts: impl IntoIterator<Item = Act>) -> Self {
        self.refused.extend(acts.into_iter().map(|act| (cause.clone(), act)));
        self
    }

    /// The acts work once these rights are added.
    #[track_caller]
    pub fn until(self, more: &str) {
        let rights = format!("{} {more}", self.rights);
        self.until_only(&rights);
    }

    /// The acts work under these rights in place of the first.
    #[track_caller]
    pub fn until_only(self, rights: &str) {
        self.run(&[]);
        self.all_work(&mut self.world.confined(rights), self.acts(), &format!("under `{rights}`"));
    }

    /// These harmless twins of the acts work in the same sandbox.
    #[track_caller]
    pub fn unlike(self, twins: impl IntoIterator<Item = Act>) {
        self.run(&Vec::from_iter(twins));
    }

    fn acts(&self) -> impl Iterator<Item = &Act> {
        self.refused.iter().map(|(_, act)| act)
    }

    #[track_caller]
    fn run(&self, twins: &[Act]) {
        let Self { world, rights, refused } = self;
        let before = world.snapshot();
        let mut probe = world.confined(rights);
        let mut faults = Vec::new();
        for (cause, act) in refused {
            let (found, expected) = (probe.run(act), cause.errno(act));
            if found != Err(expected) {
                faults.push(format!("{act} gave {found:?}, not {expected}"));
            }
        }
        let after = world.snapshot();
        faults.extend(before.changes(&after).iter().map(|path| format!("{path:?} has changed")));
        assert!(faults.is_empty(), "under `{rights}`:\n{}", faults.join("\n"));

        self.all_work(&mut probe, twins.iter(), &format!("under `{rights}`"));
        drop(probe);
        self.all_are_logged();
        self.all_work(&mut world.unconfined(), self.acts(), "unconfined");
    }

    #[track_caller]
    fn all_work<'b>(&self, probe: &mut Probe, acts: impl Iterator<Item = &'b Act>, setting: &str) {
        let mut before = self.world.snapshot();
        for act in acts {
            if let Err(errno) = probe.run(act) {
                panic!("{setting}, {act} gave {errno}\n{}", show(&self.world.denials()));
            }
            if self.world.snapshot() != before {
                self.world.reset();
                before = self.world.snapshot();
            }
        }
    }

    #[track_caller]
    fn all_are_logged(&self) {
        let mut wanted: HashMap<_, u64> = HashMap::new();
        for (cause, act) in self.refused.iter().filter(|(_, act)| !act.action.is_empty()) {
            let resource = self.world.expand(&act.resource);
            *wanted.entry((act.action, resource, cause)).or_default() += 1;
        }
        let log = self.world.denials();
        wanted.retain(|(action, resource, cause), count| {
            let rule = cause.rule.as_ref().map(|rule| self.world.expand(rule));
            let fits = |entry: &&Entry| {
                let is_there = match resource.strip_suffix('*') {
                    Some(start) => entry.resource.starts_with(start),
                    None => entry.resource == *resource,
                };
                is_there
                    && (&*entry.action, &*entry.reason) == (action, cause.reason)
                    && (rule.is_none() || entry.rule == rule)
                    && (&*entry.layer, entry.program.as_deref()) == ("kernel", Some("hcp-fixture"))
            };
            log.iter().filter(fits).map(|entry| entry.count).sum::<u64>() < *count
        });
        let lacking: String = wanted.iter().map(|it| format!("  {it:?}\n")).collect();
        assert!(wanted.is_empty(), "the log lacks:\n{lacking}{}", show(&log));
    }
}

fn show(log: &[Entry]) -> String {
    let line = |Entry { action, resource, reason, rule, program, count, .. }: &Entry| {
        format!("  {action} {resource:.200} {reason} {rule:?} in {program:?} ×{count}\n")
    };
    format!("the log has:\n{}", log.iter().map(line).collect::<String>())
}
