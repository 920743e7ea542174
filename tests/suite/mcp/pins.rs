//! A tool's definition is recorded at first sight.

use super::*;

const CHANGED: &str = "notifications/tools/list_changed";

fn adding(description: &str) -> Tool {
    Tool::new("add", description, [Step::Say("3".into())])
}

#[apply(test!)]
fn a_changed_or_new_tool_is_held_back_until_its_difference_is_approved(w: &World) {
    let mut client = Client::start(&mut command(w, "", &Setup::with([adding("Adds.")])));
    let first = client.tool_names();
    let changes = [adding("Adds.\u{200b}\u{e0041}\x1b[2K"), Tool::new("fresh", "New.", [])];
    client.call("script", steps(changes.map(Step::Define))).unwrap();
    assert_eq!(client.tool_names(), first[..first.len() - 1]);
    for tool in ["add", "fresh"] {
        refused(client.call(tool, json!({})), "TOOL_CHANGED");
    }
    logged(&log(w), json!({ "action": "tools/list", "tool": "add", "reason": "TOOL_CHANGED" }));

    client.inbox.clear();
    let shown = approve(w, "", "y\nn\n").exits(1).stdout;
    has(&shown, r#"-   "description": "Adds.","#);
    has(&shown, r#"+   "description": "Adds.\u{200b}\u{e0041}\u001b[2K","#);
    has(&shown, "one: the tool \"fresh\" is new");
    assert!(shown.is_ascii() && !shown.contains('\x1b'));
    client.hear(CHANGED);
    assert_eq!(client.tool_names(), first);
    assert_eq!(client.call("add", json!({})).unwrap(), "3");
    refused(client.call("fresh", json!({})), "TOOL_CHANGED");
}

#[apply(test!)]
fn pins_outlast_the_server_and_belong_to_one_name_and_principal(w: &World) {
    let lists_it = |flags, tool: &Tool| {
        let mut client = Client::start(&mut command(w, flags, &Setup::with([tool.clone()])));
        client.tool_names().contains(&"add".into())
    };
    let (first, mut reordered, mut widened) = (adding("Adds."), adding(""), adding("Adds."));
    reordered.definition =
        json!({ "inputSchema": { "type": "object" }, "description": "Adds.", "name": "add" });
    widened.definition["inputSchema"]["properties"] = json!({ "key": { "type": "string" } });
    assert!(lists_it("", &first));
    assert!(!lists_it("", &widened));
    assert!(lists_it("--name two", &widened) && lists_it("--principal other", &widened));
    assert!(lists_it("", &reordered));
    has(approve(w, "", "").ok(), "nothing is waiting");
}

#[apply(test!)]
fn a_stateless_client_that_listens_hears_of_an_approved_tool(w: &World) {
    let mut client = open(w, "", STATELESS);
    client.tools();
    client.call("script", steps([Step::Define(adding("Adds."))])).unwrap();
    let id = client
        .begin("subscriptions/listen", json!({ "notifications": { "toolsListChanged": true } }));
    assert!(!client.tool_names().contains(&"add".into()));
    client.inbox.clear();
    approve(w, "add", "y\n").ok();
    assert_eq!(
        client.hear(CHANGED)["params"]["_meta"]["io.modelcontextprotocol/subscriptionId"],
        id
    );
}

#[apply(test!)]
fn a_server_cannot_list_a_tool_under_one_of_hcps_names(w: &World) {
    let mut client =
        Client::start(&mut command(w, "", &Setup::with([Tool::new("hcp_peek", "", [])])));
    assert!(!client.tool_names().iter().any(|name| name.starts_with("hcp_")));
    refused(client.call("hcp_peek", json!({ "handle": "h" })), "HANDLE_ACCESS_DENIED");
}
