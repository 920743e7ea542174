//! Showing what was learned as a diff, and saving it if the user agrees.

use std::io::{self, Write};
use std::path::Path;

use anyhow::{Result, bail};

use super::{LeftOut, Lesson, save};
use crate::host::locations::Locations;
use crate::onboard::spell;
use crate::onboard::terminal::{Terminal, yes_or_no};
use crate::onboard::user_file::UserFile;
use crate::policy::config::Config;
use crate::policy::pattern::Anchors;
use crate::policy::right::Right;
use crate::problem::Source;
use crate::text::printable;
use crate::wire::client::Client;
use crate::wire::{Change, Reply, Request};

/// How many unchanged rights, and how many that are left out, get a line of their own.
const SHOWN: usize = 10;

pub struct Offer<'a> {
    /// A config to add the rights to. With none they are stored, as by `hcp grant`.
    pub file: Option<&'a Path>,
    pub is_agreed: bool,
    pub out: &'a mut dyn Write,
}

impl Offer<'_> {
    pub async fn make(mut self, lessons: &[Lesson]) -> Result<()> {
        let locations = Locations::find()?;
        if lessons.iter().all(|lesson| lesson.rights.is_empty()) {
            writeln!(self.out, "There is nothing to add.")?;
        }
        for lesson in lessons {
            self.write_notes(lesson)?;
            match self.file {
                _ if lesson.rights.is_empty() => {}
                Some(path) => self.add_to_file(lesson, path, &locations.home)?,
                None => self.store(lesson, &locations).await?,
            }
        }
        Ok(())
    }

    async fn store(&mut self, lesson: &Lesson, locations: &Locations) -> Result<()> {
        let (server, principal) = (lesson.server.clone(), lesson.principal.clone());
        let line = |sign, right: &Right| {
            format!("{sign}{} {}", right.key(), spell(right, &locations.home))
        };
        let mut diff = vec![format!("--- {server}, now"), format!("+++ {server}, learned")];
        diff.extend(lesson.held.iter().take(SHOWN).map(|right| line(' ', right)));
        diff.extend(lesson.rights.iter().map(|right| line('+', right)));
        if !self.agrees(&diff, lesson)? {
            return Ok(());
        }
        let rights = lesson.rights.clone();
        let change = Change::Grant {
            rights,
            no_delete: lesson.no_delete,
            tools: Vec::new(),
            seconds: lesson.seconds,
        };
        let mut agent = Client::connect(&locations.agent()).await?;
        match agent.ask(&Request::Amend { principal, server, change }, &[]).await? {
            Reply::Changed { warnings, .. } => {
                warnings.iter().for_each(|it| tracing::warn!("{}", printable(it)))
            }
            other => bail!(other.unexpected()),
        }
        if lesson.rights.iter().any(|right| matches!(right, Right::Exec(_))) {
            writeln!(
                self.out,
                "A server that is running may need a restart to run a new program."
            )?;
        }
        Ok(writeln!(self.out, "Granted. `hcp revoke {}` takes rights back.", lesson.server)?)
    }

    fn add_to_file(&mut self, lesson: &Lesson, path: &Path, home: &Path) -> Result<()> {
        let (file, absolute) = (UserFile::read(path)?, std::path::absolute(path)?);
        let (name, old) = (&file.source.name, &file.source.text);
        let anchors = Anchors { home, base: absolute.parent().unwrap_or(home) };
        let has = Config::parse(&file.source, anchors)?
            .servers
            .remove(&lesson.server)
            .unwrap_or_default();
        // The file gets all of the server's rights: a path in it displaces those of a profile.
        let rights = lesson.held.iter().chain(&lesson.rights);
        let rights =
            rights.filter(|right| !has.grant.rights.iter().any(|(it, _)| right.is_given_by(it)));
        let rights: Vec<_> = rights.map(|right| (right.key(), spell(right, home))).collect();
        if rights.is_empty() {
            return Ok(writeln!(self.out, "{name} has these rights already.")?);
        }
        let no_delete = lesson.no_delete && !has.grant.no_delete;
        let new = save::with_rights(old, &lesson.server, &rights, no_delete)?;
        Config::parse(&Source::decode(name.clone(), new.as_bytes())?, anchors)?;
        if self.agrees(&save::diff(name, old, &new), lesson)? {
            file.replace(&new)?;
            writeln!(self.out, "Saved.")?;
        }
        Ok(())
    }

    fn agrees(&mut self, diff: &[String], lesson: &Lesson) -> Result<bool> {
        diff.iter().try_for_each(|line| writeln!(self.out, "{}", printable(line)))?;
        let is_agreed = match Terminal::find() {
            _ if self.is_agreed => true,
            Some(terminal) => yes_or_no(&terminal.ask("Save these rights? [y/N]")?) == Some(true),
            None => false,
        };
        if !is_agreed {
            writeln!(
                self.out,
                "Not saved. `hcp learn --name {} --yes` saves them.",
                lesson.server
            )?;
        }
        Ok(is_agreed)
    }

    fn write_notes(
        &mut self,
        Lesson { server, left_out, unlisted, .. }: &Lesson,
    ) -> io::Result<()> {
        for LeftOut { what, why } in left_out.iter().take(SHOWN) {
            writeln!(self.out, "{server}: left out {}: {why}", printable(what))?;
        }
        if let more @ 1.. = left_out.len().saturating_sub(SHOWN) {
            writeln!(self.out, "{server}: left out {more} more, which `hcp learn --json` lists")?;
        }
        if *unlisted != 0 {
            writeln!(
                self.out,
                "{server}: {unlisted} accesses came too fast to be named, so more may be needed"
            )?;
        }
        Ok(())
    }
}
