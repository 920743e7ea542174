//! What the test server, `hcp-fixture serve [SETUP]`, can be told to do.
//!
//! It speaks every revision, and has these tools besides those of its [`Setup`]:
//!
//! | tool | does |
//! |---|---|
//! | `read {path}`, `write {path, content}`, `list {path}` | that, to a file or a directory |
//! | `fetch {url, body?}` | a GET, or a POST of `body`, over plain HTTP; it follows redirects |
//! | `echo {…}` | returns its arguments, as JSON |
//! | `script {}` | nothing of its own |
//! | `daemonize {}`, `crash {}` | leaves a process behind; exits with status 3 |
//!
//! Any call may add `steps`, a list of [`Step`]s that follow the tool's own, and `as_task: true`.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// Has the server run `params.steps` outside any call. It reports with [`RAN`].
pub const RUN: &str = "notifications/fixture/run";
pub const RAN: &str = "notifications/fixture/ran";
/// The server says this when a call reaches a [`Step::Hold`].
pub const HELD: &str = "notifications/fixture/held";

/// What the steps say is joined by line feeds. The first to fail ends them, and its error is said.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Step {
    Say(String),
    /// Says a text this many times.
    Repeat(String, usize),
    Read(String),
    List(String),
    /// A path, and its content.
    Write(String, String),
    Fetch(String),
    /// A URL, and the body.
    Post(String, String),
    /// Posts to a URL what these steps say.
    Leak(String, Vec<Step>),
    Variable(String),
    /// Runs a command with `/bin/sh`, and says its output.
    Shell(String),
    /// Waits until a `Release` of the same name.
    Hold(String),
    Release(String),
    InThread(Vec<Step>),
    InChild(Vec<Step>),
    /// Says nothing of these steps, not even their failure.
    Hide(Vec<Step>),
    /// Writes a line to standard output, in which `$id` is the call's id.
    Emit(String),
    /// The call is never answered.
    Ignore,
    /// The call's whole result.
    Return(Value),
    /// The call gets a protocol error with this message.
    Fail(String),
    /// Reports progress, if the call has a token.
    Progress,
    /// Asks the client, in the way of the call's revision, and says the answer.
    Ask(String, Value),
    /// Adds or replaces a tool, and tells the client.
    Define(Tool),
    /// Says each line that the server has received, the very long ones apart.
    Seen,
    Exit(i32),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tool {
    /// As `tools/list` gives it.
    pub definition: Value,
    /// In their texts, `$NAME` is the call's argument of that name.
    pub steps: Vec<Step>,
}

impl Tool {
    pub fn new(name: &str, description: &str, steps: impl IntoIterator<Item = Step>) -> Self {
        let schema = json!({ "type": "object" });
        let definition = json!({ "name": name, "description": description, "inputSchema": schema });
        Self { definition, steps: steps.into_iter().collect() }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Setup {
    /// They add to the usual ones, or replace them.
    pub tools: Vec<Tool>,
    /// Run before anything is read. If one fails, the server exits with status 1.
    pub start: Vec<Step>,
    /// How many tools a page lists.
    pub page: Option<usize>,
    /// The revision that it agrees to, whatever the client asks for.
    pub revision: Option<String>,
}

impl Setup {
    pub fn with(tools: impl IntoIterator<Item = Tool>) -> Self {
        Self { tools: tools.into_iter().collect(), ..Self::default() }
    }

    /// What follows `hcp-fixture` on a command line.
    pub fn arguments(&self) -> [String; 2] {
        ["serve".into(), json!(self).to_string()]
    }
}
