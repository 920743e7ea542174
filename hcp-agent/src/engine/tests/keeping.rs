//! Handles and pins.

use super::*;
use crate::engine::pins::Pins;

#[test]
fn a_handle_expires_after_an_hour_and_is_later_forgotten() {
    let (mut handles, owner) = (Engine::default().handles, about("ada", "files"));
    handles.insert("h".into(), handle(owner.clone(), "pii", Release::Full)).unwrap();
    for (minutes, expected) in
        [(59, None), (60, Some(Code::HandleExpired)), (120, Some(Code::HandleAccessDenied))]
    {
        handles.forget_old(minutes * MINUTE);
        assert_eq!(handles.peek("h", &owner, minutes * MINUTE).err().map(|it| it.code), expected);
        assert_eq!(handles.live().count(), usize::from(expected.is_none()));
        let stranger = handles.open("h", &about("bob", "files"), minutes * MINUTE);
        assert_eq!(stranger.err().map(|it| it.code), Some(Code::HandleAccessDenied));
    }
}

#[test]
fn handles_past_the_limit_fail_until_some_are_revoked() {
    let mut handles = Engine::default().handles;
    let gibibyte = || Handle { size: 1 << 30, ..handle(about("ada", "files"), "", Release::Full) };
    for id in ["a", "b"] {
        handles.insert(id.into(), gibibyte()).unwrap();
    }
    assert_eq!(handles.insert("c".into(), gibibyte()).unwrap_err().code, Code::LimitExceeded);
    assert_eq!(handles.revoke(|id, _| id == "a"), ["a"]);
    handles.insert("c".into(), gibibyte()).unwrap();
}

#[test]
fn only_a_first_or_an_accepted_definition_is_ever_shown() {
    let mut random = fastrand::Rng::with_seed(7);
    for _ in 0..200 {
        let (mut pins, mut trusted) = (Pins::default(), std::collections::BTreeMap::new());
        for _ in 0..8 {
            let names =
                ["a", "b", "c", "d"].into_iter().filter(|_| random.bool()).collect::<Vec<_>>();
            let listing: Vec<_> =
                names.iter().map(|&it| (it.to_owned(), random.u8(..2).to_string())).collect();
            if trusted.is_empty() {
                trusted.extend(listing.clone());
            }
            let (before, (first, second)) =
                (pins.clone(), listing.split_at(random.usize(..=listing.len())));
            let pages =
                [pins.observe(first.into(), true, false), pins.observe(second.into(), false, true)];
            assert_eq!(pages.iter().any(|(_, is_dirty)| *is_dirty), pins != before);
            for (name, definition) in listing {
                let is_hidden = pages.iter().any(|(hidden, _)| hidden.contains(&name));
                assert_eq!(
                    [is_hidden, pins.holds_back(&name)],
                    [trusted.get(&name) != Some(&definition); 2]
                );
                assert!(!pins.accept(&name, "what the user saw earlier"));
                if is_hidden && random.bool() {
                    assert!(pins.accept(&name, &definition));
                    trusted.insert(name, definition);
                }
            }
        }
    }
}

#[test]
fn a_second_definition_of_a_name_hides_both() {
    let twins = |order: [&str; 2]| order.map(|it| ("a".to_owned(), it.to_owned())).to_vec();
    let mut pins = Pins::default();
    for order in [["mild", "wild"], ["wild", "mild"]] {
        assert!(pins.observe(twins(order), true, true).0.contains(&"a".into()));
        assert_eq!(pins.changed["a"], "wild");
    }
}
