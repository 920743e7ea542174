//! An MCP client over a command's standard input and output.

use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Command, ExitStatus, Stdio};

use serde_json::{Value, json};

pub struct Client {
    pub child: Child,
    lines: Lines<BufReader<ChildStdout>>,
    last_id: u64,
}

impl Client {
    /// Returns once the handshake is over.
    #[track_caller]
    pub fn start(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let mut client = Self { child, lines, last_id: 0 };
        let own = json!({ "name": "hcp-tests", "version": "1" });
        let hello =
            json!({ "protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": own });
        let reply = client.request("initialize", hello);
        assert!(reply["result"]["serverInfo"].is_object(), "{reply}");
        client.send(&json!({ "jsonrpc": "2.0", "method": "notifications/initialized" }));
        client
    }

    #[track_caller]
    pub fn send(&mut self, message: &Value) {
        let input = self.child.stdin.as_mut().unwrap();
        input.write_all(format!("{message}\n").as_bytes()).expect("the server has gone");
    }

    /// The next message. Any other output fails the test.
    #[track_caller]
    pub fn receive(&mut self) -> Value {
        let line = self.lines.next().expect("the server has gone").unwrap();
        let message: Value = serde_json::from_str(&line).unwrap_or_default();
        assert_eq!(message["jsonrpc"], "2.0", "this is not MCP: {line}");
        message
    }

    /// The whole reply.
    #[track_caller]
    pub fn request(&mut self, method: &str, params: Value) -> Value {
        self.last_id += 1;
        let id = self.last_id;
        self.send(&json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params }));
        loop {
            let message = self.receive();
            if message["id"] == id && message["method"].is_null() {
                return message;
            }
        }
    }

    /// The text of the result, which is an `Err` if the tool or the protocol reports a failure.
    #[track_caller]
    pub fn call(&mut self, tool: &str, arguments: Value) -> Result<String, String> {
        let reply = self.request("tools/call", json!({ "name": tool, "arguments": arguments }));
        let Some(result) = reply.get("result") else { return Err(reply["error"].to_string()) };
        let blocks = result["content"].as_array().into_iter().flatten();
        let text = blocks.filter_map(|block| block["text"].as_str()).collect::<Vec<_>>().join("\n");
        if result["isError"] == true { Err(text) } else { Ok(text) }
    }

    /// Closes the server's input, and waits for it.
    pub fn finish(mut self) -> ExitStatus {
        self.child.wait().unwrap()
    }
}
