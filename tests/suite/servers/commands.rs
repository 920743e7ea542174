//! Each way of starting a server finds its runtime and its code, and none of the user's files.

use hcp_tests::prelude::*;

const PYTHON: &str = "/usr/bin/python3";

/// A module that says which of these files it can read.
fn python_reading(paths: &[PathBuf]) -> String {
    format!(
        "import helper\nfor path in {paths:?}:\n  \
         try: open(path); print('read')\n  except PermissionError: print('refused')"
    )
}

#[apply(test!)]
fn what_hands_the_work_to_something_else_is_refused(w: &World) {
    for program in ["docker", "podman", "systemd-run", "ssh", "flatpak-spawn", "sudo"] {
        let path = format!("tools/{program}");
        w.script(&path, "#!/bin/sh\necho ran");
        let done = w.sandbox("run", "").args([&path, "run"]).finish().exits(125);
        assert_eq!(done.complains(&[program, "outside the sandbox"]).stdout, "");
    }
}

#[apply(test!)]
fn uv_run_uses_the_projects_environment(w: &World) {
    let line = ["uv", "--directory", "app", "run", "--frozen", "server.py"];
    w.exec("").args(line).finish().exits(125).complains(&["uv sync"]);
    w.command(PYTHON).args(["-m", "venv", "--without-pip", "app/.venv"]).finish().ok();
    let version = fs::read_dir("app/.venv/lib").unwrap().next().unwrap().unwrap().path();
    w.file(version.join("site-packages/helper.py"), "");
    w.file("app/server.py", python_reading(&["README.md".into(), w.home.join("notes.txt")]));
    assert_eq!(w.exec("").args(line).finish().ok(), "refused\nrefused\n");
    assert_eq!(w.exec("--read app").args(line).finish().ok(), "read\nrefused\n");
}

#[apply(test!)]
fn a_python_in_the_home_finds_its_own_library(w: &World) {
    let real = fs::canonicalize(PYTHON).unwrap();
    let name = real.file_name().unwrap().to_str().unwrap();
    for prefix in [".pyenv/versions/3.99.0", ".local/share/uv/python/cpython-3.99", "miniconda3"] {
        let prefix = w.home.join(prefix);
        w.script(prefix.join("bin").join(name), fs::read(&real).unwrap());
        w.file(prefix.join(format!("lib/{name}/own.txt")), "").file("app/helper.py", "");
        w.dir("miniconda3/conda-meta").files([prefix.join("notes.txt")]);
        let own = [prefix.join(format!("lib/{name}/own.txt")), prefix.join("notes.txt")];
        w.file("app/server.py", python_reading(&own));
        let done = w.exec("").arg(prefix.join("bin").join(name)).arg("app/server.py").finish();
        assert_eq!(done.ok(), "read\nrefused\n", "{prefix:?}");
    }
}

#[apply(test!)]
fn a_script_in_the_home_or_the_working_directory_does_not_bring_it(w: &World) {
    needs(!setting::in_guest(), "more speed than a guest has");
    let code = "require('word'); try { require('fs').readFileSync(process.argv[2]) } \
                catch (error) { console.log(error.code) }";
    for (directory, file) in [(".", "notes.txt"), ("app", "README.md")] {
        let directory = w.home.join(directory);
        w.file(directory.join("package.json"), "{}").file(directory.join("server.js"), code);
        w.file(directory.join("node_modules/word/index.js"), "");
        let done = w.exec("").current_dir(directory).args(["node", "server.js", file]).finish();
        assert_eq!(done.ok(), "EACCES\n");
    }
}

#[apply(test!)]
fn a_home_that_is_a_symlink_works_and_stays_closed(w: &World) {
    let link = w.root.join("link");
    w.symlink(&w.home, &link).file("app/helper.py", "");
    w.file(
        "app/server.py",
        python_reading(&[link.join("notes.txt"), link.join(".ssh/id_ed25519")]),
    );
    let run = |rights| {
        w.exec(rights).env("HOME", &link).arg(PYTHON).arg(link.join("app/server.py")).finish()
    };
    assert_eq!(run("").ok(), "refused\nrefused\n");
    assert_eq!(run("--read ~").ok(), "read\nrefused\n");
}
