//! Which names resolve, and to what.

use super::lab::*;
use super::*;

#[apply(test!)]
fn a_name_is_granted_alone_and_on_its_own_ports(w: &World) {
    let lab = Lab::enter(w);
    lab.name("api.test", &[PUBLIC]).name("db.test", &[OTHER_PUBLIC]);
    lab.name("sub.api.test", &[PUBLIC]).name("a.b.corp.test", &[PUBLIC]);
    for port in [80, 443, 8080] {
        lab.site(PUBLIC, port);
        lab.site(OTHER_PUBLIC, port);
    }
    let rights = "--connect api.test --connect db.test:8080";
    let mut probe = w.confined(rights);
    for (to, page) in
        [("api.test:80", PUBLIC), ("API.test.:443", PUBLIC), ("db.test:8080", OTHER_PUBLIC)]
    {
        assert_eq!(get(&mut probe, to).as_deref(), Ok(page), "{to}");
    }
    let heard = talk(&mut probe, "api.test:80", &[]);
    assert_eq!(heard, Ok(format!("{PUBLIC}:80\n")), "the peer that the program sees");
    drop(probe);

    let hosts = [
        ("a.b.corp.test:80", UNKNOWN),
        ("api.test:8080", Errno::EACCES),
        ("db.test:80", Errno::EACCES),
        ("sub.api.test:80", UNKNOWN),
    ];
    let more =
        "--connect a.b.corp.test --connect api.test:* --connect db.test --connect sub.api.test";
    let names = ["a.b.corp.test", "api.test:8080", "db.test:80", "sub.api.test"];
    assert_eq!(refused(w, rights, &hosts, more), names.map(|it| format!("{it} MISSING_GRANT")));
    let fixes: String = w.denials().into_iter().filter_map(|it| it.fix).collect();
    assert!(fixes.contains("--connect api.test:8080") && fixes.contains("--connect sub.api.test"));
}

#[apply(test!)]
fn a_suffix_covers_the_names_beneath_it_on_either_family(w: &World) {
    let lab = Lab::enter(w);
    lab.name("a.b.cdn.test", &[PUBLIC]).name("six.cdn.test", &[PUBLIC_V6]);
    lab.name("cdn.test", &[PUBLIC]).name("badcdn.test", &[PUBLIC_V6]);
    lab.site(PUBLIC, 80);
    lab.site(PUBLIC_V6, 80);
    let mut probe = w.confined("--connect *.cdn.test");
    assert_eq!(get(&mut probe, "a.b.cdn.test:80").as_deref(), Ok(PUBLIC));
    assert_eq!(get(&mut probe, "six.cdn.test:80").as_deref(), Ok(PUBLIC_V6));
    assert_eq!(talk(&mut probe, "six.cdn.test:80", &[]), Ok(format!("[{PUBLIC_V6}]:80\n")));
    assert_eq!(get(&mut probe, "absent.cdn.test:80"), Err(UNKNOWN));
    drop(probe);
    let hosts = [("cdn.test:80", UNKNOWN), ("badcdn.test:80", UNKNOWN)];
    let logged = refused(w, "--connect *.cdn.test", &hosts, "--connect *");
    assert_eq!(logged, ["badcdn.test MISSING_GRANT", "cdn.test MISSING_GRANT"]);
}

#[apply(test!)]
fn only_a_host_that_is_named_may_have_a_private_address(w: &World) {
    let lab = Lab::enter(w);
    let addresses = [PRIVATE, PRIVATE_V6, LINK_LOCAL, "127.0.0.1", "::1"];
    let sites = addresses.map(|address| lab.site(address, 80));
    lab.site(PUBLIC, 80);
    let names = ["a", "b", "c", "d", "e", "mapped"].map(|it| format!("{it}.corp.test"));
    for (name, address) in names.iter().zip(addresses.into_iter().chain(["::ffff:10.9.0.1"])) {
        lab.name(name, &[address]);
    }
    lab.name("mixed.corp.test", &[PRIVATE, PUBLIC]);

    let mut probe = w.confined("--connect *");
    assert_eq!(get(&mut probe, "mixed.corp.test:80").as_deref(), Ok(PUBLIC));
    assert_eq!(get(&mut probe, &format!("{PUBLIC}:80")).as_deref(), Ok(PUBLIC));
    for name in &names {
        assert_eq!(get(&mut probe, &format!("{name}:80")), Err(UNKNOWN), "{name}");
    }
    drop(probe);
    assert_eq!(refusals(w), names.clone().map(|it| format!("{it} PRIVATE_ADDRESS")));
    let literals = sites.iter().map(|site| net::connect(site.address));
    w.confined("--connect *:*").fails(Errno::EACCES, literals);
    assert!(sites.iter().all(|site| site.visits().is_empty()));

    let with_ports = names.clone().map(|it| format!("{it}:80"));
    let hosts = with_ports.each_ref().map(|to| (to.as_str(), UNKNOWN));
    refused(
        w,
        "--connect *.corp.test",
        &hosts,
        &names.map(|it| format!("--connect {it} ")).concat(),
    );
}

#[apply(test!)]
fn a_private_address_is_lost_with_the_grant_that_named_its_host(w: &World) {
    let lab = Lab::enter(w);
    lab.name("db.corp.test", &[PRIVATE]).site(PRIVATE, 80);
    let mut probe = w.confined("--connect *.corp.test");
    w.hcp(&format!("grant {} --connect db.corp.test", w.name)).finish().ok();
    assert_eq!(get(&mut probe, "db.corp.test:80").as_deref(), Ok(PRIVATE));
    w.hcp(&format!("revoke {} --connect db.corp.test", w.name))
        .finish()
        .complains(&["*.corp.test"]);
    let remembered = talk(&mut probe, &format!("{PRIVATE}:80"), &[request_for("db.corp.test")]);
    assert_eq!(remembered, Err(RESET));
}

