//! `env`, the private directories, and the permits that are devices.

use std::collections::BTreeMap;

use hcp_tests::prelude::*;
use nix::sys::stat::{Mode, SFlag, makedev, mknod};

fn variables(command: &mut Command) -> BTreeMap<String, String> {
    let listed = command.arg("env").finish().ok();
    let pairs = listed.lines().filter_map(|line| line.split_once('='));
    pairs.map(|(name, value)| (name.into(), value.into())).collect()
}

#[apply(test!)]
fn only_safe_and_granted_variables_pass(w: &World) {
    let dropped = ["API_TOKEN", "SSH_AUTH_SOCK", "NODE_OPTIONS", "LD_LIBRARY_PATH", "PASSED_TOO"];
    let mut command = w.exec("--env PASSED --env SET=a=b --env ABSENT");
    command.envs(dropped.map(|name| (name, "fake-secret")));
    let seen = variables(command.envs([("PASSED", "yes"), ("SET", "old"), ("TZ", "UTC")]));
    assert_eq!([&seen["PASSED"], &seen["SET"], &seen["TZ"]], ["yes", "a=b", "UTC"]);
    assert_eq!(seen["HOME"], w.expand("~"));
    for name in dropped.into_iter().chain(["ABSENT", "HCP_HOME"]) {
        assert!(!seen.contains_key(name), "{name} passed");
    }
}

#[apply(test!)]
fn the_value_of_a_variable_is_shown_nowhere(w: &World) {
    let mut probe = w.confined("--env TOKEN=fake-secret");
    probe.fails(Errno::EACCES, [read("notes.txt")]);
    for command in ["status", "status --json", "audit", &format!("why --all --name {}", w.name)] {
        assert!(!w.hcp(command).finish().ok().contains("fake-secret"), "hcp {command}");
    }
    let refused = w.exec("--env TO/KEN=fake-secret").arg("true").finish().exits(125);
    assert!(!refused.stderr.contains("fake-secret"), "{refused:?}");
}

#[apply(test!)]
fn the_cache_outlives_a_run_and_the_temporary_directory_does_not(w: &World) {
    let script = r#"echo kept >"$XDG_CACHE_HOME/a" && echo gone >"$TMPDIR/a" && echo "$TMPDIR""#;
    let temporary = w.exec("").args(["sh", "-c", script]).finish().ok();
    assert!(!Path::new(temporary.trim()).exists());
    let script = r#"read word <"$XDG_CACHE_HOME/a" && echo $word"#;
    assert_eq!(w.exec("").args(["sh", "-c", script]).finish().ok(), "kept\n");
    w.exec("--principal other").args(["sh", "-c", script]).finish().exits(2);
}

#[apply(test!)]
fn the_private_directories_of_another_server_are_closed(w: &World) {
    let mut other = w.confined(&format!("--name {}-other", w.name));
    let seen = other.run(&read("/proc/self/environ")).unwrap();
    let files = ["TMPDIR=", "XDG_STATE_HOME="].map(|name| {
        format!("{}/own", seen.split('\0').find_map(|it| it.strip_prefix(name)).unwrap())
    });
    other.does(files.iter().map(create));
    w.under("--read /tmp").refuses(protected(), files.iter().map(read)).unlike([read("notes.txt")]);
}

#[apply(test!)]
fn each_device_needs_its_own_permit(w: &World) {
    needs_guest_root();
    let devices = [
        ("camera", "/dev/video9"),
        ("microphone", "/dev/snd/pcmC9D0c"),
        ("speaker", "/dev/snd/pcmC9D0p"),
    ];
    fs::create_dir_all("/dev/snd").unwrap();
    for (_, path) in devices {
        // Each is `/dev/null` by another name.
        let _ = mknod(path, SFlag::S_IFCHR, Mode::S_IRWXU, makedev(1, 3));
    }
    for (permit, own) in devices {
        let others = devices.iter().filter(|(_, path)| *path != own);
        w.under(&format!("--permit {permit}"))
            .refuses(built_in("deny /dev"), others.map(|(_, path)| open(path, libc::O_RDWR)))
            .unlike([open(own, libc::O_RDWR)]);
    }
}
