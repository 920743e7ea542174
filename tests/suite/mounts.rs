//! Bind mounts, overlays and case-folding directories.

use hcp_tests::prelude::*;
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};

const NONE: Option<&str> = None;

/// The mounts end with the test.
fn own_namespace() {
    needs_guest_root();
    unshare(CloneFlags::CLONE_NEWNS).unwrap();
    mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_PRIVATE, NONE).unwrap();
}

fn bind(from: impl AsRef<Path>, onto: impl AsRef<Path>) {
    mount(Some(from.as_ref()), onto.as_ref(), NONE, MsFlags::MS_BIND, NONE).unwrap();
}

#[apply(test!)]
fn a_bind_mount_of_a_denied_path_is_denied_too(w: &World) {
    own_namespace();
    w.dir("app/keys").dir("app/whole").files(["app/token", "work/private/diary", "work/public"]);
    bind(".ssh", "app/keys");
    bind(".ssh/id_ed25519", "app/token");
    bind("work", "app/whole");
    w.under("--read app --deny ~/work/private")
        .refuses(built_in("deny .ssh"), [read("app/keys/id_ed25519"), read("app/token")])
        .refuses(denied("~/work/private"), [read("app/whole/private/diary")])
        .unlike([read("app/whole/public")]);
}

#[apply(test!)]
fn a_file_is_judged_by_the_mount_that_it_is_reached_through(w: &World) {
    own_namespace();
    let [project, view] = ["project", "view"].map(|name| w.root.join(name));
    w.dir(&view).files([project.join("file")]);
    bind(&project, &view);
    for (granted, other) in [(&project, &view), (&view, &project)] {
        let (own, other) = (granted.join("file"), other.join("file"));
        w.under(&format!("--write {}", granted.display()))
            .refuses(missing(), [read(&other), write(&other), chmod(&other)])
            .unlike(changes(&own).into_iter().chain([set_xattr(&own)]));
    }
}

#[apply(test!)]
fn rules_hold_across_a_mount_inside_a_granted_tree(w: &World) {
    own_namespace();
    let inner = w.root.join("project/.git");
    w.dir(&inner);
    mount(Some("tmpfs"), &inner, Some("tmpfs"), MsFlags::empty(), NONE).unwrap();
    w.files(["config", "HEAD"].map(|name| inner.join(name)));
    w.under("--write ../project")
        .refuses(built_in("read-only .git/config"), changes(inner.join("config")))
        .unlike(changes(inner.join("HEAD")));
}

#[apply(test!)]
fn an_overlay_is_judged_by_its_own_names(w: &World) {
    own_namespace();
    let [lower, upper, work, merged] =
        ["lower", "upper", "work", "merged"].map(|it| w.root.join(it));
    w.dir(&upper).dir(&work).dir(&merged);
    w.files([".env", ".envrc", "a", "b", "c", "d", "e", "deep/f"].map(|name| lower.join(name)));
    let layers = [("lower", &lower), ("upper", &upper), ("work", &work)];
    let options = layers.map(|(name, path)| format!("{name}dir={}", path.display())).join(",");
    mount(Some("overlay"), &merged, Some("overlay"), MsFlags::empty(), Some(&*options)).unwrap();
    let at = |name| merged.join(name);
    w.under("--write ../merged")
        .refuses(built_in("deny .env"), [read(at(".env"))])
        .refuses(built_in("read-only .envrc"), changes(at(".envrc")))
        .refuses(missing(), [read(lower.join("a")), create(upper.join("planted"))])
        .unlike([
            read(at("a")),
            list(at("deep")),
            write(at("a")),
            set_times(at("b")),
            set_xattr(at("c")),
            rename(at("d"), at("moved")),
            unlink(at("e")),
            write(at("deep/f")),
            create(at("deep/new")),
        ]);
}

#[apply(test!)]
fn no_spelling_reaches_a_denied_name_in_a_case_folding_directory(w: &World) {
    own_namespace();
    let folded = w.root.join("disk/folded");
    fs::File::create("../image").unwrap().set_len(8 << 20).unwrap();
    w.dir("../disk");
    let run = |line: &str| w.command("env").args(line.split(' ')).finish();
    run("mkfs.ext4 -q -O casefold,^has_journal ../image").ok();
    needs(run("mount -o loop ../image ../disk").status == 0, "a kernel with CONFIG_UNICODE");
    w.dir(&folded);
    run("chattr +F ../disk/folded").ok();
    w.files([".ssh/id", "secrets", "plain"].map(|name| folded.join(name)));
    let at = |name| folded.join(name);

    // The long s folds to `s`, and the Kelvin sign to `k`.
    let spellings = [".SSH/id", ".\u{17f}sh/id", "SECRETS", "\u{17f}ecrets"].map(|it| read(at(it)));
    let mut probe = w.confined("--write ../disk --deny secrets --deny keys");
    probe.fails(Errno::EACCES, spellings.clone());
    for spelling in &spellings {
        // With no name cached, the kernel keeps the spelling that was asked for.
        fs::write("/proc/sys/vm/drop_caches", "2").unwrap();
        probe.fails(Errno::EACCES, [spelling.clone()]);
    }
    probe.fails(Errno::EACCES, [create(at(".ENVRC")), create(at("\u{212a}eys"))]);
    probe.does([read(at("PLAIN")), create(at("New"))]);
    w.unconfined().does(spellings).does([create(at("\u{212a}eys")), read(at("keys"))]);
}
