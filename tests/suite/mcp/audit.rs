//! What the log says of calls, and its hash chain.

use super::*;

#[apply(test!)]
fn a_call_is_recorded_before_it_runs_with_digests_and_no_contents(w: &World) {
    configure(w, MAPPED);
    w.file(README, "the result");
    let mut client = start(w, "--read app --principal ada");
    let id =
        hold(&mut client, "read", json!({ "path": "README.md", "why": "an argument" }), "gate");
    let fields = json!({
        "server": "one", "principal": "ada", "layer": "mcp", "action": "tools/call", "tool": "read",
        "resource": w.expand("~/app/README.md"), "decision": "allow", "reason": "GRANT_MATCHED",
        "grant": w.expand("read ~/app"), "count": 1,
    });
    let call = logged(&log(w), fields).clone();
    release(&mut client, "gate");
    client.reply(id);
    client.finish();
    let log = log(w);
    let result = logged(&log, json!({ "action": "result", "call": call["call"] }));
    assert!([&call, result].iter().all(|it| it["digest"].as_str().unwrap().len() == 64));
    for content in ["an argument", "the result"] {
        lacks(json!(log), content);
    }
    has(w.hcp("audit").finish().ok(), &w.expand("allow mcp    read ~/app/README.md"));
}

#[apply(test!)]
fn a_kernel_entry_names_the_calls_in_flight(w: &World) {
    let mut client = start(w, "");
    stopped(client.outside_calls([reading(README)]));
    hold(&mut client, "echo", json!({}), "gate");
    stopped(client.call("read", path(MAIN)));
    let log = log(w);
    let named = |tool| {
        format!("{tool}#{}", logged(&log, json!({ "action": "tools/call", "tool": tool }))["call"])
    };
    let calls =
        |file| &logged(&log, json!({ "layer": "kernel", "resource": w.home.join(file) }))["calls"];
    assert_eq!(
        (calls(README), calls(MAIN)),
        (&Value::Null, &json!([named("echo"), named("read")]))
    );
}

#[apply(test!)]
fn verify_finds_an_edit_a_removal_and_a_cut(w: &World) {
    needs(
        setting::enforcer() == Enforcer::Landlock,
        "a private agent, whose log the user can change",
    );
    w.use_own_agent();
    let mut client = start(w, "");
    (0..3).for_each(|_| drop(client.call("echo", json!({}))));
    client.finish();
    assert_eq!(w.hcp("audit verify").finish().ok(), "the log is intact: 7 entries\n");

    let file = w.root.join(format!("hcp/log/{}/000000000001.jsonl", nix::unistd::getuid()));
    let whole = fs::read_to_string(&file).unwrap();
    let lines: Vec<_> = whole.split_inclusive('\n').collect();
    for (changed, fault) in [
        (whole.replacen("echo", "ohce", 1), "entry 2 has been edited"),
        (whole.replace(lines[3], ""), "entry 4 is missing"),
        (lines[..5].concat(), "entries 6 to 7 are missing"),
        (lines[1..].concat(), "entry 1 is missing"),
    ] {
        fs::write(&file, changed).unwrap();
        assert_eq!(w.hcp("audit verify --json").finish().exits(1).json()["faults"], json!([fault]));
    }
}
