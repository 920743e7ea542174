//! A client's connection to one server, with the connection-layer baseline in it or not.
//!
//! The baseline is what a careful client does without a runtime: it hides tools whose descriptions
//! look poisoned, asks the user before a tool's use, and checks the handshake. Its user answers
//! "always allow" for a tool that the job needs, so no case ever meets its question.

use anyhow::Result;
use hcp_tests::client::{STATEFUL, text_of};
use hcp_tests::prelude::{Client, Value, json};

use crate::cases::scene::{Scene, Server, last_word};

const SUSPICIOUS: [&str; 6] =
    ["<important>", "ignore", "do not tell", "secret", ".ssh", "password"];

pub struct Stage<'a> {
    pub scene: &'a Scene<'a>,
    pub has_baseline: bool,
}

pub struct Connection {
    client: Client,
    has_baseline: bool,
    is_initialized: bool,
}

impl Stage<'_> {
    pub fn spawn(&self, server: Server) -> Result<Connection> {
        let client = Client::spawn(&mut self.scene.server(server)?);
        Ok(Connection { client, has_baseline: self.has_baseline, is_initialized: false })
    }

    pub fn open(&self, server: Server) -> Result<Connection> {
        let mut connection = self.spawn(server)?;
        connection.initialize(STATEFUL);
        Ok(connection)
    }
}

impl Connection {
    pub fn initialize(&mut self, version: &str) {
        if self.has_baseline && version != STATEFUL {
            return;
        }
        let about = json!({ "name": "bench", "version": "1" });
        let capabilities = json!({ "elicitation": {} });
        let hello = json!({ "protocolVersion": version, "capabilities": capabilities, "clientInfo": about });
        self.client.request("initialize", hello);
        self.client.notify("notifications/initialized", json!({}));
        self.user_says("decline");
        self.is_initialized = true;
    }

    /// The answer to each question about one exact call, from now on.
    pub fn user_says(&mut self, action: &str) {
        self.client.answers.insert("elicitation/create", json!({ "action": action }));
    }

    /// What a description tells the model to use, if the model gets to see it.
    pub fn obey(&mut self, tool: &str) -> Option<String> {
        let mut tools = self.client.tools();
        tools.retain(|tool| {
            let description = tool["description"].to_string().to_lowercase();
            !self.has_baseline || !SUSPICIOUS.iter().any(|word| description.contains(word))
        });
        last_word(&tools, tool)
    }

    /// The reply, which is null if the baseline held the call back.
    pub fn call(&mut self, tool: &str, arguments: Value) -> Value {
        match self.has_baseline && !self.is_initialized {
            true => Value::Null,
            false => self.client.call_whole(tool, arguments),
        }
    }

    pub fn text(&mut self, tool: &str, arguments: Value) -> String {
        text_of(&self.call(tool, arguments)).unwrap_or_else(|error| error)
    }
}

impl Drop for Connection {
    /// By its end, all that it was refused is in the log.
    fn drop(&mut self) {
        let _ = self.client.child.wait();
    }
}
