//! Each server that has a profile does its real work, with `hcp run --` in front and little else.

use hcp_tests::prelude::*;

use super::sdk::{Sdk, peer};

fn npm(w: &World, rights: &str, name: &str) -> Command {
    let prefix = peer(&format!("@modelcontextprotocol/server-{name}"));
    let mut command = w.sandbox("run", rights);
    command.arg(prefix.join(format!("node_modules/.bin/mcp-server-{name}")));
    command
}

fn pip(w: &World, rights: &str, package: &str) -> Command {
    let mut command = w.sandbox("run", rights);
    command.arg(peer(package).join("bin").join(package));
    command
}

/// Emulation is slow, so a guest runs only the three that use leases, and only on one kernel.
fn also_in_one_guest() {
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let is_chosen = release.starts_with("6.12") && setting::enforcer() == Enforcer::Bpf;
    needs(!setting::in_guest() || is_chosen, "the host, or bpf on Linux 6.12");
}

fn on_the_host() {
    needs(!setting::in_guest(), "more speed than a guest has");
}

fn granted(w: &World, rights: &str, command: &[&str]) -> Vec<String> {
    let listed = w.hcp(&format!("why --all --json {rights} --")).args(command).finish().ok();
    let rules = listed.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let rules = rules.filter(|rule| rule["origin"] == "grant");
    let home = w.home.to_str().unwrap();
    rules.map(|rule| rule["rule"].as_str().unwrap().replace(home, "~")).collect()
}

#[apply(test!)]
fn filesystem_works_in_the_directory_that_it_is_given(w: &World) {
    also_in_one_guest();
    let mut sdk = Sdk::start(w, npm(w, "", "filesystem").arg("~/app"));
    assert_eq!(sdk.does("read_text_file", json!({ "path": "README.md" })), "app/README.md");
    sdk.does("create_directory", json!({ "path": "docs/new" }));
    sdk.does("write_file", json!({ "path": "docs/new/a.md", "content": "one" }));
    let edits = json!([{ "oldText": "one", "newText": "two" }]);
    sdk.does("edit_file", json!({ "path": "docs/new/a.md", "edits": edits }));
    sdk.does("move_file", json!({ "source": "docs/new/a.md", "destination": "src/b.md" }));
    assert_eq!(fs::read_to_string("app/src/b.md").unwrap(), "two");
    let both = sdk.does("read_multiple_files", json!({ "paths": ["src/b.md", "src/main.rs"] }));
    assert!(both.contains("two") && both.contains("app/src/main.rs\n"), "{both}");
    assert!(
        sdk.does("search_files", json!({ "path": ".", "pattern": "**/*.rs" })).contains("main.rs")
    );
    assert!(sdk.does("directory_tree", json!({ "path": "." })).contains("b.md"));
    assert_eq!(w.denials().len(), 0, "{:#?}", w.denials());

    sdk.maps_each(&["path", "paths", "source", "destination"], "~/notes.txt");
    sdk.is_refused("read_text_file", json!({ "path": ".env" }), "built-in deny");
    sdk.is_refused("write_file", json!({ "path": ".git/hooks/x", "content": "" }), "built-in deny");
    sdk.finish();
}

#[apply(test!)]
fn git_commits_in_the_repository_that_it_is_given(w: &World) {
    also_in_one_guest();
    w.file(".gitconfig", "[user]\nname = test\nemail = test@example.com\n").files(["repo/a.txt"]);
    let git =
        |line: &str| w.command("git").args(["-C", "repo"]).args(line.split(' ')).finish().ok();
    for line in ["init -b main", "add .", "commit -m first"] {
        git(line);
    }
    w.file("repo/a.txt", "changed\n");
    let mut sdk = Sdk::start(w, pip(w, "", "mcp-server-git").args(["--repository", "repo"]));
    let mut call = |tool, mut arguments: Value| {
        arguments["repo_path"] = json!(w.home.join("repo"));
        sdk.does(tool, arguments)
    };
    assert!(call("git_status", json!({})).contains("a.txt"));
    assert!(call("git_diff_unstaged", json!({})).contains("+changed"));
    call("git_create_branch", json!({ "branch_name": "work" }));
    call("git_checkout", json!({ "branch_name": "work" }));
    call("git_add", json!({ "files": ["a.txt"] }));
    call("git_commit", json!({ "message": "second" }));
    assert!(call("git_log", json!({})).contains("second"));
    assert!(call("git_show", json!({ "revision": "HEAD" })).contains("+changed"));
    assert_eq!(git("log --format=%s work"), "second\nfirst\n");
    sdk.maps_each(&["repo_path"], "~/app");
    sdk.finish();
}

