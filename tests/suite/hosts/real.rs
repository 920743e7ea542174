//! Real clients and real hosts.

use std::net::TcpStream;
use std::os::unix::process::CommandExt;

use super::lab::*;
use super::*;

const NOBODY: u32 = 65534;

fn needs_speed() {
    let is_patient = std::env::var_os("HCP_TEST_SLOW").is_some();
    needs(!setting::in_guest() || is_patient, "more speed than a guest has, or HCP_TEST_SLOW=1");
}

/// Starts a service, which ends with the test.
fn start(command: &mut Command, address: &str, port: u16) {
    let mut child = command.stdout(Stdio::null()).spawn().unwrap();
    eventually("the service listens", || {
        assert_eq!(child.try_wait().unwrap(), None, "{command:?}");
        TcpStream::connect((address, port)).is_ok()
    });
}

/// Serves each name under `hosts.test` its own name, over TLS too. Returns the certificate.
fn nginx(w: &World) -> PathBuf {
    let root = w.root.display();
    let request = format!(
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -keyout ../key.pem \
         -out ../ca.pem -subj /CN=lab -addext subjectAltName=DNS:*.hosts.test,IP:{PUBLIC}"
    );
    w.command("openssl").args(request.split_whitespace()).finish().ok();
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
    let temporary = temporary.map(|kind| format!("{kind}_temp_path {root}/nginx;")).concat();
    let config = format!(
        "daemon off; master_process off; pid {root}/nginx.pid; events {{}}
        http {{ {temporary} access_log {root}/access.log; server {{
            listen {PUBLIC}:80; listen [{PUBLIC_V6}]:443 ssl http2; listen {PUBLIC}:443 ssl http2;
            ssl_certificate ca.pem; ssl_certificate_key key.pem; return 200 '$scheme://$host\\n';
        }} }}"
    );
    w.file("../nginx.conf", config);
    let mut command = w.command("nginx");
    start(command.args(["-e", "stderr", "-c"]).arg(w.root.join("nginx.conf")), PUBLIC, 443);
    w.root.join("ca.pem")
}

/// The pages that came.
fn curl(mut command: Command, certificate: &Path, urls: &[&str]) -> Vec<String> {
    command.env("CURL_CA_BUNDLE", certificate).args(["curl", "--silent", "--fail"]).args(urls);
    command.finish().stdout.lines().map(String::from).collect()
}

#[apply(test!)]
fn tls_tells_two_names_on_one_address_apart(w: &World) {
    let lab = Lab::enter(w);
    let certificate = nginx(w);
    lab.name("a.hosts.test", &[PUBLIC]).name("b.hosts.test", &[PUBLIC]);
    lab.name("six.hosts.test", &[PUBLIC_V6]);
    let bare = format!("https://{PUBLIC}");
    let urls = ["https://a.hosts.test", "http://a.hosts.test", "https://six.hosts.test"];
    let urls = [&urls[..], &["https://b.hosts.test", &bare]].concat();
    // The program knows the neighbour's address without asking.
    let pinned = format!("b.hosts.test:443:{PUBLIC}");
    let arguments = [&["--resolve", &pinned], &urls[..]].concat();

    let confined = w.exec("--connect a.hosts.test --connect six.hosts.test");
    assert_eq!(curl(confined, &certificate, &arguments), urls[..3]);
    assert_eq!(refusals(w), ["a.hosts.test:443 UNNAMED_HOST", "b.hosts.test:443 MISSING_GRANT"]);
    assert_eq!(curl(w.command("env"), &certificate, &arguments), urls);
    assert_eq!(curl(w.exec("--connect *"), &certificate, &arguments), urls);
}

