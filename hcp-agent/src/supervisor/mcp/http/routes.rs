//! Which HTTP stream each of a server's messages belongs on. Standard output does not say.

use std::collections::{BTreeMap, HashMap, VecDeque};

use hcp_common::limits::CALLS;
use hyper::StatusCode;
use serde_json::json;
use serde_json::value::RawValue;
use tokio::sync::mpsc::{self, Receiver, Sender};

use super::super::json::{self, Object};
use super::super::message::{self, Id, Kind, Message};
use super::backend::QUEUE;
use super::headers::{METHOD_NOT_FOUND, MISMATCH, Mirrors};
use super::reply::Rejection;

const PROGRESS: &str = "progressToken";
const SUBSCRIPTION: &str = "io.modelcontextprotocol/subscriptionId";
const LOG_LEVEL: &str = "io.modelcontextprotocol/logLevel";
const MISSING_CAPABILITY: i32 = -32021;
const BAD_REQUESTS: [i32; 3] = [MISMATCH, MISSING_CAPABILITY, message::UNSUPPORTED_VERSION];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Era {
    Stateful,
    /// Several clients share the server, so each request goes to it under a number of ours.
    Stateless,
}

pub struct Event {
    pub text: String,
    /// Only the answer to a request has one.
    pub status: Option<StatusCode>,
}

struct Waiting {
    stream: Sender<Event>,
    id: Id,
    method: String,
    progress: Option<Id>,
    takes_logs: bool,
}

pub struct Routes {
    era: Era,
    last_number: u64,
    waiting: BTreeMap<u64, Waiting>,
    /// By the id, and by the progress token, that the server knows a request by.
    by_id: HashMap<String, u64>,
    by_progress: HashMap<String, u64>,
    /// The stream of a GET, and what came while there was no stream to take it.
    listener: Option<Sender<Event>>,
    backlog: VecDeque<Event>,
    pub mirrors: Mirrors,
}

impl Routes {
    pub fn new(era: Era) -> Self {
        let (waiting, by_id, by_progress, backlog, mirrors) = Default::default();
        Self { era, last_number: 0, waiting, by_id, by_progress, listener: None, backlog, mirrors }
    }

    /// Records a request. Returns its number, and the text for the server.
    pub fn expect(
        &mut self,
        mut request: Message,
        (id, method): (Id, String),
        stream: Sender<Event>,
    ) -> Result<(u64, String), Rejection> {
        if self.waiting.len() >= CALLS {
            let cause = format!("a server is limited to {CALLS} requests in flight");
            return Err(Rejection::new(StatusCode::TOO_MANY_REQUESTS, cause).about(&id));
        }
        self.last_number += 1;
        let number = self.last_number;
        let meta = request.body.object("_meta").unwrap_or_default();
        let progress = meta.get(PROGRESS).and_then(Id::of);
        let takes_logs = self.era == Era::Stateful || meta.get(LOG_LEVEL).is_some();
        let waiting = Waiting { stream, id, method, progress, takes_logs };
        let (key, token) = self.keys(number, &waiting);
        if self.by_id.contains_key(&key) {
            let cause = "this id is that of a request in flight";
            return Err(Rejection::new(StatusCode::BAD_REQUEST, cause).about(&waiting.id));
        }
        let text = match self.era {
            Era::Stateful => request.text.to_owned(),
            Era::Stateless => {
                request.head.set("id", &alias(number).raw);
                if token.is_some() {
                    set_meta(&mut request.body, PROGRESS, &alias(number).raw);
                }
                request.rewritten()
            }
        };
        self.by_id.insert(key, number);
        self.by_progress.extend(token.map(|token| (token, number)));
        self.waiting.insert(number, waiting);
        Ok((number, text))
    }

    fn keys(&self, number: u64, waiting: &Waiting) -> (String, Option<String>) {
        let key = |id: &Id| match self.era {
            Era::Stateful => id.key.clone(),
            Era::Stateless => alias(number).key,
        };
        (key(&waiting.id), waiting.progress.as_ref().map(key))
    }

    fn take(&mut self, number: u64) -> Option<Waiting> {
        let waiting = self.waiting.remove(&number)?;
        let (key, token) = self.keys(number, &waiting);
        self.by_id.remove(&key);
        token.map(|token| self.by_progress.remove(&token));
        Some(waiting)
    }

    /// Only in the stateless era does hanging up cancel a request. Returns the notice for the server.
    pub fn hang_up(&mut self, number: u64) -> Option<String> {
        (self.era == Era::Stateless).then(|| self.take(number))??;
        let (method, params) =
            ("notifications/cancelled", json!({ "requestId": alias(number).raw }));
        Some(json!({ "jsonrpc": "2.0", "method": method, "params": params }).to_string())
    }

    /// Ends the stream of the request that a notice of cancellation names.
    pub fn cancel(&mut self, notice: &Message) {
        let number = lookup(&self.by_id, notice.body.get("requestId"));
        number.and_then(|number| self.take(number));
    }

