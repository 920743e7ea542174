//! The part of a package manager's configuration that says where packages come from.

use std::collections::BTreeSet;
use std::path::PathBuf;

use url::Url;

/// Words in the name of a setting that holds a credential, or names a file that does.
const SECRET_NAMES: [&str; 6] = ["auth", "password", "username", "token", "key", "client"];

#[derive(Default)]
pub struct Settings {
    pub variables: Vec<(String, String)>,
    /// The text of a config file, and the variable that tells the installer where it is.
    pub file: Option<(&'static str, String)>,
}

impl Settings {
    /// Each setting's name and value. A line that continues another has no name.
    fn pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        let lines = self.file.iter().flat_map(|(_, text)| text.lines());
        let lines = lines.filter(|line| !line.trim_start().starts_with('#'));
        let variables = self.variables.iter().map(|(name, value)| (&**name, &**value));
        variables.chain(lines.map(|line| match line.split_once('=') {
            Some((name, value)) if !name.contains("://") => (name, value),
            _ => ("", line),
        }))
    }

    fn words(&self) -> impl Iterator<Item = &str> {
        let words = self.pairs().flat_map(|(_, value)| value.split([' ', '\n', '"', '\'', ',']));
        // uv gives an index a name by writing NAME=URL.
        words.map(|word| match word.split_once('=') {
            Some((name, url)) if !name.contains('/') => url,
            _ => word,
        })
    }

    fn urls(&self) -> impl Iterator<Item = Url> {
        self.words().filter_map(|word| Url::parse(word).ok())
    }

    /// As values of `connect`. Only its exact name reaches a registry on a private address.
    pub fn hosts(&self) -> BTreeSet<String> {
        let host = |url: Url| Some(format!("{}:{}", url.host()?, url.port_or_known_default()?));
        self.urls().filter_map(host).collect()
    }

    /// Certificates, and directories of packages.
    pub fn paths(&self) -> BTreeSet<PathBuf> {
        let files = self.urls().filter(|url| url.scheme() == "file");
        let files = files.filter_map(|url| url.to_file_path().ok());
        let paths = self.words().filter(|word| word.starts_with('/')).map(PathBuf::from);
        files.chain(paths).filter(|path| path.parent().is_some() && path.exists()).collect()
    }

    pub fn has_credentials(&self) -> bool {
        let is_secret = |name: &str| SECRET_NAMES.iter().any(|it| name.to_lowercase().contains(it));
        let has_login = |url: Url| {
            !url.username().is_empty() || url.password().is_some() || url.query().is_some()
        };
        self.pairs().any(|(name, _)| is_secret(name)) || self.urls().any(has_login)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hosts_and_credentials_are_found_in_each_managers_spelling() {
        for (text, hosts, has_credentials) in [
            (
                "registry=http://127.0.0.1:8/\n@a:registry=https://a.test",
                "127.0.0.1:8 a.test:443",
                false,
            ),
            ("//a.test/:_authToken=fake", "", true),
            ("[[index]]\nurl = \"https://u:fake@a.test/simple\"", "a.test:443", true),
            ("urls = [\n  'https://a.test/?k=fake',\n]", "a.test:443", true),
            ("index=own=http://[::1]/simple\n# https://u:fake@b.test", "[::1]:80", false),
        ] {
            let settings = Settings { file: Some(("", text.into())), ..Settings::default() };
            assert_eq!(Vec::from_iter(settings.hosts()).join(" "), hosts);
            assert_eq!(settings.has_credentials(), has_credentials, "{text}");
        }
    }
}
