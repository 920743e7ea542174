//! Explained denials: what the sandbox was refused, and the command that would allow it.

use std::fmt::Write;

use url::Url;

use crate::text::printable;
use crate::wire::{About, Note};

/// A server chooses the paths that it tries, so they are kept short and on one line.
const LONGEST_RESOURCE: usize = 300;

pub fn explain(about: &About, notes: &[Note], redirect: Option<&Url>) -> Option<String> {
    let mut text = notes.first().map(|_| "[hcp] The sandbox refused:".to_owned())?;
    for Note { action, resource, cause, right } in notes {
        let shown = &resource[..resource.floor_char_boundary(LONGEST_RESOURCE)];
        let _ = write!(text, "\n- {action} {}: {cause}.", printable(shown));
        let is_its_host = |url: &&Url| {
            url.host_str()
                .is_some_and(|host| resource == host || resource.starts_with(&format!("{host}:")))
        };
        if let Some(url) = redirect.filter(is_its_host) {
            let _ = write!(text, " It was redirected to {url}");
        }
        if let Some(command) =
            right.as_ref().filter(|_| shown == resource).and_then(|it| about.grant_command(it))
        {
            let _ = write!(text, " The user can allow it with: {command}");
        }
    }
    Some(text)
}
