//! Commands reach what `hosts` and `services` list, and nothing else. Each test has a network with loopback alone.

use std::io::Write;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::hosts::Host;
use crate::support::{CONFIG, EDIT, Model, Proxy, Reply, Run, TlsFront, in_own_network, listen, read_head};

const NAMES: &str = "127.0.0.1 mirror.test other.test a.wild.test db";
const CURL: &str = "curl -sS --max-time 30";

/// Answers each request with a word, and keeps the requests' heads.
struct Site {
    port: u16,
    heads: Arc<Mutex<Vec<String>>>,
}

impl Site {
    fn new() -> Self {
        let heads = Arc::<Mutex<Vec<String>>>::default();
        let seen = heads.clone();
        let port = listen(move |mut client| {
            // A connection counts even if nothing is said on it.
            let head = read_head(&mut client).unwrap_or_default();
            seen.lock().unwrap().push(head);
            client.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 7\r\nconnection: close\r\n\r\nserved\n")
        });
        Self { port, heads }
    }

    fn heads(&self) -> Vec<String> {
        self.heads.lock().unwrap().clone()
    }
}

fn play(host: &Host, settings: &str, commands: &[String], variables: &[(&str, String)]) -> Run {
    host.job.write(CONFIG, format!("[sandbox]\n{settings}"));
    let args = [&EDIT[..], &["--export", "../bundle"]].concat();
    let run = host.play(commands.iter().map(|command| Reply::bash(command)), &args, variables);
    run.ended("completed", 0);
    run
}

/// Each row of the report, as destination, verdict and count.
fn rows(host: &Host) -> Vec<String> {
    let words = |row: &Value| {
        let (name, verdict) = (row["host"].as_str().unwrap_or("?"), row["refused"].as_str().unwrap_or("allowed"));
        format!("{name}:{} {verdict} {}", row["port"], row["count"])
    };
    let mut rows: Vec<_> = host.job.report("../bundle")["connections"].as_array().unwrap().iter().map(words).collect();
    rows.sort();
    rows
}

fn sorted<const N: usize>(mut rows: [String; N]) -> [String; N] {
    rows.sort();
    rows
}

fn a_listed_host_is_reached_and_its_neighbours_are_not(host: &Host) {
    if !in_own_network(&host.test, NAMES) {
        return;
    }
    let (site, beside) = (Site::new(), Site::new());
    let tls = TlsFront::new("mirror.test", site.port);
    host.job.write("ca.crt", &tls.ca_pem);
    let (port, other, secure) = (site.port, beside.port, tls.port);
    let commands = [
        format!("{CURL} --cacert ca.crt https://mirror.test:{secure}/"),
        // The second request goes over the connection that the first has opened.
        format!("{CURL} -H 'Host: other.test' http://MIRROR.test.:{port}/a?b http://other.test:{other}/"),
        format!("{CURL} https://mirror.test:{other}/"),
        format!("{CURL} http://a.wild.test:{other}/"),
        format!("{CURL} -k --connect-to other.test:{secure}:mirror.test:{secure} https://other.test:{secure}/"),
        format!("{CURL} http://127.0.0.1:{other}/"),
        format!("{CURL} --noproxy '*' http://mirror.test:{port}/"),
    ];
    let run =
        play(host, &format!("hosts = ['mirror.test:{port}', 'mirror.test:{secure}', '*.wild.test:*']"), &commands, &[]);
    let results = run.results();
    assert!(results[0].starts_with("served\n") && results[1].starts_with("served\n"), "{results:?}");
    for (result, advice) in results[1..].iter().zip([
        format!("add \"other.test:{other}\" to `[sandbox] hosts`"),
        format!("add \"mirror.test:{other}\" to `[sandbox] hosts`"),
        format!("its address is private; the operator can add \"a.wild.test:{other}\""),
        "TLS must name the host".to_owned(),
        format!("add \"127.0.0.1:{other}\" to `[sandbox] services`"),
    ]) {
        assert!(result.contains(&advice), "{result}");
        run.says(&advice);
    }
    assert_eq!((site.heads().len(), beside.heads().len()), (2, 0));
    assert!(site.heads()[1].starts_with(&format!("GET /a?b HTTP/1.1\r\nHost: mirror.test:{port}\r\n")));
    let expected = [
        format!("mirror.test:{secure} allowed 2"),
        format!("mirror.test:{port} allowed 1"),
        format!("other.test:{other} not_listed 1"),
        format!("mirror.test:{other} not_listed 1"),
        format!("a.wild.test:{other} private_address 1"),
        format!("other.test:{secure} other_tls_name 1"),
        format!("127.0.0.1:{other} not_listed 1"),
        format!("127.0.0.1:{port} not_listed 1"),
    ];
    assert_eq!(rows(host), sorted(expected));
    assert_eq!(host.job.report("../bundle")["exceptions"]["connections_refused"], 6);
    assert!(host.job.read("../bundle/evidence/report.html").contains(&format!("a.wild.test:{other}")));
}