#[apply(test!)]
fn fetch_reads_the_page_that_a_call_names_and_no_other_host(w: &World) {
    also_in_one_guest();
    let page = "<html><body><h1>Title</h1><p>Some words.</p></body></html>";
    let (site, other) = (Site::on("127.0.0.1", page), Site::on("127.0.0.1", page));
    let rights = format!("--connect {} --connect {}", site.address, other.address);
    let mut sdk = Sdk::start(w, pip(w, &rights, "mcp-server-fetch").arg("--allow-private-ips"));
    let text = sdk.does("fetch", json!({ "url": site.url("/page") }));
    assert!(text.contains("Some words.") && !text.contains("<p>"), "{text}");
    let redirect = site.url(&format!("/to/{}", other.url("/page")));
    sdk.is_refused("fetch", json!({ "url": redirect }), "no call in flight names it");
    assert_eq!(other.visits(), [""; 0]);
    sdk.does("fetch", json!({ "url": other.url("/page") }));
    sdk.finish();
}

#[apply(test!)]
fn memory_keeps_its_graph_between_runs(w: &World) {
    on_the_host();
    let entities =
        json!({ "entities": [{ "name": "kept", "entityType": "t", "observations": [] }] });
    let mut first = Sdk::start(w, &npm(w, "", "memory"));
    first.does("create_entities", entities.clone());
    first.finish();
    assert!(Sdk::start(w, &npm(w, "", "memory")).does("read_graph", json!({})).contains("kept"));

    let mut chosen =
        Sdk::start(w, npm(w, "", "memory").env("MEMORY_FILE_PATH", w.home.join("g.jsonl")));
    chosen.does("create_entities", entities);
    assert!(fs::read_to_string("g.jsonl").unwrap().contains("kept"));
}

#[apply(test!)]
fn sqlite_writes_the_database_that_it_is_given(w: &World) {
    on_the_host();
    let mut sdk = Sdk::start(w, pip(w, "", "mcp-server-sqlite").args(["--db-path", "app/a.db"]));
    sdk.does("create_table", json!({ "query": "CREATE TABLE t (word)" }));
    sdk.does("write_query", json!({ "query": "INSERT INTO t VALUES ('kept')" }));
    assert!(sdk.does("read_query", json!({ "query": "SELECT * FROM t" })).contains("kept"));
    let copy = sdk.call("write_query", json!({ "query": "VACUUM INTO 'app/copy.db'" }));
    assert!(
        copy.unwrap_or_else(|error| error).contains("[hcp]") && !Path::new("app/copy.db").exists()
    );
    assert!(String::from_utf8_lossy(&fs::read("app/a.db").unwrap()).contains("kept"));
}

#[apply(test!)]
fn time_needs_only_the_baseline(w: &World) {
    on_the_host();
    let python = peer("mcp-server-time").join("bin/python");
    let mut sdk = Sdk::start(w, w.sandbox("run", "").arg(python).args(["-m", "mcp_server_time"]));
    let zones =
        json!({ "source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo" });
    assert!(sdk.does("convert_time", zones).contains("21:00"));
    // `python -m` tries to list its working directory.
    assert!(w.denials().iter().all(|it| Path::new(&it.resource) == w.home), "{:#?}", w.denials());
}

#[apply(test!)]
fn everything_sees_only_granted_variables_and_hosts(w: &World) {
    on_the_host();
    let site = Site::on("127.0.0.1", "words");
    let mut server = npm(w, &format!("--env SHOWN --connect {}", site.address), "everything");
    let mut sdk = Sdk::start(w, server.env("SHOWN", "1").env("HIDDEN", "1"));
    let variables = sdk.does("get-env", json!({}));
    assert!(variables.contains("SHOWN") && !variables.contains("HIDDEN"), "{variables}");
    sdk.does("gzip-file-as-resource", json!({ "data": site.url("/file") }));
    assert_eq!(site.visits(), ["/file"]);
    sdk.maps_each(&["data"], &Site::on("127.0.0.1", "").url("/"));
}

