//! What a confined program sends to the proxy, and what names a destination.

use counterfoil::config::{self, Destination, Flags, HostName, HostRule};
use counterfoil::host::Variables;
use counterfoil::parsers::{self, Collector, TraceContext};
use counterfoil::redact::Redactor;
use futures_util::FutureExt;
use hyper::Request;
use hyper::http::request::Parts;
use tokio::io::AsyncReadExt;

use super::{fuzz, fuzz_text};

/// hyper frames a request. What follows is ours, and nothing is dialled here.
fn head_of(text: &str) -> Option<Parts> {
    let mut lines = text.lines();
    let mut words = lines.next()?.split(' ');
    let request = Request::builder().method(words.next()?).uri(words.next()?);
    let headers = lines.filter_map(|line| line.split_once(": "));
    let request = headers.fold(request, |request, (name, value)| request.header(name, value));
    Some(request.body(()).ok()?.into_parts().0)
}

/// The destination is the one that a URL parser reads, and the request that goes on names no other.
pub fn request_heads() {
    let heads = [
        "CONNECT a.test:443 HTTP/1.1\r\nHost: a.test:443\r\n",
        "CONNECT [::ffff:192.0.2.1]:8443 HTTP/1.1\r\n",
        "GET http://A.test.:8080/a/b?c=d#e HTTP/1.1\r\nHost: b.test\r\nProxy-Authorization: Basic YTpi\r\nAccept: */*\r\n",
        "POST http://me:word@0xc0.0.2.1?a HTTP/1.0\r\nConnection: close, Host, x-a\r\nX-A: 1\r\nHost: a\r\nHost: b\r\n",
    ];
    fuzz_text(&heads, 1, |text| {
        let Some(mut head) = head_of(text) else { return false };
        let Some(destination) = parsers::destination_of(&head.method, &head.uri) else { return false };
        let url: url::Url = format!("http://{}", head.uri.authority().unwrap()).parse().unwrap();
        assert_eq!(HostName::parse(url.host_str().unwrap()).as_ref(), Some(&destination.host));
        assert_eq!(url.port_or_known_default(), Some(destination.port));
        if head.method != "CONNECT" && parsers::readdress(&mut head, &destination, true).is_ok() {
            assert_eq!(parsers::destination_of(&head.method, &head.uri), Some(destination));
            assert_eq!(Vec::from_iter(head.headers.get_all("host")), [head.uri.authority().unwrap().as_str()]);
            assert!(!head.headers.contains_key("proxy-authorization") && !head.headers.contains_key("upgrade"));
        }
        true
    });
}

/// A TLS 1.2 hello for `a.test`, in records of at most so many bytes.
fn hello(record_bytes: usize) -> Vec<u8> {
    let sized = |bytes: &[u8]| [&(bytes.len() as u16).to_be_bytes(), bytes].concat();
    let name = sized(&sized(&[&[0][..], &sized(b"a.test")].concat()));
    let extensions = [&[0, 0][..], &name, &[0, 13], &sized(&sized(&[4, 3]))].concat();
    let body = [&[3, 3][..], &[7; 32], &[0], &sized(&[0xc0, 0x2b]), &[1, 0], &sized(&extensions)].concat();
    let message = [&[1, 0][..], &sized(&body)].concat();
    message.chunks(record_bytes).flat_map(|part| [&[22, 3, 1][..], &sized(part)].concat()).collect()
}

/// No byte is lost, and the name does not depend on where the bytes are split.
pub fn tls_hellos() {
    fuzz(&[hello(1000), hello(20), b"SSH-2.0-a\r\n".into()], 1, |bytes| {
        let [whole, pieces] = [bytes.len(), bytes.len() % 23].map(|at| {
            let mut client = bytes[..at].chain(&bytes[at..]);
            let (start, name) = parsers::read_hello(&mut client).now_or_never().unwrap().ok()?;
            let (first, second) = client.into_inner();
            assert_eq!([&start, first, second].concat(), bytes);
            Some(name)
        });
        // Bad bytes after the hello may be refused if they come with it.
        assert!(whole.is_none() || whole == pieces, "{whole:?} {pieces:?}");
        whole.flatten().is_some()
    });
}