fn a_service_is_reached_by_plain_tcp_and_its_bytes_are_counted(host: &Host) {
    if !in_own_network(&host.test, NAMES) {
        return;
    }
    let (named, numbered, beside) = (Site::new(), Site::new(), Site::new());
    let ask =
        |name: &str, port: u16| format!("exec 3<>/dev/tcp/{name}/{port} && printf 'hi\\r\\n\\r\\n' >&3 && tail -1 <&3");
    let commands = [
        ask("db", named.port),
        ask("localhost", numbered.port),
        format!("{CURL} http://db:{}/", named.port),
        ask("db", beside.port),
        ask("127.0.0.1", beside.port),
        // This address is for documentation, and the test's network has no route to it.
        ask("192.0.2.1", 5432),
    ];
    let run = play(host, &format!("services = ['DB:{}', '127.0.0.1:{}']", named.port, numbered.port), &commands, &[]);
    let results = run.results();
    assert!(results[..3].iter().all(|result| result.starts_with("served\n")), "{results:?}");
    assert!(results[3..].iter().all(|result| result.contains("`[sandbox] services`")), "{results:?}");
    assert!(beside.heads().is_empty() && results[5].contains("add \"192.0.2.1:5432\""), "{results:?}");
    let row =
        json!({"host": "127.0.0.1", "port": numbered.port, "via": "direct", "count": 1, "sent": 6, "received": 64});
    let report = host.job.report("../bundle");
    assert!(report["connections"].as_array().unwrap().contains(&row), "{}", report["connections"]);
    let kinds: Vec<_> = run.events().into_iter().map(|event| event["type"].clone()).collect();
    assert!(kinds.iter().position(|it| it == "ConnectionDecided") < kinds.iter().position(|it| it == "ToolResult"));
    host.job.write("../key.pub", run.payloads("SessionStarted")[0]["signer"]["public_key"].as_str().unwrap());
    assert_eq!(host.job.cli(&["verify", "../bundle", "--key", "../key.pub"]).code, 0);
}

fn the_companys_proxy_is_used_and_its_login_stays_in_the_runner(host: &Host) {
    if !in_own_network(&host.test, NAMES) {
        return;
    }
    let site = Site::new();
    let tls = TlsFront::new("far.test", site.port);
    let (for_tls, for_plain) = (Proxy::to(tls.port), Proxy::to(site.port));
    host.job.write("ca.crt", &tls.ca_pem);
    let with_login = |proxy: &Proxy| format!("http://ci:plum%20orchard@127.0.0.1:{}", proxy.port);
    let variables = [
        ("HTTPS_PROXY", with_login(&for_tls)),
        ("http_proxy", with_login(&for_plain)),
        ("NO_PROXY", "mirror.test".into()),
    ];
    let commands = [
        format!("{CURL} --cacert ca.crt https://far.test/ http://far.test/x http://mirror.test:{}/", site.port),
        format!("env; {CURL} https://other.test/ http://other.test/"),
    ];
    let results =
        play(host, &format!("hosts = ['far.test', 'mirror.test:{}']", site.port), &commands, &variables).results();
    assert!(results[0].starts_with("served\nserved\nserved\n") && !results[1].contains("ci:"), "{results:?}");
    for (proxy, start) in [(for_tls, "CONNECT far.test:443 "), (for_plain, "GET http://far.test/x ")] {
        let heads = proxy.heads();
        assert!(
            heads.len() == 1 && heads[0].starts_with(start) && heads[0].contains("Basic Y2k6cGx1bSBvcmNoYXJk"),
            "{heads:?}"
        );
    }
}