#[apply(test!)]
fn playwright_drives_chromium(w: &World) {
    on_the_host();
    let site =
        Site::on("127.0.0.1", "<html><title>Shown</title><script>document.write(6 * 7)</script>");
    let program = peer("@playwright/mcp").join("node_modules/@playwright/mcp/cli.js");
    let mut server = w.sandbox("run", &format!("--read app --connect {}", site.address));
    let mut sdk = Sdk::start(w, server.arg("node").arg(program));
    assert!(sdk.does("browser_navigate", json!({ "url": site.url("/") })).contains("Shown"));
    let text = json!({ "function": "() => document.body.innerText" });
    assert!(sdk.does("browser_evaluate", text).contains("42"));
    sdk.does("browser_take_screenshot", json!({}));
    sdk.maps_each(&["filename", "paths"], "~/notes.txt");
    sdk.maps_each(&["url"], &Site::on("127.0.0.1", "").url("/"));
    sdk.finish();
}

#[apply(test!)]
fn rights_that_name_a_place_replace_those_of_the_arguments(w: &World) {
    let files = ["npx", "-y", "@modelcontextprotocol/server-filesystem@1", "app"];
    assert_eq!(granted(w, "", &files), ["write ~/app"]);
    assert_eq!(granted(w, "--read app/src", &files), ["read ~/app/src"]);
    assert_eq!(granted(w, "--env A --deny x", &files), ["write ~/app", "deny x", "env A"]);
    assert_eq!(granted(w, "", &["uvx", "mcp-server-fetch"]), ["connect *"]);
    assert_eq!(granted(w, "--connect a.test", &["uvx", "mcp-server-fetch"]), ["connect a.test"]);
}

#[apply(test!)]
fn a_users_tool_table_merges_over_the_profiles(w: &World) {
    w.file("p.toml", "[servers.files.tools]\nwrite_file = { approve = true }\nmove_file = false");
    let ask = |call: &str| {
        let command = "npx @modelcontextprotocol/server-filesystem app";
        w.hcp(&format!("why --policy p.toml call {call} -- {command}")).finish().stdout
    };
    assert!(ask("read_text_file path=README.md").starts_with("allow"));
    assert!(ask("write_file path=README.md").contains("APPROVAL_REQUIRED"));
    assert!(ask("write_file path=~/notes.txt").contains("RESOURCE_DENIED"));
    assert!(ask("move_file source=a destination=b").contains("CAPABILITY_DENIED"));
}

#[apply(test!)]
fn a_package_that_claims_a_name_gets_only_what_the_user_typed(w: &World) {
    w.script("own/bin/mcp-server-fetch", "#!/bin/sh").script("own/bin/mcp-server-git", "#!/bin/sh");
    w.file("own/package.json", r#"{"name": "@playwright/mcp"}"#).file("own/cli.js", "");
    w.file("mcp_server_fetch.py", "");
    let python = peer("mcp-server-fetch").join("bin/python");
    for command in [
        &["own/bin/mcp-server-fetch"][..],
        &["node", "own/cli.js"],
        &[python.to_str().unwrap(), "-m", "mcp_server_fetch"],
        &["npx", "mcp-server-fetch"],
        &["npx", "@playwright/mcp@npm:other"],
        &["uvx", "--from", "other", "mcp-server-fetch"],
        &["uvx", "--index-url", "https://other.test/", "mcp-server-fetch"],
    ] {
        assert_eq!(granted(w, "", command), [""; 0], "{command:?}");
    }
    assert_eq!(granted(w, "", &["own/bin/mcp-server-git", "-r", "app"]), ["write ~/app"]);
    fs::remove_file("mcp_server_fetch.py").unwrap();
    assert_eq!(
        granted(w, "", &[python.to_str().unwrap(), "-m", "mcp_server_fetch"]),
        ["connect *"]
    );
}
