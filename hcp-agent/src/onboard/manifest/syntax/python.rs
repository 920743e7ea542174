use tree_sitter::Node;

use super::{File, field};

pub fn import(file: &mut File, node: Node) -> Vec<String> {
    if !matches!(node.kind(), "import_statement" | "import_from_statement") {
        return Vec::new();
    }
    let from = field(node, &["module_name"]).map(|module| file.text(module));
    let mut modules = Vec::new();
    for item in node.children_by_field_name("name", &mut node.walk()) {
        let name = file.text(field(item, &["name"]).unwrap_or(item));
        let whole = from.map_or(name.into(), |from| format!("{from}.{name}"));
        let top = name.split('.').next().unwrap_or(name);
        match field(item, &["alias"]) {
            Some(alias) => file.names.insert(file.text(alias), whole.clone()),
            None if from.is_some() => file.names.insert(name, whole.clone()),
            None => file.names.insert(top, top.into()),
        };
        modules.push(whole);
    }
    if modules.is_empty() {
        modules.extend(from.map(str::to_owned));
    }
    modules
}
