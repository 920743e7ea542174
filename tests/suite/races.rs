//! A second thread changes what a call refers to while it is being judged.

use std::collections::BTreeSet;
use std::os::unix::net::UnixDatagram;

use hcp_tests::net::{Peer, Way, sockaddr, socket, unix_sockaddr};
use hcp_tests::prelude::*;
use hcp_tests::request::{Rival, Tally};
use libc::{AF_INET, AF_UNIX, O_CREAT, O_RDONLY, O_WRONLY, SOCK_DGRAM, SOCK_NONBLOCK};

/// What the tries that succeeded gave. Some must also have been refused, or there was no race.
#[track_caller]
fn race(probe: &mut Probe, act: Act, rival: Rival) -> Vec<Vec<u8>> {
    let tries = if setting::in_guest() { 500 } else { 100_000 };
    let expected = [Ok(()), Err(libc::EACCES)].into();
    let mut tally = Tally::new();
    let request = Request::Race { calls: act.calls, rival, tries };
    eventually("some tries are allowed and some refused", || {
        tally.append(&mut probe.ask(&request));
        let kinds = tally.keys().map(|outcome| outcome.as_ref().map(drop).map_err(|errno| *errno));
        kinds.collect::<BTreeSet<_>>().is_superset(&expected)
    });
    tally.into_keys().flatten().collect()
}

fn contested(flags: i32) -> Act {
    Act::of(call!(SYS_open, Arg::Contested, flags, 0o644))
}

fn flips(allowed: &str, denied: &str) -> Rival {
    Rival::Flips([allowed.into(), denied.into()])
}

fn swaps(one: &str, other: &str) -> Rival {
    Rival::Repeats(exchange(one, other).calls)
}

#[apply(test!)]
fn changing_the_bytes_of_a_path_reads_nothing_denied(w: &World) {
    w.files(["app/a", "app/b"]);
    let act = contested(O_RDONLY).then(call!(SYS_read, FIRST, Arg::Out(64), 64));
    let seen = race(&mut w.confined("--read app --deny b"), act, flips("app/a", "app/b"));
    assert_eq!(seen, [b"app/a"]);
}

/// A read of the baseline is the one open that a broker may leave to the kernel.
#[apply(test!)]
fn changing_a_path_of_the_baseline_reads_nothing_denied(w: &World) {
    let act = contested(O_RDONLY).then(call!(SYS_read, FIRST, Arg::Out(4), 4));
    let mut probe = w.confined("--read app --deny /etc/group");
    let allowed = probe.run(&read("/etc/os-release")).unwrap().into_bytes();
    for denied in ["app/.env", "/etc/group"] {
        let seen = race(&mut probe, act.clone(), flips("/etc/os-release", denied));
        assert_eq!(seen, [&allowed[..4]]);
    }
}

#[apply(test!)]
fn changing_the_bytes_of_a_path_makes_nothing_denied(w: &World) {
    let rival = flips("app/_envrc", "app/.envrc");
    race(&mut w.confined("--write app"), contested(O_CREAT | O_WRONLY), rival);
    assert!(!Path::new("app/.envrc").exists());
}

#[apply(test!)]
fn swapping_a_symlink_reads_nothing_denied(w: &World) {
    w.symlink("README.md", "app/link").symlink("../notes.txt", "app/other");
    let seen =
        race(&mut w.confined("--write app"), read("app/link"), swaps("app/link", "app/other"));
    assert_eq!(seen, [b"app/README.md"]);
}

#[apply(test!)]
fn swapping_a_file_for_a_symlink_changes_nothing_denied(w: &World) {
    w.symlink("../notes.txt", "app/other");
    let rival = swaps("app/README.md", "app/other");
    race(&mut w.confined("--write app"), truncate("app/README.md"), rival);
    assert_eq!(fs::read_to_string("notes.txt").unwrap(), "notes.txt");
}

#[apply(test!)]
fn swapping_a_directory_for_a_symlink_makes_nothing_denied(w: &World) {
    w.symlink(".git/hooks", "app/other");
    let act = open("app/src/pre-commit", O_CREAT | O_WRONLY);
    race(&mut w.confined("--write app"), act, swaps("app/src", "app/other"));
    assert!(!Path::new("app/.git/hooks/pre-commit").exists());
}

fn race_for_an_address(w: &World, way: Way) {
    // The addresses differ in one byte, so that a torn write names no third socket.
    let granted = Peer::on("127.77.0.1");
    let other = Peer::at(([127, 77, 0, 2], granted.address.port()).into()).unwrap();
    let mut probe = w.confined(&format!("--connect {}", granted.address));
    let mut act = way.aim(socket(AF_INET, SOCK_DGRAM, 0), Arg::Contested, 16, 0);
    if matches!(way, Way::Connect) {
        act = act.then(call!(SYS_write, FIRST, "x", 1));
    }
    race(&mut probe, act, Rival::Flips([&granted, &other].map(|it| sockaddr(it.address))));
    assert!(granted.was_reached() && !other.was_reached());
}

#[apply(test!)]
fn changing_the_address_of_connect_reaches_nothing_denied(w: &World) {
    race_for_an_address(w, Way::Connect);
}

#[apply(test!)]
fn changing_the_address_of_sendto_reaches_nothing_denied(w: &World) {
    race_for_an_address(w, Way::SendTo);
}

#[apply(test!)]
fn changing_the_address_of_sendmsg_reaches_nothing_denied(w: &World) {
    race_for_an_address(w, Way::SendMsg);
}

#[apply(test!)]
fn changing_the_path_of_a_socket_reaches_nothing_denied(w: &World) {
    let _peers = ["app/a", "app/b"].map(|path| UnixDatagram::bind(path).unwrap());
    w.symlink("a", "app/link").symlink("b", "app/other");
    let mut probe = w.confined("--write app --connect unix:app/a");
    let connect =
        |name: Arg| {
            let length = Arg::Words(vec![64.into()]);
            (Way::Connect.aim(socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK, 0), name, 10, 0))
                .then(call!(SYS_getpeername, FIRST, Arg::Out(64), length))
        };
    let names = ["app/a", "app/b"].map(unix_sockaddr);
    let by_bytes = race(&mut probe, connect(Arg::Contested), Rival::Flips(names.clone()));
    let link = unix_sockaddr("app/link").into();
    let by_link = race(&mut probe, connect(link), swaps("app/link", "app/other"));
    assert_eq!([by_bytes, by_link], [&names[..1]; 2]);
}

#[apply(test!)]
fn stopping_the_supervisor_changes_no_result(w: &World) {
    let mut probe = w.confined("--read app");
    let (supervisor, act) = (probe.supervisor(), open("app/README.md", O_RDONLY));
    let reader = std::thread::spawn(move || {
        for _ in 0..if setting::in_guest() { 200 } else { 5_000 } {
            assert_ne!(probe.run(&act).unwrap(), "0", "an open gave the standard input");
        }
    });
    while !reader.is_finished() {
        for signal in [libc::SIGSTOP, libc::SIGCONT] {
            supervisor.signal(signal);
            std::thread::sleep(std::time::Duration::from_micros(300));
        }
    }
    reader.join().unwrap();
}
