//! An approval is for one principal, tool and set of arguments, and is used once.

use super::*;

const ELICITATION: &str = "elicitation/create";

fn configure_approvals(w: &World) {
    w.symlink("README.md", "app/link");
    configure(
        w,
        "write = '~/app'\ntools.write = { write = 'path', approve = true }\ntools.script.approve = true",
    );
}

fn writing(content: &str) -> Value {
    json!({ "path": "link", "content": content })
}

fn readme() -> String {
    fs::read_to_string(README).unwrap()
}

#[track_caller]
fn id_in(result: Result<String, String>) -> String {
    word_after(&refused(result, "APPROVAL_REQUIRED"), "hcp approve ").into()
}

#[apply(test!)]
fn a_client_that_can_ask_is_asked_each_time(w: &World) {
    configure_approvals(w);
    for revision in ERAS {
        let mut client = open(w, "", revision);
        for (action, is_written) in
            [("accept", true), ("decline", false), ("cancel", false), ("accept", true)]
        {
            fs::write(README, "old").unwrap();
            client.answers.insert(ELICITATION, json!({ "action": action }));
            let result = client.call("write", writing("new"));
            assert_eq!((result.is_ok(), readme() == "new"), (is_written, is_written), "{result:?}");
        }
        assert_eq!(client.asked.len(), 4);
        let prompt = client.asked[0]["params"]["message"].as_str().unwrap().to_owned();
        has(&prompt, &w.expand("write ~/app/README.md"));
        lacks(prompt, "test server");
        refused(client.call("write", path("~/notes.txt")), "RESOURCE_DENIED");
        assert_eq!(client.asked.len(), 4, "an approval was to stand in for a grant");
        lacks(seen(&mut client), "hcp-approval");
    }
    logged(&log(w), json!({ "action": "approve", "decision": "deny", "tool": "write" }));
}

#[apply(test!)]
fn a_stateless_answer_cannot_be_used_twice_or_for_other_arguments(w: &World) {
    configure_approvals(w);
    let mut client = open(w, "", STATELESS);
    client.answers.insert(ELICITATION, json!({ "action": "accept" }));
    let mut params = json!({ "name": "write", "arguments": writing("new") });
    let question = client.request("tools/call", params.clone())["result"].take();
    params["inputResponses"] = client.answer_all(&question);
    params["requestState"] = question["requestState"].clone();
    let mut swapped = params.clone();
    swapped["arguments"] = writing("other");
    for (retry, kind) in
        [(&swapped, "input_required"), (&params, "complete"), (&params, "input_required")]
    {
        assert_eq!(client.request("tools/call", retry.clone())["result"]["resultType"], kind);
    }
    assert_eq!(readme(), "new");
}

#[apply(test!)]
fn one_approval_lasts_through_the_servers_own_questions(w: &World) {
    configure_approvals(w);
    for revision in ERAS {
        let mut client = open(w, "", revision);
        client.answers.extend([
            (ELICITATION, json!({ "action": "accept" })),
            ("roots/list", json!({ "roots": [] })),
        ]);
        for round in 1..=2 {
            let said = client.call("script", steps([Step::Ask("roots/list".into(), json!({}))]));
            assert_eq!((&*said.unwrap(), client.asked.len()), (r#"{"roots":[]}"#, 2 * round));
        }
    }
}

#[apply(test!)]
fn a_cancelled_call_takes_its_question_back(w: &World) {
    configure_approvals(w);
    let mut client = open(w, "", STATEFUL);
    let id = client.begin_call("write", writing("new"));
    let question = client.hear(ELICITATION)["id"].take();
    client.cancel(id);
    assert_eq!(client.hear("notifications/cancelled")["params"]["requestId"], question);
    client.send(&json!({ "jsonrpc": "2.0", "id": question, "result": { "action": "accept" } }));
    lacks(seen(&mut client), "tools/call");
}

#[apply(test!)]
fn any_other_client_is_refused_until_the_user_approves_at_a_terminal(w: &World) {
    configure_approvals(w);
    let (mut client, mut other) = (start(w, ""), start(w, "--principal other"));
    let id = id_in(client.call("write", writing("new")));
    w.hcp(&format!("approve {id}")).finish().exits(125).complains(&["terminal"]);
    approve(w, &id, "\n").exits(1);
    let id = id_in(client.call("write", writing("new")));
    has(approve(w, &id, "y\n").ok(), &w.expand("write ~/app/README.md"));

    id_in(other.call("write", writing("new")));
    id_in(client.call("write", writing("other")));
    id_in(client.call("script", writing("new")));
    let point = |target| {
        fs::remove_file("app/link").and_then(|()| std::os::unix::fs::symlink(target, "app/link"))
    };
    point("src/main.rs").unwrap();
    id_in(client.call("write", writing("new")));
    point("README.md").unwrap();
    let why = w.hcp("why --name one call write path=link content=new").finish();
    has(why.exits(1).stdout, "APPROVAL_REQUIRED");
    assert_eq!(readme(), README);

    client.call("write", json!({ "content": "new", "path": "link" })).unwrap();
    assert_eq!(readme(), "new");
    assert_ne!(id_in(client.call("write", writing("new"))), id);
    approve(w, &id, "y\n").exits(125);
}

#[apply(test!)]
fn an_approval_does_not_outlast_its_grant(w: &World) {
    configure_approvals(w);
    let mut client = start(w, "");
    approve(w, &id_in(client.call("write", writing("new"))), "y\n").ok();
    w.hcp("revoke one --write app").finish().ok();
    refused(client.call("write", path("~/app/README.md")), "GRANT_REVOKED");
}
