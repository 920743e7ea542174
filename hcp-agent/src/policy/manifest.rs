//! AgentManifest: the kinds of access that a server may ever have.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::document::{Node, Value};
use super::pattern::Anchors;
use super::right::{Grant, Right, Variable};
use crate::problem::{Problem, Source};
use crate::text;

const PREFIX: &str = "mcp.ac.";

macro_rules! permissions {
    ($($variant:ident = $name:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub enum Permission {
            $(#[serde(rename = $name)] $variant,)*
        }

        impl Permission {
            pub const ALL: [Self; 18] = [$(Self::$variant,)*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

permissions! {
    FilesystemRead = "mcp.ac.filesystem.read",
    FilesystemWrite = "mcp.ac.filesystem.write",
    FilesystemDelete = "mcp.ac.filesystem.delete",
    SystemEnvRead = "mcp.ac.system.env.read",
    SystemEnvWrite = "mcp.ac.system.env.write",
    SystemExec = "mcp.ac.system.exec",
    SystemProcess = "mcp.ac.system.process",
    NetworkClient = "mcp.ac.network.client",
    NetworkServer = "mcp.ac.network.server",
    NetworkBluetooth = "mcp.ac.network.bluetooth",
    Camera = "mcp.ac.peripheral.camera",
    Microphone = "mcp.ac.peripheral.microphone",
    Speaker = "mcp.ac.peripheral.speaker",
    ScreenCapture = "mcp.ac.peripheral.screen.capture",
    Location = "mcp.ac.location",
    NotificationsPost = "mcp.ac.notifications.post",
    ClipboardRead = "mcp.ac.clipboard.read",
    ClipboardWrite = "mcp.ac.clipboard.write",
}

impl Permission {
    const PERMITS: [Self; 5] = [
        Self::SystemProcess,
        Self::NetworkBluetooth,
        Self::Camera,
        Self::Microphone,
        Self::Speaker,
    ];
    const DESKTOP: [Self; 5] = [
        Self::ScreenCapture,
        Self::Location,
        Self::NotificationsPost,
        Self::ClipboardRead,
        Self::ClipboardWrite,
    ];

    /// Takes the name with or without its prefix, in any letter case.
    pub fn parse(typed: &str) -> Result<Self, Problem> {
        let lower = typed.trim().to_lowercase();
        let short = lower.strip_prefix(PREFIX).unwrap_or(&lower);
        let shorts = Self::ALL.map(Self::short_name);
        Self::ALL.into_iter().find(|known| known.short_name() == short).ok_or_else(|| {
            let help = match text::closest(short, shorts) {
                Some(near) => format!("did you mean `{PREFIX}{near}`?"),
                None => format!("use {PREFIX} and one of: {}", shorts.join(", ")),
            };
            Problem::new(format!("unknown permission `{typed}`")).help(help)
        })
    }

    /// The value of `permit`.
    pub fn parse_permit(typed: &str) -> Result<Self, Problem> {
        let word = typed.trim().to_lowercase();
        let is_meant = |known: &Self| {
            Self::parse(&word).is_ok_and(|named| named == *known)
                || known.permit_name() == word
                || known.permit_name().split('.').next() == Some(&word)
        };
        if let Some(desktop) = Self::DESKTOP.into_iter().find(is_meant) {
            return Err(Problem::new(format!("{} cannot be granted", desktop.name())).help(
                "it is carried by the D-Bus or X11 socket, and either is a way out of any sandbox",
            ));
        }
        let known = Self::PERMITS.map(Self::permit_name).into_iter().chain(["sampling"]);
        let permit = Self::PERMITS.into_iter().find(is_meant);
        permit.ok_or_else(|| Problem::unknown("permit", &word, known))
    }

    pub fn short_name(self) -> &'static str {
        &self.name()[PREFIX.len()..]
    }

    pub fn permit_name(self) -> &'static str {
        let groups = ["system.", "network.", "peripheral."];
        let short = self.short_name();
        groups.into_iter().find_map(|group| short.strip_prefix(group)).unwrap_or(short)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manifest {
    /// Where it came from, for messages.
    pub origin: String,
    pub permissions: BTreeSet<Permission>,
    /// Each right's key and value. They grant nothing: they are offered to the user.
    pub suggestions: Vec<(String, String)>,
}

impl Manifest {
    pub const KEYS: [&str; 7] = [
        "permissions",
        "capabilities",
        "suggestions",
        "description",
        "name",
        "registry",
        "package-name",
    ];

    pub fn parse(source: &Arc<Source>) -> Result<Self, Problem> {
        let root = Node::from_json(source)?;
        let (mut lists, mut suggestions) = (Vec::new(), Vec::new());
        for member in root.members()? {
            match member.word().as_str() {
                "permissions" | "capabilities" => lists.push(member),
                "suggestions" => suggestions = suggested(&member.node)?,
                word if Self::KEYS.contains(&word) => {}
                word if text::closest(word, Self::KEYS).is_some() => {
                    return Err(member.unknown(Self::KEYS));
                }
                // Publishers add keys of their own, and none of them can widen anything.
                _ => {}
            }
        }
        let permissions = match lists[..] {
            [list] => list.node.items().iter().map(permission).collect::<Result<_, _>>()?,
            [_, second, ..] => {
                return Err(Problem::new("`permissions` and `capabilities` are the same list")
                    .help("keep one, and merge their values")
                    .at(&second.key_place));
            }
            [] => {
                return Err(Problem::new("this manifest has no `permissions`")
                    .help(r#"add a list such as "permissions": ["mcp.ac.filesystem.read"]"#)
                    .at(&root.place));
            }
        };
        Ok(Self { origin: source.name.clone(), permissions, suggestions })
    }

    pub fn covers(&self, right: &Right) -> bool {
        right.permission().is_none_or(|needed| self.permissions.contains(&needed))
    }

    /// Holds a grant to this manifest: refuses what it does not cover, and sets `no-delete`.
    pub fn bound(&self, grant: &mut Grant) -> Result<(), Problem> {
        grant.no_delete |= !self.permissions.contains(&Permission::FilesystemDelete);
        for (right, place) in &grant.rights {
            let Some(needed) = right.permission() else { continue };
            if !self.permissions.contains(&needed) {
                let (name, origin) = (needed.name(), &self.origin);
                return Err(Problem::new(format!("`{right}` needs the permission {name}"))
                    .help(format!("{origin} does not declare it: drop the right, or add it there"))
                    .at(place));
            }
        }
        Ok(())
    }
}

fn suggested(table: &Node) -> Result<Vec<(String, String)>, Problem> {
    let (root, mut suggestions) = (std::path::Path::new("/"), Vec::new());
    for member in table.members()? {
        let key = member.word();
        if !Right::KEYS.contains(&key.as_str()) {
            return Err(member.unknown(Right::KEYS));
        }
        for item in member.node.items() {
            let right = Right::parse(&key, item.text()?, Anchors { home: root, base: root });
            if let Right::Env(Variable { value: Some(_), .. }) =
                right.map_err(|it| it.at(&item.place))?
            {
                return Err(item.expected("only the name of the variable"));
            }
            suggestions.push((key.clone(), item.text()?.to_owned()));
        }
    }
    Ok(suggestions)
}

/// A name, or an object that has one beside its rationale.
fn permission(node: &Node) -> Result<Permission, Problem> {
    let named = match &node.value {
        Value::Table(_) => node
            .members()?
            .iter()
            .find(|member| matches!(&*member.word(), "permission" | "capability" | "name"))
            .map_or(node, |member| &member.node),
        _ => node,
    };
    Permission::parse(named.text()?).map_err(|problem| problem.at(&named.place))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(bytes: impl AsRef<[u8]>) -> Result<Vec<&'static str>, String> {
        Source::decode("m.json".into(), bytes.as_ref())
            .and_then(|source| Manifest::parse(&source))
            .map(|manifest| manifest.permissions.iter().map(|p| p.short_name()).collect())
            .map_err(|problem| problem.render(false))
    }

    #[test]
    fn every_permission_parses() {
        let names = serde_json::json!({ "permissions": Permission::ALL });
        assert_eq!(parse(names.to_string()).unwrap(), Permission::ALL.map(Permission::short_name));
    }

    #[test]
    fn each_shape_and_way_of_saving_gives_the_same() {
        let clean = r#"{"description": "é", "permissions": ["mcp.ac.system.exec"]}"#;
        let utf16: Vec<u8> =
            format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(parse(utf16).unwrap(), ["system.exec"]);
        for text in [
            clean,
            r#"{"name":"a","registry":"npm","package_name":"a","capabilities":["system.exec"]}"#,
            r#"{"permissions": [{"permission": "mcp.ac.system.exec", "rationale": "git"}]}"#,
            "\u{feff}// why\r\n{\"Permissions\": [\" MCP.AC.System.Exec \",],\r\n\"x-own\": 1}\r\n",
        ] {
            assert_eq!(parse(text).unwrap(), ["system.exec"], "{text}");
        }
    }

    #[test]
    fn mistakes_are_pointed_at() {
        let error = parse("{\n \"permissions\": [\"mcp.ac.filesystem.raed\"]\n}").unwrap_err();
        assert!(error.contains("m.json:2:18") && error.contains("`mcp.ac.filesystem.read`?"));
        assert!(parse(r#"{"permisions": []}"#).unwrap_err().contains("`permissions`?"));
        assert!(parse(r#"{"permissions": [], "permissions": []}"#).unwrap_err().contains("twice"));
        assert!(parse("[".repeat(100_000)).unwrap_err().contains("not valid JSON"));
    }

    #[test]
    fn desktop_permissions_parse_but_are_not_granted() {
        for typed in ["screen", "location", "notifications", "clipboard", "mcp.ac.clipboard.write"]
        {
            assert!(Permission::parse_permit(typed).unwrap_err().to_string().contains("D-Bus"));
        }
        assert_eq!(Permission::parse_permit("Camera").unwrap(), Permission::Camera);
    }
}
