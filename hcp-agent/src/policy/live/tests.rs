use std::collections::BTreeMap;
use std::path::Path;

use hcp_common::Kind;

use super::*;
use crate::policy::amendment::tests::policy_of;
use crate::policy::rule::Policy;
use crate::policy::table::{Present, Table};

const NOW: BootTime = 100;
const PATHS: [&str; 5] =
    ["/a", "/a/b", "/a/b/c", "/a/bc", "/a/a-name-that-is-longer-than-one-chunk-of-a-key"];
const HOSTS: [&str; 2] = ["one.test", "two.test"];

fn leased() -> (Present, Table) {
    let present = Present { live: Default::default(), clock: || NOW };
    let policy = Policy {
        leases_files: true,
        leases_network: true,
        ..policy_of(&["write /a", "connect *"])
    };
    let table = Table::compile(&policy).unwrap().at(&present);
    (present, table)
}

fn allows(table: &Table, path: &str, needs: Rights) -> bool {
    table.cursor(Path::new(path)).may(needs, Kind::File).allows()
}

#[test]
fn what_is_held_is_the_union_of_the_live_leases() {
    let (mut random, (present, table)) = (fastrand::Rng::with_seed(9), leased());
    let (mut model, mut mirror) = (BTreeMap::<LeaseId, Vec<Held>>::new(), HashMap::new());
    for _ in 0..3000 {
        let id = random.u64(..4);
        if random.bool() {
            let mut draw = || match random.u8(..8) {
                0 => Held::EveryHost,
                1 | 2 => Held::Host(HOSTS[random.usize(..2)].into(), 443),
                _ => Held::Path { path: PATHS[random.usize(..5)].into(), writes: random.bool() },
            };
            model.insert(id, vec![draw(), draw()]);
            present.change(|live| live.lease(id, &model[&id], NOW + 1));
        } else {
            model.remove(&id);
            present.change(|live| live.release(id));
        }
        let is_held = |fits: &dyn Fn(&Held) -> bool| model.values().flatten().any(fits);
        for asked in PATHS {
            let is_read = is_held(
                &|it| matches!(it, Held::Path { path, .. } if path.starts_with(asked) || Path::new(asked).starts_with(path)),
            );
            let is_written = is_held(
                &|it| matches!(it, Held::Path { path, writes: true } if Path::new(asked).starts_with(path)),
            );
            let found = [Rights::READ, Rights::WRITE].map(|needs| allows(&table, asked, needs));
            assert_eq!(found, [is_read, is_written], "{asked} under {model:?}");
        }
        for host in HOSTS {
            let expected =
                is_held(&|it| [Held::EveryHost, Held::Host(host.into(), 443)].contains(it));
            assert_eq!(table.host(host, Some(443)).allows(), expected);
        }
        // What the kernel would hold, were each change copied to it.
        present.change(|live| {
            for key in live.take_changes() {
                mirror.remove(&key);
                mirror.extend(live.get(&key).map(|entry| (key, entry)));
            }
            assert!(
                mirror.len() == live.keys().len()
                    && live.keys().all(|key| mirror.get(key).copied() == live.get(key))
            );
        });
    }
    present.change(Live::release_all);
    present
        .with(|live| assert_eq!([live.keys().len(), live.counts.len(), live.hosts.len()], [0; 3]));
}

#[test]
fn a_lease_lapses_by_itself_unless_it_is_renewed() {
    let (present, table) = leased();
    let held =
        [Held::Path { path: "/a/b".into(), writes: false }, Held::Host(HOSTS[0].into(), 443)];
    let state = || [allows(&table, "/a/b", Rights::READ), table.host(HOSTS[0], Some(443)).allows()];
    present.change(|live| live.lease(1, &held, NOW - 1));
    assert_eq!(state(), [false; 2]);
    present.change(|live| live.lease(2, &[], NOW + 1));
    assert_eq!(present.with(Live::first_to_lapse), Some((NOW - 1, 1)));
    present.change(|live| live.renew(1, NOW + 2));
    assert_eq!((state(), present.with(Live::first_to_lapse)), ([true; 2], Some((NOW + 1, 2))));
}
