//! `hcp grant` and `hcp revoke` change the engine and the kernel together.

use super::*;

const NOTES: &str = "~/notes.txt";

/// What the engine says of a call that names the file, and whether the kernel lets a call that holds
/// every grant open it. The two must agree.
#[track_caller]
pub fn may(client: &mut Client, w: &World, verb: &str, file: &str) -> Result<(), String> {
    let file = w.expand(file);
    let step = if verb == "read" { reading(&file) } else { Step::Write(file.clone(), "x".into()) };
    let engine = client.call(verb, json!({ "path": file, "content": "x" }));
    let kernel = client.call("script", steps([step]));
    assert_eq!(engine.is_ok(), kernel.is_ok(), "{engine:?}, but {kernel:?}");
    engine.map(drop)
}

pub fn configure_both_layers(w: &World) {
    configure(w, &format!("{MAPPED}tools.script = {{ write = true, connect = true }}"));
}

#[apply(test!)]
fn a_grant_and_its_revocation_hold_at_once_and_in_later_starts(w: &World) {
    configure_both_layers(w);
    let (mut client, mut other) =
        (start(w, "--read app"), start(w, "--principal other --read app"));
    let refusal = refused(may(&mut client, w, "read", NOTES), "RESOURCE_DENIED");
    has(w.hcp(refusal.split_once("with: hcp ").unwrap().1).finish().ok(), "1 running");
    may(&mut client, w, "read", NOTES).unwrap();
    refused(may(&mut other, w, "read", NOTES), "RESOURCE_DENIED");
    may(&mut start(w, ""), w, "read", NOTES).unwrap();

    w.hcp("revoke one --read notes.txt --read app").finish().ok();
    refused(may(&mut client, w, "read", NOTES), "GRANT_REVOKED");
    refused(may(&mut start(w, "--read app"), w, "read", "~/app/README.md"), "GRANT_REVOKED");
    may(&mut other, w, "read", "~/app/README.md").unwrap();
    w.hcp("grant one --restore").finish().ok();
    may(&mut client, w, "read", "~/app/README.md").unwrap();
    w.hcp("revoke one").finish().ok();
    refused(may(&mut client, w, "read", "~/app/README.md"), "GRANT_REVOKED");
    logged(&log(w), json!({ "action": "grant", "resource": w.expand("read ~/notes.txt") }));
}

#[apply(test!)]
fn a_part_is_cut_out_of_a_wider_grant_and_only_what_is_granted_comes_back(w: &World) {
    configure_both_layers(w);
    let mut client = start(w, "--write app");
    let mut rights = |file| ["read", "write"].map(|verb| may(&mut client, w, verb, file).is_ok());
    for (change, expected) in [
        ("revoke one --write app/src", [true, false]),
        ("revoke one --read app/src", [false, false]),
        ("grant one --read app/src", [true, false]),
        ("grant one --write app/src", [true, true]),
    ] {
        w.hcp(change).finish().ok();
        assert_eq!(rights("~/app/src/main.rs"), expected, "after {change}");
    }
    assert_eq!(rights("~/app/README.md"), [true, true]);
    w.hcp("revoke one --read app").finish().ok();
    w.hcp("grant one --read app").finish().ok();
    assert_eq!(rights("~/app/README.md"), [true, false]);
}

#[apply(test!)]
fn a_revocation_takes_the_lease_of_a_call_in_flight(w: &World) {
    configure(w, MAPPED);
    let mut client = start(w, "--read app");
    hold(&mut client, "read", path("README.md"), "gate");
    client.outside_calls([reading(README)]).unwrap();
    w.hcp("revoke one --read app").finish().ok();
    stopped(client.outside_calls([reading(README)]));
}

#[apply(test!)]
fn an_address_is_granted_and_revoked_with_no_mapping(w: &World) {
    let (mut client, site) = (start(w, ""), Site::on(&net::own_ip(), "page"));
    let url = json!({ "url": site.url("/") });
    stopped(client.call("fetch", url.clone()));
    w.hcp(&format!("grant one --connect {}", site.address)).finish().ok();
    assert_eq!(client.call("fetch", url.clone()).unwrap(), "page");
    w.hcp(&format!("revoke one --connect {}", site.address)).finish().ok();
    stopped(client.call("fetch", url));
    assert_eq!(site.visits().len(), 1);
}

#[apply(test!)]
fn a_grant_to_one_tool_never_reaches_another(w: &World) {
    let mut client = start(w, "");
    let done = w.hcp("grant one --read notes.txt --tool read").finish();
    done.exits(1).complains(&["not in force"]);
    stopped(client.call("script", steps([reading("notes.txt")])));
    configure_both_layers(w);
    let mut client = start(w, "");
    assert_eq!(client.call("read", path(NOTES)).unwrap(), "notes.txt");
    stopped(client.call("script", steps([reading("notes.txt")])));
}

#[apply(test!)]
fn a_grant_that_expires_takes_no_other_with_it(w: &World) {
    configure_both_layers(w);
    w.hcp("grant one --read notes.txt --expires 1h").finish().ok();
    let mut client = start(w, "--read app --expires 1s");
    eventually("the grant expires", || client.call("read", path("~/app/README.md")).is_err());
    eventually("the kernel agrees", || client.call("script", steps([reading(README)])).is_err());
    refused(may(&mut client, w, "read", "~/app/README.md"), "GRANT_EXPIRED");
    may(&mut client, w, "read", NOTES).unwrap();
}
