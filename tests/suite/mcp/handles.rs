//! Handles in place of data, and the pipe.

use super::*;

const SECRET: &str = "Zoë, zoe@example.test";

/// `one` reads, and `two` takes what it is given.
fn configure_pair(w: &World, release: &str, two: &str) {
    w.file("app/people.csv", SECRET).dir("out");
    let one = format!("read = '~/app'\ntools.read = {{ read = 'path', {release} }}");
    configure(w, &format!("{one}\n[servers.two]\nwrite = '~/out'\n{two}"));
}

#[track_caller]
pub fn handle_for(client: &mut Client, file: &str) -> String {
    let reply = client.call_whole("read", path(file));
    let handle = reply["result"]["structuredContent"]["handle"].as_str();
    handle.unwrap_or_else(|| panic!("no handle in {reply}")).into()
}

fn peek(client: &mut Client, handle: &str) -> Result<String, String> {
    client.call("hcp_peek", json!({ "handle": handle }))
}

pub fn pipe(handle: &str, tool: &str, argument: &str, arguments: Value) -> Value {
    json!({ "handle": handle, "tool": tool, "argument": argument, "arguments": arguments })
}

fn save(client: &mut Client, handle: &str, to: &str) -> Result<String, String> {
    client.call("hcp_pipe", pipe(handle, "write", "content", path(to)))
}

#[apply(test!)]
fn data_moves_between_servers_and_the_client_never_sees_it(w: &World) {
    configure_pair(w, "release = 'pipe'", MAPPED);
    for revision in ERAS {
        let (mut source, mut target) = (open(w, "", revision), open(w, "--name two", revision));
        assert!(target.tool_names().ends_with(&["hcp_peek".into(), "hcp_pipe".into()]));
        lacks(source.call_whole("read", path("people.csv")), "zoe");
        let handle = handle_for(&mut source, "people.csv");
        refused(peek(&mut source, &handle), "DATA_RELEASE_RESTRICTED");
        save(&mut target, &handle, revision).unwrap();
        assert_eq!(fs::read_to_string(format!("out/{revision}")).unwrap(), SECRET);

        let echoed = target.call("hcp_pipe", pipe(&handle, "echo", "text", json!({}))).unwrap();
        refused(peek(&mut target, word_after(&echoed, "the handle ")), "DATA_RELEASE_RESTRICTED");
        let failing = steps([Step::Fail(format!("cannot use {SECRET}"))]);
        lacks(
            target.call("hcp_pipe", pipe(&handle, "script", "text", failing)).unwrap_err(),
            "zoe",
        );
        let as_path = pipe(&handle, "write", "path", json!({}));
        refused(target.call("hcp_pipe", as_path), "DATA_RELEASE_RESTRICTED");

        let (status, log) = (w.status(), log(w));
        let listed =
            logged(status["handles"].as_array().unwrap(), json!({ "id": handle, "tool": "read" }));
        assert_eq!(
            (&listed["size"], &listed["labels"]),
            (&SECRET.len().into(), &json!(["private"]))
        );
        logged(&log, json!({ "action": "peek", "resource": handle, "decision": "deny" }));
        logged(
            &log,
            json!({ "action": "pipe", "handle": handle, "tool": "write", "decision": "allow" }),
        );
        lacks(json!(log), "zoe");
    }
}

#[apply(test!)]
fn a_pipe_meets_the_whole_policy_of_its_target(w: &World) {
    let two = "tools.write = { write = 'path', approve = true }\ntools.script = false\ntools.echo.arguments.text = ['hello']";
    configure_pair(w, "release = 'pipe'", two);
    let (mut source, mut target) = (start(w, ""), open(w, "--name two", STATEFUL));
    let handle = handle_for(&mut source, "people.csv");
    refused(save(&mut target, &handle, "~/notes.txt"), "RESOURCE_DENIED");
    for (tool, reason) in [("script", "CAPABILITY_DENIED"), ("echo", "POLICY_DENIED")] {
        refused(target.call("hcp_pipe", pipe(&handle, tool, "text", json!({}))), reason);
    }
    refused(target.call("hcp_pipe", json!({ "handle": handle })), "MISSING_RESOURCE");
    lacks(seen(&mut target), "zoe");
    target.answers.insert("elicitation/create", json!({ "action": "accept" }));
    let arguments = json!({ "path": "copy", "to": "the auditor" });
    target.call("hcp_pipe", pipe(&handle, "write", "content", arguments)).unwrap();
    has(&target.asked[0], "the auditor");
    lacks(&target.asked[0], "zoe");
    assert_eq!(fs::read_to_string("out/copy").unwrap(), SECRET);
}

#[apply(test!)]
fn a_handle_serves_only_its_owner_and_only_until_it_is_revoked(w: &World) {
    configure_pair(w, "release = 'redacted'", MAPPED);
    let mut owner = start(w, "--conversation ours");
    let (handle, kept) =
        (handle_for(&mut owner, "people.csv"), handle_for(&mut owner, "people.csv"));
    for flags in ["--conversation ours --principal other", "--conversation theirs"] {
        let mut stranger = start(w, &format!("--name two {flags}"));
        refused(peek(&mut stranger, &handle), "HANDLE_ACCESS_DENIED");
        refused(save(&mut stranger, &handle, "copy"), "HANDLE_ACCESS_DENIED");
    }
    let mut fellow = start(w, "--name two --conversation ours");
    assert_eq!(peek(&mut fellow, &handle).unwrap(), "xxx, xxx@xxxxxxx.xxxx");
    w.hcp(&format!("revoke one --handle {handle}")).finish().ok();
    refused(peek(&mut fellow, &handle), "HANDLE_REVOKED");
    refused(save(&mut fellow, &handle, "copy"), "HANDLE_REVOKED");
    assert!(!Path::new("out/copy").exists());
    save(&mut fellow, &kept, "copy").unwrap();
    logged(
        &log(w),
        json!({ "action": "pipe", "principal": "other", "reason": "HANDLE_ACCESS_DENIED" }),
    );
}

#[apply(test!)]
fn redaction_masks_the_users_patterns_in_any_part(w: &World) {
    configure_pair(w, r"redact = ['\S+@\S+']", "");
    let mut client = start(w, "");
    let handle = handle_for(&mut client, "people.csv");
    assert_eq!(peek(&mut client, &handle).unwrap(), "Zoë, [redacted]");
    let part = client.call("hcp_peek", json!({ "handle": handle, "offset": 6, "length": 3 }));
    assert!(part.unwrap().starts_with("[re\n"));
}

#[apply(test!)]
fn a_large_result_becomes_a_handle_that_is_read_in_parts(w: &World) {
    let mut long = Tool::new("long", "", [Step::Repeat("é1".into(), 1000)]);
    long.definition["outputSchema"] = json!({ "type": "object", "required": ["rows"] });
    let setup = Setup::with([long]);
    has(json!(Client::start(&mut command(w, "", &setup)).tools()), "outputSchema");
    configure(w, "max-result = '1 KiB'");
    let mut client = Client::start(&mut command(w, "", &setup));
    lacks(json!(client.tools()), "outputSchema");
    assert_eq!(client.call("echo", json!({})).unwrap(), "{}");
    let text = client.call("long", json!({})).unwrap();
    let (handle, mut whole) = (word_after(&text, "the handle "), String::new());
    while whole.len() < 3000 {
        let part = json!({ "handle": handle, "offset": whole.len(), "length": 700 });
        whole += client.call("hcp_peek", part).unwrap().lines().next().unwrap();
    }
    assert_eq!(whole, "é1".repeat(1000));
}
