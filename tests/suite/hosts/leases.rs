//! A server that may reach any host reaches only the one that its call names.

use hcp_tests::prelude::*;

use super::lab::{Lab, OTHER_PUBLIC, PUBLIC};

#[apply(test!)]
fn a_call_reaches_only_the_host_of_its_url_and_a_redirect_is_explained(w: &World) {
    let lab = Lab::enter(w);
    lab.name("asked.test", &[PUBLIC])
        .name("twin.test", &[PUBLIC])
        .name("other.test", &[OTHER_PUBLIC]);
    let (asked, other) = (lab.site(PUBLIC, 80), lab.site(OTHER_PUBLIC, 80));
    let table = format!("[servers.{}]\nconnect = '*'\ntools.fetch = {{ connect = 'url' }}", w.name);
    w.file(w.config(), table);
    let mut client = Client::start(w.sandbox("run", "").arg(setting::fixture()).arg("serve"));
    let mut fetch =
        |url: &str, steps: &[Step]| client.call("fetch", json!({ "url": url, "steps": steps }));
    assert_eq!(fetch("http://asked.test/", &[]).unwrap(), PUBLIC);
    for host in ["other.test", "twin.test", OTHER_PUBLIC] {
        let said = fetch("http://asked.test/", &[Step::Fetch(format!("http://{host}/beside"))])
            .unwrap_err();
        assert!(
            said.contains(&format!("connect {host}")) && said.contains("no call in flight"),
            "{said}"
        );
    }
    let said = fetch("http://asked.test/to/http://other.test/moved", &[]).unwrap_err();
    assert!(said.contains("It was redirected to http://other.test/moved"), "{said}");
    assert_eq!(other.visits(), [""; 0]);
    assert!(!lab.take_queries().contains(&"other.test".into()));
    assert_eq!(fetch("http://other.test/moved", &[]).unwrap(), OTHER_PUBLIC);
    client.outside_calls([Step::Fetch("http://asked.test/beside".into())]).unwrap_err();
    assert!(!asked.visits().contains(&"/beside".into()));
}
