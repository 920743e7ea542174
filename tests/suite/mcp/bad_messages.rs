//! A message that cannot be judged fails alone, is audited, and reaches nobody.

use super::*;

fn faults(w: &World, action: &str) -> usize {
    log(w).iter().filter(|it| it["action"] == action && it["decision"] == "deny").count()
}

fn needs_speed() {
    needs(!setting::in_guest(), "hundreds of megabytes, which guests are too slow for");
}

#[apply(test!)]
fn a_bad_message_of_the_clients_fails_alone(w: &World) {
    configure(w, MAPPED);
    let mut client = start(w, "--read app");
    let call = |params: &str| {
        format!(r#"{{"jsonrpc":"2.0","id":90,"method":"tools/call","params":{params}}}"#)
    };
    let deep = format!("{}{}", "[".repeat(600), "]".repeat(600));
    let bad = [
        (b"stray \xff".to_vec(), Value::Null),
        (b"[]".to_vec(), Value::Null),
        (
            br#"{"jsonrpc":"2.0","method":"tools/call","params":{"name":"stray"}}"#.to_vec(),
            Value::Null,
        ),
        (call(r#"{"name":"stray""#).into(), 90.into()),
        (call(r#"{"name":"echo","name":"stray"}"#).into(), 90.into()),
        (
            call(r#"{"name":"read","arguments":{"path":"README.md","Path":"stray"}}"#).into(),
            90.into(),
        ),
        (call(r#"{"name":"echo","arguments":"stray"}"#).into(), 90.into()),
        (call(r#"{"name":"hcp_pipe","arguments":{"tool":"stray","tool":1}}"#).into(), 90.into()),
        (call(&format!(r#"{{"name":"stray","arguments":{{"a":{deep}}}}}"#)).into(), 90.into()),
    ];
    for (line, id) in &bad {
        client.send_line(line);
        let reply = client.receive();
        assert_eq!(
            (&reply["id"], &reply["error"]["data"]["reason"]),
            (id, &"INVALID_MESSAGE".into())
        );
    }
    client.send_line(r#"{"jsonrpc":"2.0","id":"stray","result":{}}"#);
    client.send_line(" \r");
    assert_eq!(client.call("read", path("README.md")).unwrap(), README);
    lacks(seen(&mut client), "stray");
    assert_eq!(faults(w, "client message") + faults(w, "tools/call"), bad.len() + 1);
}

#[apply(test!)]
fn an_id_in_flight_cannot_be_taken_over(w: &World) {
    let mut client = start(w, "");
    let id = hold(&mut client, "echo", json!({}), "gate");
    client.send(&json!({ "jsonrpc": "2.0", "id": id, "method": "tools/list" }));
    assert_eq!(client.reply(id)["error"]["data"]["reason"], "INVALID_MESSAGE");
    release(&mut client, "gate");
    has(text_of(&client.reply(id)).unwrap(), "gate");
}

#[apply(test!)]
fn a_bad_message_of_the_servers_fails_alone(w: &World) {
    let setup =
        Setup { start: vec![Step::Emit("Server running on stdio".into())], ..Setup::default() };
    let mut client = Client::start(&mut command(w, "", &setup));
    let beside = [
        "{ not JSON",
        r#"{"jsonrpc":"2.0","id":"nobody's","result":{}}"#,
        r#"{"jsonrpc":"2.0","id":$id,"method":"ping","method":"sampling/createMessage"}"#,
        r#"{"jsonrpc":"2.0","method":"sampling/createMessage"}"#,
    ];
    for line in beside {
        assert_eq!(
            client
                .call("script", steps([Step::Emit(line.into()), Step::Say("fine".into())]))
                .unwrap(),
            "fine"
        );
    }
    let in_place = [
        r#"{"jsonrpc":"2.0","id":$id,"result":{"content":[}}"#,
        r#"{"result":{"content":[],"Content":[]},"jsonrpc":"2.0","id":$id}"#,
        r#"{"jsonrpc":"2.0","id":$id,"result":{"inputRequests":{"q":1,"q":2}}}"#,
    ];
    for line in in_place {
        refused(
            client.call("script", steps([Step::Emit(line.into()), Step::Ignore])),
            "INVALID_MESSAGE",
        );
    }
    assert_eq!(client.inbox, [""; 0]);
    assert_eq!(faults(w, "server message"), 1 + beside.len() + in_place.len());
    eventually("no call is in flight", || status_of(w, "one")["calls"] == 0);
}

#[apply(test!)]
fn a_garbled_answer_does_not_leave_the_server_waiting(w: &World) {
    let mut client = open(w, "", STATEFUL);
    let id = client.begin_call("script", steps([Step::Ask("roots/list".into(), json!({}))]));
    let question = client.hear("roots/list")["id"].take();
    client.send_line(format!(
        r#"{{"jsonrpc":"2.0","id":{question},"result":{{"roots":[],"roots":[]}}}}"#
    ));
    has(text_of(&client.reply(id)).unwrap(), "INVALID_MESSAGE");
}

#[apply(test!)]
fn a_carriage_return_cannot_hide_a_second_message(w: &World) {
    let mut client = start(w, "");
    client.send_line("{\"jsonrpc\":\"2.0\",\"id\":90,\"method\":\"ping\",\"x\":\r{\"method\":\"tools/call\"}\r}\r");
    client.reply(90);
    lacks(seen(&mut client), "\r");
}

#[apply(test!)]
fn two_hundred_megabytes_arrive_intact_and_an_oversized_message_fails_alone(w: &World) {
    needs_speed();
    let mut client = start(w, "");
    let line = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMé".repeat(20);
    let mut repeat = |bytes: usize| {
        client.call("script", steps([Step::Repeat(line.clone(), bytes / line.len())]))
    };
    assert!(repeat(200_000_000).is_ok_and(|it| it == line.repeat(200_000_000 / line.len())));
    has(refused(repeat(257 << 20).map(drop), "LIMIT_EXCEEDED"), "256 MiB");
    let text = "x".repeat(257 << 20);
    client.send_line(format!(
        r#"{{"jsonrpc":"2.0","id":90,"method":"ping","params":{{"a":"{text}"}}}}"#
    ));
    assert_eq!(client.reply(90)["error"]["data"]["reason"], "LIMIT_EXCEEDED");
    assert_eq!(client.call("echo", json!({})).unwrap(), "{}");
    assert_eq!((faults(w, "server message"), faults(w, "client message")), (1, 1));
}

#[apply(test!)]
fn a_client_that_stops_reading_holds_the_server_up(w: &World) {
    needs_speed();
    const CALLS: usize = 100;
    w.dir("out");
    let mut client = start(w, "--write out");
    let supervisor = Process::of(client.child.id());
    let ids: Vec<_> = (0..CALLS)
        .map(|number| {
            let mark = Step::Write(format!("out/{number}"), String::new());
            client.begin_call("script", steps([mark, Step::Repeat("x".repeat(10), 100_000)]))
        })
        .collect();
    eventually("every call is in flight", || {
        status_of(w, "one")["calls"].as_u64() >= Some(CALLS as u64 - 1)
    });
    for (read, id) in ids.into_iter().enumerate() {
        let begun = fs::read_dir("out").unwrap().count();
        assert!(begun <= read + 4, "the server is at call {begun}, and the client at {read}");
        assert_eq!(text_of(&client.reply(id)).unwrap().len(), 1_000_000);
    }
    let peak: u64 = supervisor.status("VmHWM").trim_end_matches(" kB").parse().unwrap();
    assert!(peak < 50_000, "{peak} kB");
}
