//! While the agent is dead, and once it is back.

use hcp_tests::service::{Service, own_machine};

use super::grants::{configure_both_layers, may};
use super::*;

/// An agent that no other test sees stop.
struct Agent<'a>(&'a World, Option<Service>);

impl<'a> Agent<'a> {
    fn own(w: &'a World) -> Self {
        if setting::enforcer() == Enforcer::Landlock {
            w.use_own_agent();
            return Self(w, None);
        }
        own_machine();
        Self(w, Some(Service::start(w, "info")))
    }

    fn dead_during(&mut self, client: &mut Client, outage: impl FnOnce(&mut Client)) {
        let Self(w, service) = self;
        if let Some(running) = service.take() {
            running.kill();
            outage(client);
            *service = Some(Service::start(w, "info"));
        } else {
            // A supervisor would start a private agent again at once, if it had room for its socket.
            let (agent, socket) = (w.agent(), w.agent_socket());
            fs::remove_file(&socket).and_then(|()| fs::create_dir(&socket)).unwrap();
            agent.signal(libc::SIGKILL);
            agent.ends();
            outage(client);
            fs::remove_dir(socket).unwrap();
        }
        reconnects(client);
    }
}

fn reconnects(client: &mut Client) {
    eventually("the supervisor is back", || {
        client.request("resources/list", json!({}))["result"].is_object()
    });
}

#[apply(test!)]
fn calls_fail_clearly_and_then_grants_revocations_pins_and_labels_are_back(w: &World) {
    let mut agent = Agent::own(w);
    configure_both_layers(w);
    let (mut client, mut web) = (start(w, "--read app"), start(w, "--name web --connect *"));
    w.hcp("grant one --read notes.txt").finish().ok();
    w.hcp("revoke one --read app/src").finish().ok();
    client.tools();
    hold(&mut client, "read", path("~/app/README.md"), "gate");
    agent.dead_during(&mut client, |client| {
        let refusal =
            refused(client.call("echo", json!({ "text": "unjudged" })), "AGENT_UNAVAILABLE");
        has(refusal, "agent is not running");
    });
    lacks(seen(&mut client), "unjudged");
    reconnects(&mut web);
    refused(web.call("echo", json!({})), "APPROVAL_REQUIRED");
    refused(client.call("unlisted", json!({})), "UNKNOWN_TOOL");
    may(&mut client, w, "read", "~/notes.txt").unwrap();
    refused(may(&mut client, w, "read", "~/app/src/main.rs"), "GRANT_REVOKED");
    stopped(client.outside_calls([reading(README)]));
    w.hcp("revoke one --read notes.txt").finish().ok();
    refused(may(&mut client, w, "read", "~/notes.txt"), "GRANT_REVOKED");
    has(w.hcp("audit verify").finish().ok(), "intact");
}

#[apply(test!)]
fn a_grant_expires_with_the_agent_dead(w: &World) {
    let mut agent = Agent::own(w);
    let (mut client, mut probe) = (start(w, ""), w.confined("--name one"));
    let look = [read("notes.txt")];
    probe.fails(Errno::EACCES, look.clone());
    w.hcp("grant one --read notes.txt --expires 1h").finish().ok();
    probe.does(look.clone());
    w.hcp("grant one --read notes.txt --expires 3s").finish().ok();
    agent.dead_during(&mut client, |_| {
        eventually("the grant expires", || probe.run(&look[0]).is_err());
    });
    stopped(client.call("read", path("notes.txt")));
}
