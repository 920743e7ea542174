//! JavaScript and TypeScript, as written and as compilers leave them.

use tree_sitter::Node;

use super::{File, GLOBAL, children, field};

pub fn import(file: &mut File, node: Node) -> Vec<String> {
    let is_import = matches!(node.kind(), "import_statement" | "import_require_clause");
    let source = is_import.then(|| file.constant(field(node, &["source"])?)).flatten();
    let Some(module) = source.map(module).filter(|_| !file.text(node).starts_with("import type "))
    else {
        return Vec::new();
    };
    let mut parts = children(node);
    while let Some(part) = parts.pop() {
        match (part.kind(), field(part, &["name"])) {
            ("identifier", _) => drop(file.names.insert(file.text(part), module.clone())),
            ("import_specifier", Some(name)) => {
                let local = file.text(field(part, &["alias"]).unwrap_or(name));
                file.names.insert(local, join(module.clone(), file.text(name)));
            }
            _ => parts.extend(children(part)),
        }
    }
    vec![module]
}

/// One name for the modules that have one interface.
pub fn module(specifier: &str) -> String {
    match specifier.trim_start_matches("node:").trim_start_matches("npm:") {
        "fs/promises" | "fs-extra" | "graceful-fs" => "fs".into(),
        "https" | "http2" => "http".into(),
        other => other.into(),
    }
}

pub fn join(object: String, key: &str) -> String {
    match (object.strip_prefix(GLOBAL), key) {
        (_, "default" | "promises") => object,
        (Some(".globalThis" | ".global" | ".window"), _) => format!("{GLOBAL}.{key}"),
        (Some(".process"), _) => format!("process.{key}"),
        _ => format!("{object}.{}", key.strip_suffix("Sync").unwrap_or(key)),
    }
}

/// Whether a global is worth following through an alias.
pub fn is_built_in(name: &str) -> bool {
    matches!(name.strip_prefix(GLOBAL), Some(".process" | ".fetch" | ".Deno" | ".Bun"))
}

/// Whether a function returns its argument in another form.
pub fn is_wrapper(function: &str) -> bool {
    function.trim_end_matches(')').ends_with("promisify")
        || ["__toESM", "__importDefault", "__importStar", "_interopRequire"]
            .iter()
            .any(|helper| function.starts_with(helper))
}

/// The local names that `{ a, b: c, d = 1 }` gives to members of `object`.
pub fn destructure<'a>(file: &File<'a>, pattern: Node, object: &str) -> Vec<(&'a str, String)> {
    let bound = children(pattern).into_iter().filter(|part| part.kind() != "rest_pattern");
    let bound = bound.map(|part| {
        let key = field(part, &["key", "left"]).unwrap_or(part);
        let local = field(part, &["value"]).unwrap_or(key);
        (file.text(local), join(object.into(), file.text(key)))
    });
    bound.collect()
}