fn a_sensitive_session_loses_its_hosts_and_keeps_its_services(host: &Host) {
    if !in_own_network(&host.test, NAMES) {
        return;
    }
    let (site, service) = (Site::new(), Site::new());
    let (port, proxy) = (site.port, "/dev/tcp/127.77.0.1/3128");
    let settings = format!(
        "hosts = ['mirror.test:{port}']\nservices = ['db:{}']\n[classification]\nmarkers = ['ACME CONFIDENTIAL']",
        service.port
    );
    let commands = [
        // This tunnel is open before the session turns sensitive, and is first used afterwards.
        format!(
            "(exec 3<>{proxy}; printf 'CONNECT mirror.test:{port} HTTP/1.1\\r\\n\\r\\n' >&3; read -r <&3; touch open
            until [ -e go ]; do sleep 0.01; done; printf 'late\\r\\n\\r\\n' >&3; cat <&3; touch over) >/dev/null 2>&1 &
            until [ -e open ]; do sleep 0.01; done"
        ),
        "echo ACME CONFI''DENTIAL".to_owned(),
        format!(
            "touch go; until [ -e over ]; do sleep 0.01; done; {CURL} http://mirror.test:{port}/ http://salary.test/"
        ),
        format!("{CURL} http://db:{}/", service.port),
    ];
    let local = Model::script(commands[2..].iter().map(|command| Reply::bash(command)).chain([Reply::done()]));
    let provider = format!("id = 'desk'\nbase_url = '{}'\nmodel = 'm'\njurisdiction = 'local'", local.url());
    let run =
        play(host, &format!("{settings}\n[routing]\nlocal = 'desk'\n[[providers]]\n{provider}"), &commands[..2], &[]);
    assert!(site.heads().iter().all(String::is_empty) && service.heads().len() == 1, "{:?}", site.heads());
    assert!(!run.stdout.contains("salary") && !run.stderr.contains("salary"));
    let refused = [format!("?:{port} sensitive_session 1"), "?:80 sensitive_session 1".to_owned()];
    assert!(refused.iter().all(|row| rows(host).contains(row)), "{:?}", rows(host));
}

fn a_secret_in_a_name_and_endless_connections_stay_out_of_the_journal(host: &Host) {
    if !in_own_network(&host.test, NAMES) {
        return;
    }
    let (site, secret) = (Site::new(), "Zq8Xw3Rt7Lm2Vb9K");
    host.job.write("name", secret);
    let commands =
        [format!("{CURL} http://$(<name).test/"), format!("{CURL} -o /dev/null 'http://db:{}/[1-1100]'", site.port)];
    let settings = format!("hosts = ['pypi']\nservices = ['db:{}']", site.port);
    let run = play(host, &settings, &commands, &[("DEPLOY_TOKEN", secret.to_owned())]);
    assert!(!format!("{run:?}").to_lowercase().contains(&secret.to_lowercase()), "{}", run.results()[0]);
    assert_eq!(rows(host), ["?:80 not_listed 1".to_owned(), format!("db:{} allowed 1100", site.port)]);
    assert_eq!(run.events_of("ConnectionDecided").len(), 1 + 1000);
}

fn an_early_answer_and_a_reset_both_reach_the_client(host: &Host) {
    if !in_own_network(&host.test, &format!("{NAMES} sub.db")) {
        return;
    }
    // Closing with the upload unread resets the connection.
    let full = listen(|mut client| {
        read_head(&mut client)?;
        client.write_all(b"HTTP/1.1 413 Too Large\r\ncontent-length: 5\r\n\r\nfull\n")
    });
    let broken = listen(|mut client| {
        read_head(&mut client)?;
        client.write_all(b"partial\n")?;
        Ok(rustix::net::sockopt::set_socket_linger(&client, Some(std::time::Duration::ZERO))?)
    });
    let upload = format!("{CURL} -H Expect: -T big http://sub.db:{full}/");
    let commands = [
        format!("truncate -s 50M big; for n in 1 2 3 4 5; do {upload}; done; rm big"),
        format!("exec 3<>/dev/tcp/db/{broken}; printf '\\r\\n\\r\\n' >&3; cat <&3"),
    ];
    let results =
        play(host, &format!("hosts = ['sub.db:{full}']\nservices = ['db:{broken}']"), &commands, &[]).results();
    assert!(results[0].starts_with(&"full\n".repeat(5)) && results[1].contains("reset by peer"), "{results:?}");
}

on_each_host! {
    #[ignore = "needs user namespaces and curl"] an_early_answer_and_a_reset_both_reach_the_client,
    #[ignore = "needs user namespaces and curl"] a_listed_host_is_reached_and_its_neighbours_are_not,
    #[ignore = "needs user namespaces and curl"] a_service_is_reached_by_plain_tcp_and_its_bytes_are_counted,
    #[ignore = "needs user namespaces and curl"] the_companys_proxy_is_used_and_its_login_stays_in_the_runner,
    #[ignore = "needs user namespaces and curl"] a_sensitive_session_loses_its_hosts_and_keeps_its_services,
    #[ignore = "needs user namespaces and curl"] a_secret_in_a_name_and_endless_connections_stay_out_of_the_journal,
}
