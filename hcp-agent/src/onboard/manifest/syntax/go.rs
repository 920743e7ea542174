use tree_sitter::Node;

use super::{File, field};

pub fn import(file: &mut File, node: Node) -> Vec<String> {
    let is_import = node.kind() == "import_spec";
    let Some(path) = is_import.then(|| file.constant(field(node, &["path"])?)).flatten() else {
        return Vec::new();
    };
    let is_version =
        |part: &&str| part.strip_prefix('v').is_some_and(|it| it.parse::<u8>().is_ok());
    let usual = path.rsplit('/').find(|part| !is_version(part)).unwrap_or(path);
    let local = field(node, &["name"]).map_or(usual, |name| file.text(name));
    if local != "_" {
        file.names.insert(local, path.into());
    }
    vec![path.into()]
}
