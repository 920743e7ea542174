//! Labels come from what the sandbox opened, and decide where data may go.

use super::handles::{handle_for, pipe};
use super::*;

const PEOPLE: &str = "app/customers/list.csv";

/// `mail` has a named host, and so accepts `private`. `web` may reach any, and so accepts nothing.
fn configure_labels(w: &World, one: &str) -> Site {
    w.files([PEOPLE]);
    let site = Site::on(&net::own_ip(), "sent");
    let mail = format!("[servers.mail]\nconnect = '{}'\n{MAPPED}", site.address);
    let web = "[servers.web]\nconnect = '*'\ntools.echo = { connect = 'text' }";
    let labels = "[labels]\npii = ['~/app/customers']\nbilling = ['env:CARD']";
    configure(w, &format!("read = '~/app'\n{one}\n{mail}\n{web}\n{labels}"));
    site
}

fn visit(web: &mut Client, host: &str) -> Result<String, String> {
    web.call("echo", json!({ "text": format!("https://{host}/") }))
}

#[apply(test!)]
fn what_was_opened_labels_the_conversation_whatever_the_server_says(w: &World) {
    let site = configure_labels(w, "");
    let (mut files, mut mail, mut web) =
        (start(w, ""), start(w, "--name mail"), start(w, "--name web"));
    let mut send = || mail.call("fetch", json!({ "url": site.url("/") }));
    let mut open_quietly = |file| {
        let said =
            files.call("script", steps([Step::Hide(vec![Step::InChild(vec![reading(file)])])]));
        assert_eq!(said.unwrap(), "");
        status_of(w, "one")["labels"].take()
    };
    assert_eq!(open_quietly("app/absent"), json!([]));
    visit(&mut web, "a.test").unwrap();

    assert_eq!(open_quietly(README), json!(["private"]));
    has(refused(visit(&mut web, "a.test"), "APPROVAL_REQUIRED"), "send private data");
    send().unwrap();

    assert_eq!(open_quietly(PEOPLE), json!(["pii", "private"]));
    has(refused(send(), "APPROVAL_REQUIRED"), "send pii data");
    assert_eq!(site.visits().len(), 1);
    visit(&mut start(w, "--name web --conversation another"), "a.test").unwrap();
    logged(&log(w), json!({ "action": "result", "tool": "script", "labels": ["pii", "private"] }));
}

#[apply(test!)]
fn an_approved_send_is_remembered_by_host_and_label(w: &World) {
    configure_labels(w, MAPPED);
    let (mut files, mut web) = (start(w, ""), open(w, "--name web", STATEFUL));
    web.answers.insert("elicitation/create", json!({ "action": "accept" }));
    let mut questions_after = |host| visit(&mut web, host).map(|_| web.asked.len()).unwrap();
    files.call("read", path("README.md")).unwrap();
    assert_eq!(["a.test", "a.test", "b.test", "a.test"].map(&mut questions_after), [1, 1, 2, 2]);
    files.call("read", path("customers/list.csv")).unwrap();
    assert_eq!(["a.test", "a.test"].map(questions_after), [3, 3]);
    has(&web.asked[2], "send pii data from this conversation to a.test");
}

#[apply(test!)]
fn a_handle_carries_labels_that_the_conversation_does_not_get(w: &World) {
    let site = configure_labels(w, "tools.read = { read = 'path', release = 'pipe' }");
    let (mut files, mut mail, mut web) =
        (start(w, ""), start(w, "--name mail"), start(w, "--name web"));
    let (private, pii) =
        (handle_for(&mut files, "README.md"), handle_for(&mut files, "customers/list.csv"));
    visit(&mut web, "a.test").unwrap();
    let to_web = pipe(&private, "echo", "body", json!({ "text": "https://a.test/" }));
    refused(web.call("hcp_pipe", to_web), "POLICY_DENIED");
    let mut send = |handle| {
        mail.call("hcp_pipe", pipe(handle, "fetch", "body", json!({ "url": site.url("/") })))
    };
    has(refused(send(&pii), "POLICY_DENIED"), "`pii`");
    send(&private).unwrap();
    assert_eq!(site.visits(), [format!("/ {README}")]);
    visit(&mut web, "a.test").unwrap();
}

#[apply(test!)]
fn a_server_in_between_does_not_wash_a_label_out(w: &World) {
    configure_labels(w, "tools.read = { read = 'path', release = 'pipe' }");
    let (mut files, mut between, mut web) =
        (start(w, ""), start(w, "--name between"), start(w, "--name web"));
    let handle = handle_for(&mut files, "customers/list.csv");
    between.call("hcp_pipe", pipe(&handle, "echo", "text", json!({}))).unwrap();
    assert_eq!(status_of(w, "between")["labels"], json!(["pii", "private"]));
    visit(&mut web, "a.test").unwrap();
    has(between.call("script", steps([Step::Seen])).unwrap(), PEOPLE);
    has(refused(visit(&mut web, "a.test"), "APPROVAL_REQUIRED"), "pii, private");
}

#[apply(test!)]
fn whatever_reaches_the_client_labels_the_conversation(w: &World) {
    configure_labels(w, "max-result = '1 KiB'");
    let notice = json!({ "jsonrpc": "2.0", "method": "notifications/message", "params": {} });
    let opened = Step::Hide(vec![reading(README)]);
    for way in ["error", "notification", "listing", "peek"] {
        let flags = format!("--conversation {way}");
        let (mut files, mut web) = (start(w, &flags), start(w, &format!("--name web {flags}")));
        let large =
            files.call("script", steps([opened.clone(), Step::Repeat("x".into(), 2000)])).unwrap();
        visit(&mut web, "a.test").unwrap();
        match way {
            "error" => drop(files.call("script", steps([Step::Fail("no".into())]))),
            "listing" => drop(files.tools()),
            "peek" => {
                drop(files.call("hcp_peek", json!({ "handle": word_after(&large, "the handle ") })))
            }
            _ => {
                files.begin_call("script", steps([Step::Emit(notice.to_string()), Step::Ignore]));
                files.hear("notifications/message");
            }
        }
        refused(visit(&mut web, "a.test").map(|_| way), "APPROVAL_REQUIRED");
    }
}

#[apply(test!)]
fn a_granted_secret_labels_its_server_and_a_setting_does_not(w: &World) {
    configure_labels(w, "");
    let mut web = start(w, "--name web");
    for (variable, labels) in [
        ("LOG_LEVEL=debug", json!([])),
        ("API_TOKEN=fake", json!(["private"])),
        ("CARD=1", json!(["billing", "private"])),
    ] {
        let mut client = start(w, &format!("--env {variable}"));
        client.call("echo", json!({})).unwrap();
        assert_eq!(status_of(w, "one")["labels"], labels);
        assert_eq!(visit(&mut web, "a.test").is_ok(), labels == json!([]));
    }
}
