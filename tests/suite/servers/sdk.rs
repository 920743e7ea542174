//! The official TypeScript SDK as the client of a real server.

use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout};

use hcp_tests::prelude::*;
use hcp_vm::peers;

pub struct Sdk {
    child: Child,
    replies: Lines<BufReader<ChildStdout>>,
    pub tools: Vec<Value>,
}

/// The prefix of an npm package, or the virtual environment of any other.
pub fn peer(package: &str) -> PathBuf {
    let installed =
        if package.starts_with('@') { peers::npm(package) } else { peers::pip(package) };
    needs(installed.is_ok() || setting::is_root(), "a checkout that this user can read");
    installed.unwrap()
}

impl Sdk {
    #[track_caller]
    pub fn start(w: &World, server: &Command) -> Self {
        let script = w.root.join("client.mjs");
        w.file(&script, include_str!("client.mjs"));
        let mut node = w.command("node");
        node.arg(script).arg(peer("@modelcontextprotocol/server-filesystem"));
        node.arg(server.get_program()).args(server.get_args());
        node.envs(server.get_envs().filter_map(|(name, value)| Some((name, value?))));
        let mut child = node.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut replies = BufReader::new(child.stdout.take().unwrap()).lines();
        let listed = replies.next().expect("the server did not start").unwrap();
        Self { child, replies, tools: serde_json::from_str(&listed).unwrap() }
    }

    #[track_caller]
    pub fn call(&mut self, tool: &str, arguments: Value) -> Result<String, String> {
        let call = json!({ "name": tool, "arguments": arguments });
        writeln!(self.child.stdin.as_ref().unwrap(), "{call}").unwrap();
        let reply = self.replies.next().expect("the client has gone").unwrap();
        text_of(&serde_json::from_str(&reply).unwrap())
    }

    /// The text of a call that must succeed, with nothing refused on the way.
    #[track_caller]
    pub fn does(&mut self, tool: &str, arguments: Value) -> String {
        let text = self.call(tool, arguments).unwrap_or_else(|error| panic!("{tool}: {error}"));
        assert!(!text.contains("[hcp]"), "{tool}: {text}");
        text
    }

    #[track_caller]
    pub fn is_refused(&mut self, tool: &str, arguments: Value, reason: &str) {
        let error = self.call(tool, arguments).unwrap_err();
        assert!(error.contains(reason), "{tool}: {error}");
    }

    /// Checks that each tool with one of these arguments has it judged, whatever tools the server has.
    #[track_caller]
    pub fn maps_each(&mut self, names: &[&str], outside: &str) {
        let mut checked = 0;
        for tool in self.tools.clone() {
            let properties = tool["inputSchema"]["properties"].as_object().into_iter().flatten();
            let named = properties.filter(|(name, _)| names.contains(&name.as_str()));
            let arguments: Value = named.map(|(name, _)| (name, outside)).collect();
            if arguments != json!({}) {
                self.is_refused(tool["name"].as_str().unwrap(), arguments, "RESOURCE_DENIED");
                checked += 1;
            }
        }
        assert!(checked > 0);
    }

    #[track_caller]
    pub fn finish(mut self) {
        assert!(self.child.wait().unwrap().success());
    }
}
