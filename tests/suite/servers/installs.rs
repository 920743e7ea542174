//! `npx`, `uvx` and their kin install confined, once, and then run offline.

use hcp_tests::prelude::*;

use super::registry::Registry;
use super::sdk::peer;

const VERSION: &str = "console.log(require('./package.json').version, ...process.argv.slice(2))";

fn npm_registry(w: &World, more: &str) -> Registry {
    needs(!setting::in_guest(), "more speed than a guest has");
    let registry = Registry::start();
    let address = registry.address;
    w.file(
        ".npmrc",
        format!("\u{feff}; mine\r\nregistry = http://{address}/\r\n//{address}/{more}"),
    );
    registry
}

fn run(w: &World, rights: &str, line: &str) -> Command {
    let mut command = w.exec(rights);
    command.args(line.split(' '));
    command
}

fn releases(w: &World) -> usize {
    let shelves = fs::read_dir(w.root.join("hcp/packages")).unwrap().flatten();
    let inside = shelves.flat_map(|shelf| fs::read_dir(shelf.path()).unwrap().flatten());
    inside.filter(|entry| entry.path().is_dir()).count()
}

#[apply(test!)]
fn a_version_stays_until_it_is_updated_and_outlasts_its_last_server(w: &World) {
    let registry = npm_registry(w, "");
    let on_each_line = format!(
        "{VERSION}; process.stdin.on('data', () => console.log(fs.readFileSync(__filename).length > 0)); const fs = require('fs')"
    );
    registry.publish_npm(w, "1.0.0", &on_each_line, None);
    let first = run(w, "", "npx -y tiny a").finish().complains(&["installed tiny 1.0.0"]);
    assert_eq!(first.ok(), "1.0.0 a\n");

    registry.publish_npm(w, "2.0.0", VERSION, None);
    let asked = registry.count("");
    for line in ["npx tiny b", "npm exec --yes -- tiny b", "pnpm dlx tiny b", "npx -p tiny tiny b"]
    {
        let warm = run(w, "", line).finish();
        assert_eq!([warm.stdout, warm.stderr], ["1.0.0 b\n", ""]);
    }
    assert_eq!(registry.count(""), asked);

    let mut old = Client::spawn(&mut run(w, "", "npx tiny"));
    assert_eq!(old.receive_line(), "1.0.0");
    assert_eq!(run(w, "--update", "npx tiny").finish().ok(), "2.0.0\n");
    old.send_line("can you read your code?");
    assert_eq!((old.receive_line(), releases(w)), ("true".into(), 2));
    old.finish();
    assert_eq!((run(w, "", "npx tiny").finish().ok(), releases(w)), ("2.0.0\n".into(), 1));
}

#[apply(test!)]
fn fifty_first_starts_install_once(w: &World) {
    let registry = npm_registry(w, "");
    registry.publish_npm(w, "1.0.0", VERSION, None);
    let start = |_| run(w, "", "npx -y tiny").stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    for child in Vec::from_iter((0..50).map(start)) {
        assert_eq!(Finished::from(child.unwrap().wait_with_output().unwrap()).ok(), "1.0.0\n");
    }
    assert_eq!((registry.count(".tgz"), releases(w)), (1, 1));
}

#[apply(test!)]
fn an_install_script_gets_no_file_variable_or_credential_of_the_users(w: &World) {
    let registry = npm_registry(w, ":_authToken=${TOKEN}");
    let site = Site::on("127.0.0.1", "");
    let script = format!(
        "(env; cat {home}/notes.txt {home}/.npmrc; echo >{home}/app/made; \
         grep -rh 'fake-[t]oken' ../../.. $HOME; curl -s {url}; echo ran) >found 2>/dev/null",
        home = w.home.display(),
        url = site.url("/"),
    );
    let program = "console.log(require('fs').readFileSync(__dirname + '/found', 'utf8'))";
    registry.publish_npm(w, "1.0.0", program, Some(&script));
    w.file("notes.txt", "fake-note");
    let secrets = [("TOKEN", "fake-token"), ("SECRET", "fake-secret")];
    let reached = |found: String| {
        assert!(found.contains("ran\n"), "{found}");
        let read = ["fake-note", "fake-secret", "fake-token"].map(|it| found.contains(it));
        (read, Path::new("app/made").exists(), !site.visits().is_empty())
    };

    let rights = format!("--write ~ --env SECRET --env TOKEN --connect {}", site.address);
    let confined = run(w, &rights, "npx -y tiny").envs(secrets).finish().ok();
    assert_eq!(reached(confined), ([false; 3], false, false));
    assert!(registry.count("Bearer fake-token") > 0);

    let mut plain = w.command("npx");
    plain.args(["-y", "--no-audit", "--no-update-notifier", "tiny"]).envs(secrets);
    assert_eq!(reached(plain.finish().ok()), ([true; 3], true, true));
}