/// A rule means the same once it is written out, and so does the entry that we advise for a host.
pub fn host_rules() {
    let rules =
        ["a.test", "*.A.test:*", "*:8443", "[::ffff:192.0.2.1]:5432", "0xc0.0.2.1", "bücher.test.:80", "npm", "db:1"];
    fuzz_text(&rules, 1, |text| {
        let named = HostName::parse(text).map(|host| Destination { host, port: 443 });
        let rules = HostRule::of_hosts(text).or_else(|_| HostRule::of_service_limit(text)).unwrap_or_default();
        for rule in &rules {
            // A bare word would be read as a preset.
            let written = rule.to_string();
            assert!(!written.contains(['.', ':', '*']) || HostRule::of_hosts(&written) == Ok(vec![rule.clone()]));
            assert!(rule.destinations().iter().all(|destination| rule.matches(destination)));
        }
        for destination in rules.iter().flat_map(HostRule::destinations).chain(named) {
            assert!(HostRule::of_hosts(&destination.as_entry()).unwrap().iter().any(|rule| rule.matches(&destination)));
        }
        !rules.is_empty()
    });
}

/// No error quotes a header, a header's key is masked, and a parent is what `TRACEPARENT` spells. Nothing is sent.
pub fn otel_variables() {
    const KEY: &str = "made-up-key-5f1c09";
    let lists = [
        "ENDPOINT=https://a.test:4318/base/\nHEADERS=x-tenant=a%20b, authorization = Bearer%20abcdefgh12\nPROTOCOL=http/json",
        "TRACES_ENDPOINT=http://[::1]/v1\nTRACES_PROTOCOL=grpc\nOTEL_TRACES_SAMPLER=parentbased_always_off",
        "TRACEPARENT=00-0123456789abcdef0123456789abcdef-0123456789abcdef-01\nTRACESTATE=a=1,b=2",
    ];
    let settings = config::resolve(&[], &Flags::default()).unwrap();
    fuzz_text(&lists, 1, move |list| {
        let variable = |(name, value): (&str, &str)| match name {
            "TRACEPARENT" | "TRACESTATE" | "OTEL_TRACES_SAMPLER" => (name.to_owned(), value.to_owned()),
            "HEADERS" | "TRACES_HEADERS" => (format!("OTEL_EXPORTER_OTLP_{name}"), format!("{value},api-key={KEY}")),
            _ => (format!("OTEL_EXPORTER_OTLP_{name}"), value.to_owned()),
        };
        let variables: Variables = list.lines().filter_map(|line| line.split_once('=')).map(variable).collect();
        let redactor = Redactor::default();
        parsers::add_header_secrets(&redactor, &variables);
        assert!(parsers::exporter_setting(&variables, "HEADERS").is_none() || redactor.finds_secret(KEY));
        let endpoint = parsers::exporter_setting(&variables, "ENDPOINT");
        let collector = endpoint.map(|endpoint| Collector::admitted(&endpoint, &variables, Some(&settings)));
        assert!(!matches!(&collector, Some(Err(why)) if why.contains(KEY)) || list.contains(KEY));
        let parent = TraceContext::read(&variables).parent.inspect(|parent| {
            let ids = format!("-{}-{}-", hex::encode(&parent.trace_id), hex::encode(&parent.span_id));
            assert!(ids.len() == 51 && variables.text("TRACEPARENT").unwrap().to_lowercase()[2..].starts_with(&ids));
            assert!(!parent.state.contains(char::is_control));
        });
        parent.is_some() || matches!(collector, Some(Ok(_)))
    });
}
