//! The official clients see through hcp what they see directly, apart from what is withheld.

use hcp_vm::peers;

use super::*;

#[track_caller]
fn installed<E>(found: Result<PathBuf, E>) -> PathBuf {
    needs(!setting::in_guest(), "the speed of the host");
    needs(found.is_ok() || setting::is_root(), "a checkout that this user can read");
    found.ok().expect("it is not installed")
}

fn typescript(w: &World) -> Command {
    let mut node = w.command("node");
    w.file("../sdk.js", include_str!("../programs/client.js"));
    node.env(
        "NODE_PATH",
        installed(peers::npm("@modelcontextprotocol/client")).join("node_modules"),
    );
    node.arg("../sdk.js");
    node
}

fn python(w: &World) -> Command {
    let mut python = w.command(installed(peers::pip("mcp")).join("bin/python"));
    w.file("../sdk.py", include_str!("../programs/client.py"));
    python.arg("../sdk.py");
    python
}

/// What a client saw of `server`. In the mode `auto` it tries the stateless revision first.
fn visit(w: &World, mut client: Command, mode: &str, server: &Command, mut job: Value) -> Value {
    let words = server.get_args().map(|word| word.to_str());
    (job["mode"], job["command"], job["args"]) =
        (mode.into(), json!(server.get_program().to_str()), words.collect());
    job["answers"] = json!({
        "elicitation/create": { "action": "accept", "content": {} },
        "sampling/createMessage": { "role": "assistant", "model": "m", "content": { "type": "text", "text": "hello" } },
        "roots/list": { "roots": [{ "uri": w.expand("file://~/app") }] },
    });
    client.arg(job.to_string()).finish().exits(0).json()
}

/// server-everything has only the older era, so a client of the newer one probes and falls back.
fn sees_everything_alike(w: &World, client: fn(&World) -> Command) {
    let prefix = installed(peers::npm("@modelcontextprotocol/server-everything"));
    let program = prefix.join("node_modules/.bin/mcp-server-everything");
    let job = json!({
        "calls": [
            ["echo", { "message": "é \"\u{1f600}\"\n" }],
            ["get-sum", { "a": 1.5, "b": 2 }],
            ["get-sum", { "a": "wrong" }],
            ["get-tiny-image", {}],
            ["get-annotated-message", { "messageType": "error" }],
            ["get-structured-content", { "location": "Chicago" }],
            ["get-resource-links", { "count": 2 }],
            ["trigger-long-running-operation", { "duration": 0.1, "steps": 2 }],
            ["trigger-sampling-request", { "prompt": "hi" }],
            ["get-roots-list", {}],
        ],
        "resources": ["demo://resource/static/document/architecture.md"],
        "prompts": ["simple-prompt"],
    });
    configure(w, "read = '~/app'\npermit = 'sampling'\ntools.get-env = false");
    for mode in ["legacy", "auto"] {
        let mut direct = visit(w, client(w), mode, &w.command(&program), job.clone());
        let through =
            visit(w, client(w), mode, w.sandbox("run", "--name one").arg(&program), job.clone());
        has(&direct["results"][8], "hello");
        let tools = direct["tools"].as_array_mut().unwrap();
        tools.remove(tools.iter().position(|tool| tool["name"] == "get-env").unwrap());
        assert_eq!(through, direct, "{mode}");
    }
}

/// The test server has both eras, so here the client reads hcp's own messages in each.
fn understands_hcp(w: &World, client: fn(&World) -> Command) {
    let tools = "tools.write = { write = 'path', approve = true }\ntools.read = { read = 'path', release = 'pipe' }";
    configure(w, &format!("write = '~/app'\n{tools}"));
    for mode in ["legacy", "auto"] {
        let calls = json!([
            ["write", { "path": mode, "content": "approved" }],
            ["read", path("README.md")],
            ["read", path("~/notes.txt")],
            ["script", steps([Step::Ask("roots/list".into(), json!({})), Step::Hide(vec![reading("notes.txt")])])],
            ["script", steps([Step::Seen])],
        ]);
        let job = json!({ "calls": calls, "resources": [], "prompts": [] });
        let seen = visit(w, client(w), mode, &command(w, "", &Setup::default()), job);
        let text = |index: usize| text_of(&json!({ "result": seen["results"][index] }));
        assert_eq!(fs::read_to_string(format!("app/{mode}")).unwrap(), "approved");
        has(&seen["tools"], "hcp_pipe");
        has(text(1).unwrap(), "as the handle");
        refused(text(2), "RESOURCE_DENIED");
        has(text(3).unwrap(), "[hcp] The sandbox refused");
        assert_eq!(text(4).unwrap().contains("\"initialize\""), mode == "legacy");
    }
}

#[apply(test!)]
fn the_typescript_client_sees_the_same_from_server_everything(w: &World) {
    sees_everything_alike(w, typescript);
}

#[apply(test!)]
fn the_python_client_sees_the_same_from_server_everything(w: &World) {
    sees_everything_alike(w, python);
}

#[apply(test!)]
fn the_typescript_client_understands_approvals_handles_and_refusals(w: &World) {
    understands_hcp(w, typescript);
}

#[apply(test!)]
fn the_python_client_understands_approvals_handles_and_refusals(w: &World) {
    understands_hcp(w, python);
}