    /// Takes the place of any earlier listener, whose client may be gone unnoticed.
    pub fn listen(&mut self) -> Receiver<Event> {
        let (stream, events) = mpsc::channel(QUEUE);
        self.backlog.drain(..).for_each(|event| drop(stream.try_send(event)));
        self.listener = Some(stream);
        events
    }

    pub fn has_open_stream(&self) -> bool {
        self.waiting.values().map(|it| &it.stream).chain(&self.listener).any(|it| !it.is_closed())
    }

    pub fn route(&mut self, mut message: Message, kind: Kind) -> Option<(Sender<Event>, Event)> {
        let meta = message.body.object("_meta").unwrap_or_default();
        let subscription = lookup(&self.by_id, meta.get(SUBSCRIPTION));
        let subscription = subscription.and_then(|number| self.waiting.get(&number));
        let subscriber = subscription.filter(|_| self.era == Era::Stateless).map(|waiting| {
            set_meta(&mut message.body, SUBSCRIPTION, &waiting.id.raw);
            waiting.stream.clone()
        });
        let method = match kind {
            Kind::Response(id) => return self.answer(message, &id?),
            Kind::Request(_, method) | Kind::Notification(method) => method,
        };
        let event = |text| Event { text, status: None };
        if let Some(stream) = subscriber {
            return Some((stream, event(message.rewritten())));
        }
        if method == "notifications/progress" {
            let number = lookup(&self.by_progress, message.body.get(PROGRESS))?;
            let waiting = self.waiting.get(&number)?;
            message.body.set(PROGRESS, &waiting.progress.as_ref()?.raw);
            return Some((waiting.stream.clone(), event(message.rewritten())));
        }
        let is_open = |stream: &&Sender<Event>| !stream.is_closed();
        let takers =
            self.waiting.values().rev().filter(|it| it.takes_logs && it.method != "initialize");
        let latest = takers.map(|it| &it.stream).find(is_open);
        let listener = self.listener.as_ref().filter(is_open);
        let stream = match (self.era, method.as_str()) {
            (Era::Stateless, "notifications/message") => Some(latest?),
            (Era::Stateless, "notifications/cancelled") => {
                self.cancel(&message);
                return None;
            }
            (Era::Stateless, _) => return None,
            _ if method.ends_with("/list_changed") || method.ends_with("/updated") => {
                listener.or(latest)
            }
            _ => latest.or(listener),
        };
        let event = event(message.text.into());
        if let Some(stream) = stream {
            return Some((stream.clone(), event));
        }
        if self.backlog.len() == QUEUE {
            self.backlog.pop_front();
        }
        self.backlog.push_back(event);
        None
    }

    fn answer(&mut self, mut message: Message, id: &Id) -> Option<(Sender<Event>, Event)> {
        let Waiting { stream, id, method, .. } = self.take(*self.by_id.get(&id.key)?)?;
        if self.era == Era::Stateful {
            return Some((
                stream,
                Event { text: message.text.into(), status: Some(StatusCode::OK) },
            ));
        }
        if method == "tools/list" {
            self.mirrors.learn(&message.body);
        }
        let status = match message.head.object("error").ok().and_then(|it| it.read("code")) {
            Some(code) if BAD_REQUESTS.contains(&code) => StatusCode::BAD_REQUEST,
            // By this a client knows a server of the older era, and falls back to `initialize`.
            Some(_) if method == "server/discover" => StatusCode::BAD_REQUEST,
            Some(METHOD_NOT_FOUND) => StatusCode::NOT_FOUND,
            _ => StatusCode::OK,
        };
        message.head.set("id", &id.raw);
        Some((stream, Event { text: message.rewritten(), status: Some(status) }))
    }

    /// The answers that are owed once the server has gone.
    pub fn abandon(&mut self) -> Vec<(Sender<Event>, Event)> {
        let owed = std::mem::replace(self, Self::new(self.era)).waiting.into_values().map(|it| {
            let cause = "the server has ended: the output of `hcp serve` says why";
            let data = json!({ "reason": "SERVER_EXITED" });
            let text = message::error(Some(&it.id), message::REFUSED, cause, data);
            (it.stream, Event { text, status: Some(StatusCode::BAD_GATEWAY) })
        });
        owed.collect()
    }
}

/// A string, because some servers make one of an id to name a subscription by it.
fn alias(number: u64) -> Id {
    Id::of(&json::raw(&number.to_string())).expect("a short string is an id")
}

fn lookup(numbers: &HashMap<String, u64>, id: Option<&RawValue>) -> Option<u64> {
    numbers.get(&Id::of(id?)?.key).copied()
}

fn set_meta(body: &mut Object, key: &str, value: &RawValue) {
    let mut meta = body.object("_meta").unwrap_or_default();
    meta.set(key, &value);
    let meta = json::raw(&meta);
    body.set("_meta", &meta);
}
