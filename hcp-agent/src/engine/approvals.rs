//! Approvals: each is for one principal, server, tool and set of arguments, and is used once.

use std::collections::VecDeque;

use hcp_common::BootTime;

use super::About;
use super::question::{Question, Use};

const LIFETIME: BootTime = 15 * 60 * 1_000_000_000;
/// Past this many, the oldest is forgotten, and its call must ask again.
const KEPT: usize = 1024;

/// All that an approval is bound to. The resources are among it because the same arguments can lead
/// to another file once a symlink has changed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    pub principal: String,
    pub server: String,
    key: String,
    method: String,
    pub name: String,
    digest: String,
    uses: Vec<Use>,
}

impl Request {
    pub fn of(about: &About, question: &Question) -> Self {
        let (About { principal, server, key, .. }, Question { method, name, digest, uses, .. }) =
            (about.clone(), question.clone());
        Self { principal, server, key, method, name, digest, uses }
    }
}

#[derive(Clone, Debug)]
pub struct Pending {
    pub id: String,
    pub request: Request,
    pub prompt: String,
    /// The flows that the prompt told of.
    pub sends: Vec<(String, String)>,
    pub(super) until: BootTime,
    pub(super) state: State,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Waiting,
    Given,
    Used,
    /// The server has asked for input, and the client will send the same call again with it.
    Suspended,
}

impl Pending {
    pub fn new(request: Request, now: BootTime) -> Self {
        let (id, prompt, sends) = Default::default();
        Self { id, request, prompt, sends, until: now + LIFETIME, state: State::Waiting }
    }
}

#[derive(Default)]
pub struct Approvals(VecDeque<Pending>);

impl Approvals {
    /// Returns the id under which the user can give it. Asking again gives the same one.
    pub fn ask(&mut self, pending: Pending, fresh_id: impl FnOnce() -> String) -> String {
        let is_same = |it: &&mut Pending| {
            it.state == State::Waiting && it.request == pending.request && it.sends == pending.sends
        };
        if let Some(same) = self.0.iter_mut().find(is_same) {
            same.until = pending.until;
            return same.id.clone();
        }
        if self.0.len() == KEPT {
            self.0.pop_front();
        }
        self.0.push_back_mut(Pending { id: fresh_id(), ..pending }).id.clone()
    }

    pub fn waiting(&self, now: BootTime) -> impl Iterator<Item = &Pending> {
        self.0.iter().filter(move |it| it.state == State::Waiting && it.until > now)
    }

    /// Records the user's answer.
    pub fn answer(&mut self, id: &str, is_given: bool, now: BootTime) -> Option<Pending> {
        let at = self
            .0
            .iter()
            .position(|it| it.id == id && it.state == State::Waiting && it.until > now)?;
        let pending = self.0.remove(at)?;
        self.0.extend(is_given.then(|| Pending {
            state: State::Given,
            until: now + LIFETIME,
            ..pending.clone()
        }));
        Some(pending)
    }

    /// Uses up the approval of a request, if there is one that told the user of all these flows.
    pub fn take(
        &mut self,
        request: &Request,
        sends: &[(String, String)],
        continues: bool,
        now: BootTime,
    ) -> bool {
        let is_usable = |it: &&mut Pending| {
            (it.state == State::Given || it.state == State::Suspended && continues)
                && it.until > now
                && it.request == *request
                && sends.iter().all(|send| it.sends.contains(send))
        };
        self.0.iter_mut().find(is_usable).map(|it| it.state = State::Used).is_some()
    }

    /// Notes that an approved call has come back, and whether it has only paused for input.
    pub fn settle(&mut self, about: &About, digest: &str, is_paused: bool) {
        let is_it = |it: &Pending| {
            let Request { principal, key, digest: approved, .. } = &it.request;
            it.state == State::Used
                && (principal, key, approved.as_str()) == (&about.principal, &about.key, digest)
        };
        match self.0.iter().position(is_it) {
            Some(at) if is_paused => self.0[at].state = State::Suspended,
            Some(at) => drop(self.0.remove(at)),
            None => {}
        }
    }

    pub fn forget_old(&mut self, now: BootTime) {
        self.0.retain(|it| it.until > now);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
