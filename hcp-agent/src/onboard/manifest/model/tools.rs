//! The two tools through which a model sees the source.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::super::tree::Tree;

const PAGE_BYTES: usize = 32 << 10;
/// A bundle may be one line.
const LINE_BYTES: usize = 1000;

pub fn definitions() -> Value {
    let tool = |name: &str, description: &str, properties: Value| {
        let parameters =
            json!({ "type": "object", "properties": properties, "required": ["path"] });
        let function =
            json!({ "name": name, "description": description, "parameters": parameters });
        json!({ "type": "function", "function": function })
    };
    let path = json!({ "type": "string", "description": "Relative to the top directory" });
    json!([
        tool("list_directory", "List one level of the source", json!({ "path": path })),
        tool(
            "read_file",
            "Read a file, with line numbers",
            json!({ "path": path, "from_line": { "type": "integer" } })
        ),
    ])
}

pub fn call(tree: &Tree, function: &Value) -> String {
    // Some endpoints send the arguments as an object, and not as its text.
    let given = &function["arguments"];
    let parsed = given.as_str().and_then(|text| serde_json::from_str::<Value>(text).ok());
    let arguments = parsed.as_ref().unwrap_or(given);
    let path = arguments["path"].as_str().map(|path| path.trim_start_matches("./"));
    match (function["name"].as_str(), path) {
        (Some("list_directory"), Some(path)) => list(tree, path),
        (Some("read_file"), Some(path)) => {
            read(tree, path, arguments["from_line"].as_u64().unwrap_or(1))
        }
        _ => "error: the tools are list_directory and read_file, and each takes a `path`".into(),
    }
}

pub fn list(tree: &Tree, directory: &str) -> String {
    let prefix = match directory.trim_end_matches('/') {
        "" | "." => String::new(),
        directory => format!("{directory}/"),
    };
    let inside = tree.files().filter_map(|path| path.strip_prefix(&prefix));
    let names: BTreeSet<_> = inside.filter_map(|rest| rest.split_inclusive('/').next()).collect();
    match Vec::from_iter(names).join("\n") {
        names if names.is_empty() => "error: the source has no such directory".into(),
        names => names[..names.floor_char_boundary(PAGE_BYTES)].into(),
    }
}

fn read(tree: &Tree, path: &str, from: u64) -> String {
    let Ok(source) = tree.read(path) else { return "error: the source has no such file".into() };
    let mut page = String::new();
    for (line, number) in source.lines().zip(1..).skip_while(|(_, number)| *number < from) {
        if page.len() > PAGE_BYTES {
            return page + &format!("(to go on, pass from_line {number})");
        }
        page += &format!("{number}: {}\n", &line[..line.floor_char_boundary(LINE_BYTES)]);
    }
    page
}
