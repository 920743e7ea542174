//! `hcp audit report`.

use std::os::unix::fs::MetadataExt;

use hcp_tests::prelude::*;

const HOSTILE: &str = "<img src=x onerror=document.body.remove()><h1>\"owned";

fn report(w: &World) -> String {
    w.file(HOSTILE, "");
    w.confined("--read app")
        .fails(Errno::EACCES, [read(HOSTILE), read("notes.txt"), read("app/.env")]);
    w.hcp(&format!("audit report --name {}", w.name)).finish().ok();
    fs::read_to_string("hcp-report.html").unwrap()
}

#[apply(test!)]
fn the_page_has_rights_denials_and_fixes(w: &World) {
    let page = report(w);
    let fix = w.expand(&format!("hcp grant {} --read ~/notes.txt", w.name));
    for expected in [&w.expand("read ~/app<"), "<b>3</b>denials", "BUILT_IN_DENY", &fix] {
        assert!(page.contains(expected), "no {expected} in {page}");
    }
    assert!(!page.contains(&w.expand("--read ~/app/.env")));
    assert_eq!(fs::metadata("hcp-report.html").unwrap().mode() & 0o77, 0);
    assert!(w.hcp("audit report --name other -o -").finish().ok().contains("no entries"));
    w.hcp("audit report -o none/a.html").finish().exits(125).complains(&["--output"]);
}

#[apply(test!)]
fn a_browser_shows_a_hostile_name_as_text(w: &World) {
    needs(!setting::in_guest(), "a native run: Chromium starts too slowly under emulation");
    report(w);
    let mut chromium = w.command("chromium");
    chromium.args([
        "--headless",
        "--no-sandbox",
        "--disable-gpu",
        "--disable-background-networking",
    ]);
    chromium.args(["--host-resolver-rules=MAP * ~NOTFOUND", "--dump-dom"]);
    let dom = chromium.arg(w.home.join("hcp-report.html")).finish().ok();
    assert!(
        dom.contains("&lt;img src=x onerror=document.body.remove()&gt;&lt;h1&gt;\"owned"),
        "{dom}"
    );
    assert!(dom.matches("<h1").count() == 1 && !dom.contains("<img") && !dom.contains("<script"));
}
