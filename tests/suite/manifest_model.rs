//! `hcp manifest generate --model`, against a scripted endpoint.

use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use hcp_tests::http::{header, receive, send};
use hcp_tests::prelude::*;

const KEY: &str = "fake-key-of-the-test";

/// A status line's end with any headers, and a body.
type Reply = (&'static str, String);

/// Runs the generator. `script` gets the number of the request, and its messages. Returns the
/// messages of every request too.
fn generate(
    w: &World,
    script: impl Fn(usize, &[Value]) -> Reply + Send + 'static,
) -> (Finished, Vec<Vec<Value>>) {
    w.file("s/src/a.py", "import os\nopen(os.getenv('NOTES'))\n");
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/v1/", listener.local_addr().unwrap());
    let heard = Arc::new(Mutex::new(Vec::new()));
    let record = heard.clone();
    std::thread::spawn(move || {
        for (number, mut stream) in listener.incoming().flatten().enumerate() {
            let (head, body) = receive(&stream).unwrap();
            let body: Value = serde_json::from_str(&body).unwrap();
            assert!(head.starts_with("POST /v1/chat/completions ") && body["model"] == "m");
            assert_eq!(header(&head, "authorization"), Some(&*format!("Bearer {KEY}")));
            let messages = body["messages"].as_array().unwrap();
            let (status, reply) = script(number, messages);
            record.lock().unwrap().push(messages.clone());
            let _ = send(&mut stream, &format!("HTTP/1.1 {status}"), &reply);
        }
    });
    let mut command = w.hcp(&format!("manifest generate s --model m --endpoint {url}"));
    let done = command.env("OPENAI_API_KEY", KEY).finish();
    assert!(!done.stdout.contains(KEY) && !done.stderr.contains(KEY), "{done:?}");
    (done, heard.lock().unwrap().clone())
}

fn completion(message: Value) -> Reply {
    ("200 OK", json!({ "choices": [{ "message": message }] }).to_string())
}

fn says(text: impl ToString) -> Reply {
    completion(json!({ "role": "assistant", "content": text.to_string() }))
}

fn need(name: &str) -> Value {
    json!({ "permission": format!("mcp.ac.{name}"), "rationale": "it opens a file", "file": "src/a.py", "line": 2 })
}

fn manifest(needs: &[Value]) -> Value {
    json!({ "description": "Reads notes", "permissions": needs })
}

fn valid() -> Reply {
    says(manifest(&[need("filesystem.read")]))
}

fn is_merging(messages: &[Value]) -> bool {
    messages[1]["content"].as_str().unwrap().starts_with("Consolidate")
}

#[apply(test!)]
fn five_drafts_are_merged_into_a_manifest_that_loads(w: &World) {
    let (done, heard) = generate(w, |number, messages| match number {
        _ if is_merging(messages) => says(format!(
            "```json\n{}\n```",
            manifest(&[need("filesystem.read"), need("system.env.read")])
        )),
        0 => says(manifest(&[need("system.env.read"), need("system.exec")])),
        _ => valid(),
    });
    assert_eq!(
        Vec::from_iter(heard.iter().map(|it| is_merging(it))),
        [false, false, false, false, false, true]
    );
    assert_eq!(heard[5][1]["content"].as_str().unwrap().matches("Reads notes").count(), 5);
    let done = done.exits(0);
    assert_eq!(
        done.json()["permissions"],
        json!([need("filesystem.read"), need("system.env.read")])
    );
    assert_eq!(done.json()["suggestions"], json!({ "env": ["NOTES"] }));
    w.file("m.json", done.stdout).exec("--manifest m.json --read app").arg("true").finish().ok();
}

#[apply(test!)]
fn the_tools_show_the_source_and_nothing_else(w: &World) {
    w.files(["out/b.py", "s/.env", "s/credentials.json", "s/node_modules/c.js"]);
    w.symlink("../out", "s/linked").symlink("../out/b.py", "s/b.py");
    let outside = w.expand("~/out/b.py");
    let hidden = [
        "../out/b.py",
        "src/../../out/b.py",
        &outside,
        "linked/b.py",
        "b.py",
        ".env",
        "credentials.json",
    ];
    let asked = [
        ("list_directory", "."),
        ("read_file", "./src/a.py"),
        ("list_directory", ".."),
        ("list_directory", "linked"),
        ("run", "a"),
    ];
    let calls = asked.into_iter().chain(hidden.map(|path| ("read_file", path))).map(|(name, path)| {
        json!({ "id": path, "type": "function", "function": { "name": name, "arguments": json!({ "path": path }).to_string() } })
    });
    let calls: Vec<_> = calls.collect();
    let (done, heard) = generate(w, move |_, messages| match messages.len() {
        2 => completion(json!({ "role": "assistant", "tool_calls": calls })),
        _ => valid(),
    });
    done.exits(0);
    let results =
        Vec::from_iter(heard.last().unwrap()[3..].iter().map(|it| it["content"].as_str().unwrap()));
    assert_eq!(results[..2], ["src/", "1: import os\n2: open(os.getenv('NOTES'))\n"]);
    assert!(
        results.len() == 12 && results[2..].iter().all(|it| it.starts_with("error:")),
        "{results:?}"
    );
}

#[apply(test!)]
fn invalid_output_is_sent_back_and_never_printed(w: &World) {
    let with = |key: &str, value: Value| {
        let mut need = need("filesystem.read");
        need[key] = value;
        manifest(&[need]).to_string()
    };
    let cases = [
        ("Certainly!".to_owned(), "expected value"),
        (with("permission", json!("mcp.ac.everything")), "unknown variant"),
        (manifest(&[need("filesystem.read"), need("filesystem.read")]).to_string(), "listed twice"),
        (with("rationale", json!(" ")), "no rationale"),
        (with("line", json!(3)), "does not exist"),
        (with("file", json!("../notes.txt")), "does not exist"),
        (with("grant", json!("*")), "unknown field"),
    ];
    for (output, fault) in cases {
        let once = output.clone();
        let (done, heard) =
            generate(w, move |_, messages| if messages.len() == 2 { says(&once) } else { valid() });
        assert_eq!(done.exits(0).json()["permissions"], json!([need("filesystem.read")]));
        assert!(heard.last().unwrap()[3]["content"].as_str().unwrap().contains(fault));
        let (done, heard) = generate(w, move |_, _| says(&output));
        assert_eq!(done.exits(125).complains(&["5 of 5 drafts", fault]).stdout, "");
        assert_eq!(heard.len(), 15);
    }
}

#[apply(test!)]
fn the_consolidator_adds_nothing_and_no_conversation_is_endless(w: &World) {
    let adds = |_, messages: &[Value]| {
        if is_merging(messages) { says(manifest(&[need("system.exec")])) } else { valid() }
    };
    generate(w, adds).0.exits(125).complains(&["system.exec is in no draft"]);
    let browses = |_, _: &[Value]| completion(json!({ "tool_calls": [{ "id": "1" }] }));
    generate(w, browses).0.exits(125).complains(&["no answer in 40 turns"]);
}

#[apply(test!)]
fn rate_limits_and_passing_errors_are_waited_out(w: &World) {
    let (done, heard) = generate(w, |number, _| match number {
        0..3 => ("429 Too Many Requests\r\nRetry-After: 0", String::new()),
        3 => ("503 Unavailable", "<html>".into()),
        _ => valid(),
    });
    done.exits(0);
    assert_eq!(heard.len(), 4 + 6);
}

#[apply(test!)]
fn a_lasting_error_is_explained_without_the_key(w: &World) {
    let refusal = json!({ "error": { "message": format!("\x1b[2J{KEY} is wrong") } }).to_string();
    for (status, body, requests, phrase) in [
        ("401 Unauthorized", &*refusal, 5, "check OPENAI_API_KEY"),
        ("429 Too Many Requests\r\nRetry-After: 0", "", 25, "try again later"),
        ("307 Temporary Redirect\r\nLocation: /elsewhere", "", 5, "status 307"),
        ("200 OK", "<html>", 5, "OpenAI-compatible"),
    ] {
        let body = body.to_owned();
        let (done, heard) = generate(w, move |_, _| (status, body.clone()));
        let done = done.exits(125).complains(&[phrase]);
        assert!(done.stdout.is_empty() && !done.stderr.contains('\x1b'));
        assert_eq!(heard.len(), requests, "{status}");
    }
    w.hcp("manifest generate s --model m").finish().exits(125).complains(&["--endpoint"]);
}
