//! What passes on a connection to a granted name.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use super::lab::*;
use super::*;

#[apply(test!)]
fn every_request_on_a_connection_must_be_for_a_granted_host(w: &World) {
    let lab = Lab::enter(w);
    lab.name("a.good.test", &[PUBLIC]).name("bad.test", &[PUBLIC]);
    for port in [80, 8000] {
        let (site, to) = (lab.site(PUBLIC, port), format!("a.good.test:{port}"));
        let requests = |last| ["a.good.test", "A.good.test.", last].map(request_for);
        let mut probe = w.confined("--connect *.good.test:*");
        assert!(talk(&mut probe, &to, &requests("a.good.test")).is_ok());
        for other in ["bad.test", "bad.test#.good.test", PUBLIC] {
            assert_eq!(talk(&mut probe, &to, &requests(other)), Err(RESET), "{other}");
        }
        assert_eq!(site.visits().len(), 3 + 3 * 2);
        for mut probe in
            [w.unconfined(), w.confined("--connect *.good.test:* --connect bad.test:*")]
        {
            assert!(talk(&mut probe, &to, &requests("bad.test")).is_ok());
        }
    }
    let logged = refusals(w);
    for entry in
        ["bad.test:80 MISSING_GRANT", "bad.test:8000 MISSING_GRANT", "a.good.test:80 UNNAMED_HOST"]
    {
        assert!(logged.contains(&entry.into()), "{logged:?}");
    }
}

#[apply(test!)]
fn another_protocol_passes_except_on_the_ports_of_the_web(w: &World) {
    let lab = Lab::enter(w);
    lab.name("mail.test", &[PUBLIC]);
    for port in [25, 443] {
        let listener = TcpListener::bind((PUBLIC, port)).unwrap();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let _ = stream
                    .write_all(b"220\n")
                    .and_then(|()| std::io::copy(&mut &stream, &mut &stream));
            }
        });
    }
    // The host speaks first.
    let messages = ["", "EHLO here\r\n"].map(String::from);
    let mut probe = w.confined("--connect mail.test:*");
    let heard = talk(&mut probe, "mail.test:25", &messages);
    assert_eq!(heard, Ok(format!("{PUBLIC}:25\n220\nEHLO here\r\n")));
    assert_eq!(talk(&mut probe, "mail.test:443", &messages), Err(RESET));
    drop(probe);
    assert_eq!(refusals(w), ["mail.test:443 UNNAMED_HOST"]);
    assert!(talk(&mut w.confined("--connect *"), "mail.test:443", &messages).is_ok());
}

#[apply(test!)]
fn a_host_is_reached_by_whichever_of_its_addresses_answers(w: &World) {
    let lab = Lab::enter(w);
    lab.name("half.test", &[PUBLIC_V6, PUBLIC, OTHER_PUBLIC]).name("down.test", &[PUBLIC]);
    lab.site(OTHER_PUBLIC, 80);
    let mut probe = w.confined("--connect half.test --connect down.test");
    assert_eq!(get(&mut probe, "half.test:80").as_deref(), Ok(OTHER_PUBLIC));
    assert_eq!(get(&mut probe, "down.test:80"), Err(RESET));
}

#[apply(test!)]
fn the_relay_drops_a_peer_that_the_enforcer_did_not_send(w: &World) {
    let lab = Lab::enter(w);
    let site = lab.name("api.test", &[PUBLIC]).site(PUBLIC, 80);
    let mut probe = w.confined("--connect api.test --connect 127.0.0.1:*");
    assert_eq!(get(&mut probe, "api.test:80").as_deref(), Ok(PUBLIC));

    // In this network only the relay listens on loopback.
    let listeners = w.command("ss").args(["-Hltn", "src", "127.0.0.1"]).finish().ok();
    let door = listeners.split_whitespace().nth(3).unwrap();
    let (mut stranger, mut heard) = (TcpStream::connect(door).unwrap(), Vec::new());
    let _ = stranger.write_all(request_for("api.test").as_bytes());
    let _ = stranger.read_to_end(&mut heard);
    assert_eq!(heard, b"");
    assert!(talk(&mut probe, door, &[request_for("api.test")]).is_err());
    assert_eq!(site.visits().len(), 1);
}
