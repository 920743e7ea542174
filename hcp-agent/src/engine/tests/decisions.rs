use super::*;
use crate::policy::tools::ArgumentRule;

#[test]
fn the_first_check_to_fail_gives_the_reason() {
    let arguments = [("to".into(), ArgumentRule::OneOf(vec!["bob".into()]))].into();
    let mut server = server(
        &["read /a"],
        Tool { is_refused: true, approve: true, arguments, ..Tool::default() },
    );
    server.about.principal.clear();
    let mut engine = Engine::default();
    engine.pins.entry("ada/files".into()).or_default().is_complete = true;
    let mut question = Question {
        handshake: Handshake::None,
        unreadable: Some("no path".into()),
        ruled: vec![("to".into(), vec!["eve".into()])],
        source: Some("h".into()),
        ..call([Use::Host("a.test".into(), 80), Use::Write("/a/x".into()), Use::Read("/b".into())])
    };
    type Mend = fn(&mut Engine<()>, &mut Server, &mut Question);
    let mends: [(Code, Mend); 13] = [
        (Code::InitializationRequired, |_, _, it| it.handshake = Handshake::Stateless("1".into())),
        (Code::ProtocolVersionMismatch, |_, _, it| it.handshake = call([]).handshake),
        (Code::MissingPrincipal, |_, it, _| it.about.principal = "ada".into()),
        (Code::MissingResource, |_, _, it| it.unreadable = None),
        (Code::MissingGrant, |_, _, it| drop(it.uses.remove(0))),
        (Code::InsufficientScope, |_, _, it| it.uses[0] = Use::Read("/a/x".into())),
        (Code::ResourceDenied, |_, _, it| it.uses.truncate(1)),
        (Code::CapabilityDenied, |_, it, _| {
            it.policy.mcp.tools.get_mut("tool").unwrap().is_refused = false
        }),
        (Code::UnknownTool, |it, _, _| it.pins.clear()),
        (Code::PolicyDenied, |_, _, it| it.ruled.clear()),
        (Code::HandleAccessDenied, |it, server, _| {
            it.handles
                .insert("h".into(), handle(server.about.clone(), "pii", Release::Pipe))
                .unwrap()
        }),
        (Code::ApprovalRequired, |it, _, _| drop(it.approvals.answer("id", true, 0))),
        (Code::GrantMatched, |_, _, _| {}),
    ];
    for (expected, mend) in mends {
        assert_eq!(code(engine.decide(&server, &question, 0, || "id".into())), expected);
        mend(&mut engine, &mut server, &mut question);
    }
}

#[test]
fn a_path_is_allowed_just_where_a_naive_search_finds_a_grant() {
    let mut random = fastrand::Rng::with_seed(5);
    for _ in 0..60 {
        let mut draw = || {
            let path: String =
                (0..random.usize(1..4)).map(|_| ["/a", "/ab", "/b"][random.usize(..3)]).collect();
            (random.bool(), path)
        };
        let granted = [draw(), draw(), draw()];
        let rights = granted
            .each_ref()
            .map(|(writes, path)| format!("{} {path}", if *writes { "write" } else { "read" }));
        let server = server(&rights.each_ref().map(String::as_str), Tool::default());
        for (writes, path) in std::iter::repeat_with(draw).take(20) {
            let over = granted
                .iter()
                .filter(|(_, tree)| format!("{path}/").starts_with(&format!("{tree}/")));
            let expected = match over.map(|(writes, _)| *writes).max() {
                None => Code::ResourceDenied,
                Some(false) if writes => Code::InsufficientScope,
                Some(_) => Code::GrantMatched,
            };
            let question = call([if writes { Use::Write } else { Use::Read }(path.clone().into())]);
            assert_eq!(
                code(Engine::<()>::default().explain(&server, &question, 0)),
                expected,
                "{path} in {rights:?}"
            );
        }
    }
}

#[test]
fn what_a_target_accepts_follows_from_its_hosts() {
    use Code::{ApprovalRequired, GrantMatched, PolicyDenied};
    for (right, label, is_accepted) in [
        ("read /a", "pii", true),
        ("connect a.test", "private", true),
        ("connect a.test", "pii", false),
        ("listen 8080", "pii", false),
        ("connect *", "private", false),
        ("connect 0.0.0.0/0", "private", false),
    ] {
        let (mut engine, target) = (Engine::default(), server(&[right], Tool::default()));
        let source = about("ada", "source");
        engine.handles.insert("h".into(), handle(source.clone(), label, Release::Pipe)).unwrap();
        let piped = engine.explain(&target, &Question { source: Some("h".into()), ..call([]) }, 0);
        assert!(piped.iter().all(|permit| permit.release == Release::Pipe));
        assert_eq!(code(engine.explain(&target, &call([]), 0)), GrantMatched);
        engine.show(&source, &[label.to_owned()].into());
        let found = [code(piped), code(engine.explain(&target, &call([]), 0))];
        assert_eq!(
            found,
            if is_accepted { [GrantMatched; 2] } else { [PolicyDenied, ApprovalRequired] },
            "{right}"
        );
    }
}

#[test]
fn a_call_runs_once_for_each_approval_of_that_very_call() {
    let mut random = fastrand::Rng::with_seed(6);
    let servers = [("ada", "files"), ("bob", "files"), ("ada", "mail")].map(|(principal, name)| {
        let mut server = server(&["read /a"], Tool { approve: true, ..Tool::default() });
        server.about = about(principal, name);
        server
    });
    let (mut engine, mut now) = (Engine::<()>::default(), 0);
    let mut given = std::collections::HashMap::new();
    for round in 0..3000 {
        let key @ (server, digest, file) = (random.usize(..3), random.u8(..2), random.u8(..2));
        let question = Question {
            digest: digest.to_string(),
            continues: random.bool(),
            ..call([Use::Read(format!("/a/{file}").into())])
        };
        now += random.u64(..2) * MINUTE;
        engine.approvals.forget_old(now);
        let ruling = engine.decide(&servers[server], &question, now, || round.to_string());
        assert_eq!(
            ruling.is_ok(),
            given.remove(&key).is_some_and(|at| now < at + 15 * MINUTE),
            "round {round}"
        );
        if let Some((id, _)) = ruling.err().and_then(|it| it.approval) {
            let is_given = random.bool();
            assert!(engine.approvals.answer(&id, is_given, now).is_some());
            assert!(engine.approvals.answer(&id, true, now).is_none());
            given.extend(is_given.then_some((key, now)));
        }
    }
}

#[test]
fn an_approval_does_not_cover_a_label_that_came_after_it() {
    let (mut engine, web) = (Engine::<()>::default(), server(&["connect *"], Tool::default()));
    engine.show(&web.about, &["private".to_owned()].into());
    engine.decide(&web, &call([]), 0, || "first".into()).unwrap_err();
    engine.approvals.answer("first", true, 0).unwrap();
    engine.show(&web.about, &["pii".to_owned()].into());
    assert_eq!(code(engine.decide(&web, &call([]), 0, || "second".into())), Code::ApprovalRequired);
}
