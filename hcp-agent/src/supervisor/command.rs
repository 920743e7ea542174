//! Command lines that do not mean what they would outside a sandbox.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::policy::runner::Runner;
use crate::problem::{Place, Problem};

/// Programs that only ask something else to do the work, and what that is.
#[rustfmt::skip]
const DELEGATES: &[(&[&str], &str)] = &[
    (
        &["docker", "docker-compose", "podman", "podman-compose", "nerdctl", "ctr", "kubectl",
          "lxc", "incus", "distrobox", "toolbox"],
        "a container runtime",
    ),
    (&["systemd-run", "machinectl", "run0", "pkexec", "snap"], "a system service"),
    (&["flatpak", "flatpak-spawn"], "Flatpak's portal"),
    (&["ssh"], "another machine"),
    (&["sudo", "doas", "su"], "a process with another user's rights"),
];

/// Options of `uv run` that are about bringing the environment up to date, which is not done here.
#[rustfmt::skip]
const UV_IGNORED: &[&str] = &[
    "-q", "--quiet", "--frozen", "--locked", "--no-sync", "--offline", "--no-dev", "--all-extras",
    "--no-progress", "--native-tls",
];
const UV_IGNORED_VALUED: &[&str] = &["--extra", "--group", "--package", "--python", "-p"];

fn name(command: &[OsString]) -> &str {
    command.first().and_then(|program| Path::new(program).file_name()?.to_str()).unwrap_or("")
}

/// Confining a client would look like confining the server that it starts.
pub fn refuse_delegates(command: &[OsString]) -> Result<(), Problem> {
    let name = name(command);
    let Some((_, to)) = DELEGATES.iter().find(|(names, _)| names.contains(&name)) else {
        return Ok(());
    };
    Err(Problem::new(format!("`{name}` hands the work to {to}, outside the sandbox"))
        .help("give hcp the server's own command, or run hcp where the server runs")
        .at(&Place::argument(name)))
}

/// What `uv run` would run in a project, and where. `None` for any other command.
pub fn in_project(
    command: &[OsString],
    directory: &Path,
) -> Result<Option<(Vec<OsString>, PathBuf)>, Problem> {
    let is_run = name(command) == "uv" && command.iter().any(|word| word == "run");
    if !is_run || Runner::parse(command)?.is_some() {
        return Ok(None);
    }
    let (mut directory, mut project, mut is_run) = (directory.to_owned(), None, false);
    let mut words = command[1..].iter();
    let target = loop {
        let Some(word) = words.next().and_then(|word| word.to_str()) else {
            return Err(Problem::new("`uv run` is given nothing to run").help("name the server"));
        };
        let (option, joined) = word.split_once('=').map_or((word, None), |(a, b)| (a, Some(b)));
        let mut value = || joined.map(PathBuf::from).or_else(|| words.next().map(PathBuf::from));
        match option {
            "run" if !is_run => is_run = true,
            "--directory" => directory.extend(value()),
            "--project" => project = value(),
            "-m" | "--module" => break "-m",
            option if option == "--" || UV_IGNORED.contains(&option) => {}
            option if UV_IGNORED_VALUED.contains(&option) => drop(value()),
            option if option.starts_with('-') => {
                return Err(Problem::new(format!("hcp cannot follow `uv run {option}`"))
                    .help("drop the option; add what the server needs to its project")
                    .at(&Place::argument(option)));
            }
            _ if is_run => break word,
            _ => return Ok(None),
        }
    };
    let start = directory.join(project.unwrap_or_default());
    let programs = environment(&start)?.join("bin");
    let mut command: Vec<OsString> = match target {
        _ if target == "-m" || target.ends_with(".py") => {
            vec![programs.join("python").into(), target.into()]
        }
        _ => vec![programs.join(target).into()],
    };
    command.extend(words.cloned());
    Ok(Some((command, directory)))
}

/// Syncing would run the project's build with the user's rights, so it is left to the user.
fn environment(start: &Path) -> Result<PathBuf, Problem> {
    let start = start.canonicalize().map_err(|error| {
        Problem::new(format!("cannot use {}: {error}", start.display())).help("check the path")
    })?;
    let chosen = std::env::var_os("UV_PROJECT_ENVIRONMENT").unwrap_or(".venv".into());
    let mut candidates = start.ancestors().map(|above| above.join(&chosen));
    candidates.find(|it| it.join("pyvenv.cfg").is_file()).ok_or_else(|| {
        Problem::new(format!("{} has no virtual environment", start.display()))
            .help("run `uv sync` there first")
    })
}
