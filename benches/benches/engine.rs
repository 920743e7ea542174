//! The engine in memory, as the HCP paper measures its own: `cargo bench -p hcp-benches -F engine`.
//!
//! The paper has 21 µs for a decision, 101 µs for a call's start and 118 µs for a pipe write.

use criterion::{Criterion, criterion_group, criterion_main};
use hcp::engine::handles::Handle;
use hcp::engine::protocol::{Handshake, STATEFUL};
use hcp::engine::question::{Question, Use};
use hcp::engine::{About, Engine, Server};
use hcp::policy::live::Live;
use hcp::policy::right::Right;
use hcp::policy::rule::{Allow, Effect, Origin, Policy, Scope, WRITE};
use hcp::policy::tools::Release;
use hcp::text;
use hcp::wire::entry::Entry;

/// A server is limited to 16,384 rules.
const GRANTS_PER_SERVER: usize = 10_000;
/// Each round asks about another grant, so that a large table gets no favours from the cache.
const QUESTIONS: usize = 1024;

fn tree(number: usize) -> String {
    format!("/home/ada/projects/{number:06}")
}

fn servers(grants: usize) -> Vec<Server> {
    let server = |first: usize| {
        let mut policy = Policy { leases_files: true, ..Policy::default() };
        for path in (first..grants.min(first + GRANTS_PER_SERVER)).map(tree) {
            let allow = Allow::new(&path, Scope::Tree, WRITE);
            policy.push(Origin::Grant(Right::Write(path.into())), Effect::Allow(allow));
        }
        let (principal, name) = (format!("principal-{}", first % 3), format!("server-{first}"));
        let about = About { principal, key: name.clone(), server: name, ..About::default() };
        Server::new(about, policy).unwrap()
    };
    (0..grants).step_by(GRANTS_PER_SERVER).map(server).collect()
}

fn question(path: String) -> Question {
    Question {
        handshake: Handshake::Initialized(STATEFUL[0].into()),
        method: "tools/call".into(),
        name: "write_file".into(),
        uses: vec![Use::Write(path.into())],
        ..Question::default()
    }
}

fn decisions(criterion: &mut Criterion) {
    let engine = Engine::<()>::default();
    for grants in [10, 100_000] {
        let servers = servers(grants);
        for (outcome, suffix) in [("allowed", ""), ("refused", "-beside")] {
            let asked = (0..QUESTIONS).map(|round| round * 7919 % grants).map(|number| {
                let path = format!("{}{suffix}/src/main.rs", tree(number));
                (&servers[number / GRANTS_PER_SERVER], question(path))
            });
            let asked: Vec<_> = asked.collect();
            let mut asked = asked.iter().cycle();
            criterion.bench_function(&format!("decision/{outcome} among {grants}"), |bencher| {
                bencher.iter(|| {
                    let (server, question) = asked.next().unwrap();
                    assert_eq!(engine.explain(server, question, 0).is_ok(), suffix.is_empty());
                })
            });
        }
    }
}

/// The digest of the arguments, the decision, its sealed audit entry, and the lease with its release.
fn calls(criterion: &mut Criterion) {
    let (mut engine, mut live, server) =
        (Engine::default(), Live::default(), servers(10).remove(0));
    let data = "x".repeat(1024);
    let handle = Handle {
        owner: server.about.clone(),
        tool: "read_file".into(),
        labels: ["private".to_owned()].into(),
        release: Release::Pipe,
        redact: Vec::new(),
        size: data.len() as u64,
        created: 0,
        data: Some(data),
    };
    engine.handles.insert("handle".into(), handle).unwrap();
    for (name, source) in [("call start", None), ("pipe write of 1 KiB", Some("handle"))] {
        criterion.bench_function(name, |bencher| {
            bencher.iter(|| {
                let path = format!("{}/src/main.rs", tree(7));
                let piped =
                    source.map(|id| &engine.handles.open(id, &server.about, 0).unwrap().data);
                let digest =
                    text::digest(serde_json::json!({ "path": path, "content": piped }).to_string());
                let question =
                    Question { digest, source: source.map(Into::into), ..question(path) };
                let permit = engine.decide(&server, &question, 0, String::new).unwrap();
                let entry = Entry {
                    resource: question.uses[0].to_string(),
                    grant: Some(permit.grants.join(", ")),
                    tool: Some(question.name),
                    digest: Some(question.digest),
                    handle: question.source,
                    ..Entry::default()
                };
                live.lease(1, &permit.held, permit.until);
                live.release(1);
                (entry.seal().unwrap(), live.take_changes())
            })
        });
    }
}

criterion_group!(benches, decisions, calls);
criterion_main!(benches);