#[apply(test!)]
fn no_query_leaves_for_a_name_that_is_not_granted(w: &World) {
    let lab = Lab::enter(w);
    lab.name("api.test", &[PUBLIC]).name("secret.other.test", &[PUBLIC]).site(PUBLIC, 80);
    for options in ["edns0", "use-vc"] {
        lab.configure("resolv.conf", &format!("nameserver {RESOLVER}\noptions {options}\n"));
        assert_eq!(get(&mut w.confined(""), "secret.other.test:80"), Err(UNKNOWN), "{options}");
        assert_eq!(lab.take_queries(), [""; 0]);

        let mut probe = w.confined("--connect api.test");
        assert_eq!(get(&mut probe, "secret.other.test:80"), Err(UNKNOWN), "{options}");
        assert_eq!(get(&mut probe, "api.test:80").as_deref(), Ok(PUBLIC), "{options}");
        assert_eq!(lab.take_queries(), ["api.test"; 2]);

        assert_eq!(get(&mut w.unconfined(), "secret.other.test:80").as_deref(), Ok(PUBLIC));
        assert_eq!(lab.take_queries(), ["secret.other.test"; 2]);
    }
    assert_eq!(refusals(w), ["secret.other.test MISSING_GRANT"]);
}

#[apply(test!)]
fn the_resolver_may_be_set_by_a_symlink_with_search_domains(w: &World) {
    let lab = Lab::enter(w);
    lab.name("wiki.corp.test", &[PRIVATE]).name("api.test", &[PUBLIC]);
    lab.site(PRIVATE, 80);
    lab.site(PUBLIC, 80);
    // Nothing listens at the first address, so the program's own queries can only be the stub's.
    let config =
        format!("nameserver ::1\nnameserver {RESOLVER}\nsearch corp.test\noptions ndots:5\n");
    w.file("../run/stub-resolv.conf", config);
    fs::remove_file("/etc/resolv.conf").unwrap();
    w.symlink(w.root.join("run/stub-resolv.conf"), w.root.join("link"));
    std::os::unix::fs::symlink(w.root.join("link"), "/etc/resolv.conf").unwrap();
    for name in ["wiki", "wiki.corp.test"] {
        let mut probe = w.confined(&format!("--connect {name} --connect api.test"));
        assert_eq!(get(&mut probe, &format!("{name}:80")).as_deref(), Ok(PRIVATE));
        assert_eq!(get(&mut probe, "api.test:80").as_deref(), Ok(PUBLIC));
    }
    assert_eq!(refusals(w), [""; 0]);
}

#[apply(test!)]
fn a_short_name_reaches_the_host_that_is_granted_in_full(w: &World) {
    let lab = Lab::enter(w);
    lab.name("wiki.corp.test", &[PRIVATE]).site(PRIVATE, 80);
    let logged = refused(w, "", &[("wiki:80", UNKNOWN)], "--connect wiki.corp.test");
    assert!(logged.contains(&"wiki.corp.test MISSING_GRANT".into()), "{logged:?}");
}

#[apply(test!)]
fn a_name_is_followed_when_its_alias_and_addresses_change(w: &World) {
    let lab = Lab::enter(w);
    lab.name("www.test", &["one.cdn.test"]).name("one.cdn.test", &[PUBLIC]);
    lab.name("two.cdn.test", &[OTHER_PUBLIC]).name("three.cdn.test", &[PUBLIC_V6]);
    let mut probe = w.confined("--connect www.test");
    for (edge, address) in [("one", PUBLIC), ("two", OTHER_PUBLIC), ("three", PUBLIC_V6)] {
        lab.name("www.test", &[&format!("{edge}.cdn.test")]).site(address, 80);
        eventually("the name moves", || get(&mut probe, "www.test:80").unwrap() == address);
    }
    drop(probe);
    assert_eq!(refusals(w), [""; 0]);
}

#[apply(test!)]
fn names_in_the_hosts_file_are_judged_like_any_other(w: &World) {
    let lab = Lab::enter(w);
    let crowd: String = (0..40).map(|number| format!(" n{number}.test")).collect();
    let hosts = format!(
        "127.0.0.1 localhost dev.test # mine\n{PRIVATE}\tNAS.test{crowd}\n{PUBLIC} pinned.test\n"
    );
    lab.configure("hosts", &hosts);
    for address in ["127.0.0.1", PRIVATE, PUBLIC] {
        lab.site(address, 80);
    }
    let rights = "--connect nas.test --connect dev.test";
    let mut probe = w.confined(rights);
    assert_eq!(get(&mut probe, "nas.test:80").as_deref(), Ok(PRIVATE));
    assert_eq!(get(&mut probe, "dev.test:80").as_deref(), Ok("127.0.0.1"));
    drop(probe);
    let hosts = [("n7.test:80", RESET), ("pinned.test:80", Errno::EACCES)];
    let logged = refused(w, rights, &hosts, "--connect n7.test --connect *.test");
    assert_eq!(logged, ["n7.test:80 MISSING_GRANT", "pinned.test:80 MISSING_GRANT"]);
    assert_eq!(get(&mut w.confined("--connect *"), "nas.test:80"), Err(Errno::EACCES));
    assert_eq!(lab.take_queries(), [""; 0]);
}