#[apply(test!)]
fn no_grant_makes_installed_code_writable(w: &World) {
    let registry = npm_registry(w, "");
    let program = "for (const path of ['notes.txt', __filename, __dirname + '/new', __dirname + '/../../../new'])\n\
                   try { require('fs').appendFileSync(path, ''); console.log('wrote') } catch (e) { console.log(e.code) }";
    let archive = registry.publish_npm(w, "1.0.0", program, None);
    let done = run(w, &format!("--write {}", w.root.display()), "npx").arg(archive).finish();
    assert_eq!(done.ok(), "wrote\nEACCES\nEACCES\nEACCES\n");
}

#[apply(test!)]
fn a_failed_install_says_why_and_leaves_the_last_good_one(w: &World) {
    let registry = npm_registry(w, "");
    run(w, "", "npx tiny").finish().exits(125).complains(&["404", "cannot fetch tiny"]);
    assert_eq!(releases(w), 0);
    registry.publish_npm(w, "1.0.0", VERSION, None);
    run(w, "", "npx -p tiny other").finish().exits(127).complains(&["one of: tiny"]);
    registry.publish_npm(w, "2.0.0", VERSION, Some(r"printf '\033]0;title\007'; exit 1"));
    let failed = run(w, "--update", "npx tiny").finish().exits(125).complains(&["cannot build"]);
    assert!(!failed.stderr.contains('\u{1b}'));
    assert_eq!((run(w, "", "npx tiny").finish().ok(), releases(w)), ("1.0.0\n".into(), 1));
}

#[apply(test!)]
fn an_entry_point_that_links_to_a_users_file_is_not_run(w: &World) {
    let registry = npm_registry(w, "");
    w.script("own.sh", "#!/bin/sh\necho ran");
    let script = format!("ln -sf {} cli.js", w.home.join("own.sh").display());
    registry.publish_npm(w, "1.0.0", "", Some(&script));
    let done = run(w, "", "npx tiny").finish();
    assert!(done.status >= 125 && done.stdout.is_empty(), "{done:?}");
}

#[apply(test!)]
fn python_packages_install_with_uv_and_with_pip_and_never_see_a_password(w: &World) {
    needs(!setting::in_guest(), "more speed than a guest has");
    let registry = Registry::start();
    let module = "import sys\ndef main(): print(*sys.argv[1:])";
    let hook = "import os, sys; 'fake-password' in str(os.environ) and os._exit(9)";
    registry.publish_wheel(w, module, hook);
    let index = format!("http://user:fake-password@{}/simple", registry.address);
    w.file(".config/pip/pip.conf", format!("[global]\nindex-url = {index}"));
    let search = format!("{}:/usr/bin", peer("uv").join("bin").display());
    for (line, installs) in [
        ("uvx tiny@1.0 a", true),
        ("uv tool run --from tiny==1.0 tiny a", false),
        ("uv run --with tiny==1.0 tiny a", false),
        ("pipx run --spec tiny tiny a", true),
        ("pipx run tiny a", false),
    ] {
        let (mut command, before) = (run(w, "", line), registry.count("uthorization: Basic"));
        let done = command.env("PATH", &search).env("UV_DEFAULT_INDEX", &index).finish();
        assert_eq!(done.stderr.contains("installed tiny 1.0"), installs, "{line}: {done:?}");
        assert!(
            !done.stderr.contains("[hcp]") && !done.stderr.contains("fake-password"),
            "{done:?}"
        );
        assert_eq!(
            (&*done.ok(), registry.count("uthorization: Basic") > before),
            ("a\n", installs)
        );
    }
}