#[apply(test!)]
fn connections_go_through_the_proxy_of_the_caller(w: &World) {
    let lab = Lab::enter(w);
    let certificate = nginx(w);
    let inside = lab.site(PRIVATE, 80);
    lab.name("direct.hosts.test", &[PUBLIC]).name("wiki.hosts.test", &[PRIVATE]);
    // Only the proxy can resolve the outside.
    w.file("../hosts", format!("{PUBLIC} a.hosts.test b.hosts.test\n{PRIVATE} intranet\n"));
    let config = format!(
        "Listen {PRIVATE}\nPort 3128\nBasicAuth user fake-password\nLogFile \"proxy.log\"\n"
    );
    w.file("../proxy.conf", config);
    let script = "mount --bind hosts /etc/hosts && exec tinyproxy -d -c proxy.conf";
    start(
        w.command("unshare").args(["-m", "sh", "-c", script]).current_dir(&w.root),
        PRIVATE,
        3128,
    );
    let behind_proxy = |rights: &str| {
        let (mut command, proxy) =
            (w.exec(rights), format!("http://user:fake%2Dpassword@{PRIVATE}:3128"));
        command.env("HTTPS_PROXY", &proxy).env("http_proxy", &proxy);
        command.env("NO_PROXY", "localhost, .direct.hosts.test");
        command
    };

    let urls = [
        "https://a.hosts.test",
        "http://a.hosts.test",
        "https://direct.hosts.test",
        "https://b.hosts.test",
    ];
    let named = behind_proxy("--connect a.hosts.test --connect direct.hosts.test");
    assert_eq!(curl(named, &certificate, &urls), urls[..3]);
    assert_eq!(refusals(w), ["b.hosts.test MISSING_GRANT"]);
    let log = fs::read_to_string("../proxy.log").unwrap();
    assert!(
        log.contains("CONNECT a.hosts.test:443") && log.contains("GET http://a.hosts.test/"),
        "{log}"
    );
    assert!(!log.contains("direct.hosts.test") && !log.contains("b.hosts.test"), "{log}");

    let mut probe = Probe::start(behind_proxy("--connect *").arg(setting::fixture()));
    // The proxy writes its answer a line at a time, and only the first is sure to be heard.
    let heard = talk(&mut probe, "b.hosts.test:80", &[request_for("b.hosts.test")]).unwrap();
    assert_eq!(heard.lines().nth(1), Some("HTTP/1.1 200 OK"));
    assert!(fs::read_to_string("../proxy.log").unwrap().contains("GET http://b.hosts.test"));
    assert_eq!(get(&mut probe, "wiki.hosts.test:80"), Err(UNKNOWN));
    assert_eq!(get(&mut probe, "intranet.:80"), Err(UNKNOWN));
    let whole = format!("GET http://{PRIVATE}/ HTTP/1.1\r\nHost: {PUBLIC}\r\n\r\n");
    let _ = talk(&mut probe, &format!("{PUBLIC}:80"), &[whole]);
    assert_eq!(inside.visits(), [""; 0]);
    let environment = behind_proxy("--connect *").arg("env").finish().ok();
    assert!(!environment.contains("password"), "{environment}");
}

/// The program prints the page of the URL in its last argument, and fails if it cannot.
#[track_caller]
fn fetches_only_what_is_granted(w: &World, lab: &Lab, certificate: &Path, program: &[&str]) {
    lab.name("a.hosts.test", &[PUBLIC, PUBLIC_V6]).name("b.hosts.test", &[PUBLIC]);
    let fetch = |mut command: Command, url| {
        command.env("NODE_EXTRA_CA_CERTS", certificate).env("SSL_CERT_FILE", certificate);
        command.args(program).arg(url).finish()
    };
    let (granted, other) = ("https://a.hosts.test", "https://b.hosts.test");
    let before = w.denials().len();
    assert_eq!(fetch(w.exec("--connect a.hosts.test"), granted).ok().trim(), granted);
    assert!(w.denials()[before..].iter().all(|it| it.action != "connect"), "{:?}", refusals(w));
    let refused =
        fetch(w.exec("--connect a.hosts.test"), other).complains(&["connect b.hosts.test"]);
    assert_ne!(refused.status, 0);
    assert!(!lab.take_queries().iter().any(|name| name.starts_with("b.")));
    assert_eq!(fetch(w.command("env"), other).ok().trim(), other);
    lab.take_queries();
}

