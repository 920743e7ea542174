//! The denies that hold inside every granted tree.

use std::path::{Path, PathBuf};

use hcp_common::{DenyClass, Rights};

use super::pattern::Pattern;
use super::rule::{Deny, Effect, Origin, Policy};

/// Key stores and credential files.
#[rustfmt::skip]
const UNREADABLE: &[&str] = &[
    ".ssh", ".gnupg", ".password-store", ".pki", "*.kdbx", ".config/age", ".config/sops",
    "~/.local/share/keyrings", "~/.local/share/kwalletd", ".config/op", ".config/1Password",
    ".aws", ".azure", ".oci", ".kube", ".config/gcloud", ".config/doctl", ".config/rclone",
    ".docker/config.json", ".config/containers", ".terraformrc", ".terraform.d", ".vault-token",
    ".netrc", ".git-credentials", ".config/gh", ".config/glab-cli", ".config/hub", ".boto", ".s3cfg",
    "~/.config/git/credentials", ".npmrc", ".pypirc", ".cargo/credentials", ".cargo/credentials.toml",
    ".gem/credentials", ".m2/settings.xml", "~/.gradle/gradle.properties", ".pgpass", ".my.cnf",
    "~/.cache/huggingface/token", ".Xauthority",
    ".env", ".env.local", ".env.dev", ".env.development", ".env.development.local", ".env.test",
    ".env.test.local", ".env.staging", ".env.prod", ".env.production", ".env.production.local",
    ".bash_history", ".zsh_history", ".python_history", ".psql_history", ".mysql_history",
    // Browser and mail profiles, and the packaged copies of them.
    ".mozilla", ".thunderbird", ".librewolf", ".config/mozilla", ".config/google-chrome",
    ".config/chromium", ".config/BraveSoftware", ".config/microsoft-edge", ".config/vivaldi",
    ".config/opera", "~/.var/app", "~/snap/chromium",
    // MCP clients keep their own tokens, and those of other servers, in these.
    ".claude.json", ".claude/.credentials.json", ".config/Claude", ".config/Code", ".config/Cursor",
    "~/.cursor/mcp.json", "~/.codex", "~/.gemini",
    "/etc/shadow", "/etc/shadow-", "/etc/gshadow", "/etc/gshadow-", "/etc/ssh", "/etc/ssl/private",
    "/etc/pki/tls/private", "/run/secrets", "/run/credentials", "/proc/kcore",
    // Disks, input devices and other terminals. The baseline and the permits lift what they give.
    "/dev",
];

/// Whatever runs later, outside the sandbox.
#[rustfmt::skip]
const UNWRITABLE: &[&str] = &[
    ".profile", ".bashrc", ".bash_profile", ".bash_login", ".bash_logout", ".bash_aliases",
    ".bashrc.d", ".zshenv", ".zprofile", ".zshrc", ".zlogin", ".zlogout", ".oh-my-zsh", ".kshrc",
    ".cshrc", ".tcshrc", ".config/fish", ".config/nushell", ".inputrc", ".tmux.conf",
    ".pam_environment", ".xinitrc", ".xprofile", ".xsession", ".xsessionrc",
    ".envrc", ".config/direnv", "~/.local/share/direnv",
    // `commondir` and `config.worktree` make git take its config from elsewhere.
    ".git/hooks", ".git/config", ".git/modules", "commondir", "config.worktree", ".gitconfig",
    ".config/git", ".husky", ".githooks", ".pre-commit-config.yaml", ".hg/hgrc",
    ".vscode", "*.code-workspace", ".idea", ".zed", ".devcontainer", ".vimrc", ".vim", ".exrc",
    ".nvim.lua", ".config/nvim", ".emacs", ".emacs.d", ".dir-locals.el", ".gdbinit",
    ".config/autostart", ".config/systemd", ".config/environment.d", "~/.local/share/systemd",
    "~/.local/share/applications", "~/.local/share/dbus-1", ".local/bin", "~/bin", ".cargo/bin",
    ".cargo/env", ".cargo/config", ".cargo/config.toml",
    ".mcp.json", ".claude", ".cursor", ".codex", ".gemini", ".codeium",
    "/etc", "/boot", "/usr", "/proc", "/sys", "/run/systemd", "/run/udev", "/var/spool/cron",
];

/// Adds the built-in denies. `homes` are the directories that `~` may mean.
pub fn add_denies(policy: &mut Policy, homes: &[PathBuf]) {
    for (list, rights) in [(UNREADABLE, Rights::ALL), (UNWRITABLE, Rights::MODIFY)] {
        for pattern in list.iter().flat_map(|entry| patterns(entry, homes)) {
            let deny = Deny::new(pattern, DenyClass::BuiltIn, rights);
            policy.push(Origin::BuiltIn, Effect::Deny(deny));
        }
    }
    // A `.git` that is a file says where the hooks are.
    let git_file = Deny::new(Pattern::Name(".git".into()), DenyClass::BuiltIn, Rights::MODIFY);
    policy.push(Origin::BuiltIn, Effect::Deny(Deny { files_only: true, ..git_file }));
}

/// Adds a deny that nothing lifts, on a file of hcp's own.
pub fn seal(policy: &mut Policy, path: &Path, rights: Rights) {
    let deny = Deny::new(Pattern::Prefix(path.to_owned()), DenyClass::Sealed, rights);
    policy.push(Origin::BuiltIn, Effect::Deny(deny));
}

/// The patterns that one entry of a built-in list stands for.
pub fn patterns(entry: &str, homes: &[PathBuf]) -> Vec<Pattern> {
    if let Some(rest) = entry.strip_prefix("~/") {
        return homes.iter().map(|home| Pattern::Prefix(home.join(rest))).collect();
    }
    vec![match (entry.strip_prefix('*'), entry.split_once('/')) {
        (Some(suffix), _) => Pattern::Suffix(suffix.into()),
        (_, None) => Pattern::Name(entry.into()),
        (_, Some(("", _))) => Pattern::Prefix(entry.into()),
        (_, Some((first, second))) => Pattern::Pair(first.into(), second.into()),
    }]
}

#[cfg(test)]
mod tests {
    use super::super::pattern::Anchors;
    use super::*;

    #[test]
    fn every_entry_means_what_a_users_deny_would() {
        let home = PathBuf::from("/home/u");
        for entry in UNREADABLE.iter().chain(UNWRITABLE) {
            let typed = Pattern::parse(entry, Anchors { home: &home, base: &home }).unwrap();
            assert_eq!(patterns(entry, std::slice::from_ref(&home)), [typed]);
        }
    }
}