#[apply(test!)]
fn node_needs_no_proxy_variable_with_either_of_its_resolvers(w: &World) {
    needs_speed();
    let (lab, certificate) = (Lab::enter(w), nginx(w));
    let fetch = "fetch(process.argv[1]).then(it => it.text()).then(console.log)";
    let c_ares = "const lookup = (name, _, done) => dns.resolve4(name, (error, found) =>
            done(error, found?.map(address => ({ address, family: 4 }))));
        https.get(process.argv[1], { lookup, autoSelectFamily: true }, it => it.pipe(process.stdout))";
    for script in [fetch, c_ares] {
        fetches_only_what_is_granted(w, &lab, &certificate, &["node", "-e", script]);
    }
}

#[apply(test!)]
fn python_needs_no_proxy_variable(w: &World) {
    needs_speed();
    let (lab, certificate) = (Lab::enter(w), nginx(w));
    let script =
        "import sys, urllib.request as web; print(web.urlopen(sys.argv[1]).read().decode())";
    fetches_only_what_is_granted(w, &lab, &certificate, &["python3", "-Ic", script]);
}

#[apply(test!)]
fn go_needs_no_proxy_variable_with_its_own_resolver(w: &World) {
    needs_speed();
    let (lab, certificate) = (Lab::enter(w), nginx(w));
    let source = r#"package main
        import ("io"; "net/http"; "os")
        func main() {
            page, failure := http.Get(os.Args[1])
            if failure != nil { panic(failure) }
            io.Copy(os.Stdout, page.Body)
        }"#;
    w.file("../get.go", source);
    // Without cgo its own resolver is the only one. The cache saves building the library each time.
    let mut build = w.command("go");
    build.env("CGO_ENABLED", "0").env("GOCACHE", std::env::temp_dir().join("hcp-test-go"));
    build.args(["build", "get.go"]).current_dir(&w.root).finish().ok();
    fetches_only_what_is_granted(w, &lab, &certificate, &["../get"]);
}

#[apply(test!)]
fn postgresql_is_reached_by_name_on_its_port(w: &World) {
    needs_speed();
    let lab = Lab::enter(w);
    lab.name("db.corp.test", &[PRIVATE]);
    let newest = fs::read_dir("/usr/lib/postgresql").unwrap().flatten().map(|it| it.path()).max();
    let (programs, data) = (newest.unwrap().join("bin"), w.root.join("data"));
    w.dir(&data);
    std::os::unix::fs::chown(&data, Some(NOBODY), Some(NOBODY)).unwrap();
    let as_nobody = |program| {
        let mut command = w.command(programs.join(program));
        command.uid(NOBODY).gid(NOBODY).current_dir(&data).arg("-D").arg(&data);
        command
    };
    as_nobody("initdb").args(["--no-sync", "--no-locale", "-U", "test"]).finish().ok();
    w.file(data.join("pg_hba.conf"), "host all all all trust\n");
    start(
        as_nobody("postgres").args(["-F", "-h", PRIVATE, "-k", ""]).stderr(Stdio::null()),
        PRIVATE,
        5432,
    );

    let query = |mut command: Command| {
        let to = "postgresql://test@db.corp.test/postgres";
        command
            .arg(programs.join("psql"))
            .args(["-XAtc", "select repeat('ab', 500000)", to])
            .finish()
    };
    eventually("the database is up", || query(w.command("env")).status == 0);
    assert!(query(w.exec("--connect db.corp.test:5432")).ok().trim() == "ab".repeat(500_000));
    query(w.exec("--connect db.corp.test")).exits(2).complains(&["--connect db.corp.test:5432"]);
}
