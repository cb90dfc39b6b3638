//! Our sign-in and model call beside those of each vendor's own SDK, at one recorder, in a network of loopback alone.

use std::fs::File;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};
use url::form_urlencoded;

use crate::support::{CONFIG, Job, Model, Reply, Request, Response, Run, TlsFront, in_own_network};

const JOB_TOKEN: &str = "made-up.job-token.5f1c9e";
const MODEL: &str = "model-1@20260101";
const IMPERSONATION: &str = "/v1/projects/-/serviceAccounts/agent@example.com:generateAccessToken";
/// The SDK's side ends each case with it.
const NEXT: &str = "/next";
/// They describe the client or the connection. Every other header is compared.
const OF_THE_CLIENT: [&str; 11] = [
    "host",
    "user-agent",
    "accept",
    "connection",
    "content-length",
    "x-stainless-",
    "amz-sdk-",
    "x-goog-api-client",
    "x-client-",
    "x-ms-client-request-id",
    "client-request-id",
];

struct Case {
    name: &'static str,
    /// The provider's keys, and then those of its `sign_in`. `@@` is the recorder.
    tables: String,
    requests: usize,
}

fn cases() -> Vec<Case> {
    let case = |name, preset: &str, base: &str, token_path: &str, sign_in: &str| Case {
        name,
        tables: format!(
            "preset = '{preset}'\nbase_url = '@@{base}'\n{}\n[providers.sign_in]\ntoken_url = '@@{token_path}'\n{sign_in}",
            if preset.starts_with("bedrock") { "region = 'eu-central-1'" } else { "" }
        ),
        requests: 2,
    };
    let anthropic = "with = 'anthropic'\nfederation_rule_id = 'fdrl_1'\norganization_id = 'org-1'\n\
                     service_account_id = 'svac_1'\nworkspace_id = 'wrkspc_1'";
    let openai = "with = 'openai'\nidentity_provider_id = 'idp_1'\nservice_account_id = 'sa_1'\naudience = 'ours'";
    let aws = "with = 'aws'\nrole_arn = 'arn:aws:iam::123456789012:role/agent'";
    let google = "with = 'google'\n\
                  workload_identity_provider = 'projects/1/locations/global/workloadIdentityPools/ci/providers/forge'";
    let account = format!("{google}\nservice_account = 'agent@example.com'\nimpersonation_url = '@@{IMPERSONATION}'");
    let azure = "with = 'azure'\ntenant_id = 'tenant-1'\nclient_id = 'client-1'";
    let vertex = "/v1/projects/example/locations/europe-west1";
    vec![
        case("anthropic", "anthropic", "/v1", "/v1/oauth/token", anthropic),
        case("openai", "openai", "/v1", "/oauth/token", openai),
        case("bedrock", "bedrock", "/anthropic/v1", "/", aws),
        case("bedrock-openai", "bedrock-openai", "/openai/v1", "/", aws),
        case("vertex", "vertex", vertex, "/v1/token", google),
        Case { requests: 3, ..case("vertex-account", "vertex", vertex, "/v1/token", &account) },
        case("foundry", "foundry", "/anthropic/v1", "/tenant-1/oauth2/v2.0/token", azure),
    ]
}

fn answer(request: &Request) -> Response {
    let json = |body: Value| Response::status(200, &[("content-type", "application/json")], &body.to_string());
    // The session's token has the characters that a signed query must encode.
    let role = "<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult><Credentials>\
        <AccessKeyId>MADEUPKEYID00000</AccessKeyId><SecretAccessKey>made/up+secret</SecretAccessKey>\
        <SessionToken>made/up+session==</SessionToken><Expiration>2200-01-01T00:00:00Z</Expiration>\
        </Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>";
    match request.path.as_str() {
        "/" => Response::status(200, &[("content-type", "text/xml")], role),
        NEXT => json(json!({})),
        IMPERSONATION => json(json!({"accessToken": "made-up-of-the-account", "expireTime": "2200-01-01T00:00:00Z"})),
        path if path.ends_with("/token") => {
            json(json!({"access_token": "made-up-exchanged", "token_type": "Bearer", "expires_in": 3600}))
        }
        _ => Reply::done().into(),
    }
}

/// What a server would act on.
fn substance(request: &Request) -> Value {
    let mut headers = request.headers.clone();
    headers.retain(|name, _| !OF_THE_CLIENT.iter().any(|start| name.starts_with(start)));
    // An encoded form is ASCII, so its character set says nothing.
    headers.entry("content-type".into()).and_modify(|kind| *kind = kind.replace("; charset=utf-8", ""));
    let mut fields = request.body.clone();
    if fields.is_null() {
        fields = form_urlencoded::parse(&request.bytes).collect();
    }
    json!({"method": request.method, "path": request.path, "headers": headers, "fields": fields})
}

/// An SDK's request, with the two differences that we intend.
fn as_intended(mut request: Value) -> Value {
    // Google's SDK writes an absent chain of delegates as null, and we leave it out.
    request["fields"].as_object_mut().unwrap().retain(|name, value| name != "delegates" || !value.is_null());
    // Our messages wire is written to an earlier version of the api.
    for (place, ours) in
        [("/headers/anthropic-version", "2023-06-01"), ("/fields/anthropic_version", "vertex-2023-10-16")]
    {
        if let Some(version) = request.pointer_mut(place) {
            assert_eq!(version, "2026-10-21");
            *version = ours.into();
        }
    }
    request
}

/// What a caller of the SDK would supply. The SDK places the model, the stream and the version itself.
fn for_the_sdk(case: &Case, call: &Request) -> Value {
    let mut conversation = call.body.as_object().unwrap().clone();
    conversation.retain(|name, _| !["model", "stream", "anthropic_version"].contains(&name.as_str()));
    let signed_at = call.headers["authorization"].strip_prefix("Bearer bedrock-api-key-").map(|key| {
        let query = BASE64_STANDARD.decode(key).unwrap();
        form_urlencoded::parse(&query).find(|(name, _)| name == "X-Amz-Date").unwrap().1.into_owned()
    });
    json!({"name": case.name, "conversation": conversation, "signed_at": signed_at})
}

#[test]
#[ignore = "needs the vendors' Python SDKs"]
fn our_requests_equal_those_of_each_vendors_sdk() {
    if !in_own_network("vendor_sdks::our_requests_equal_those_of_each_vendors_sdk", "") {
        return;
    }
    let python = std::env::var("COUNTERFOIL_SDK_PYTHON").expect("a Python that has vendor_sdks/requirements.txt");
    let (job, recorder, cases) = (Job::new(), Model::with(|_, request| answer(request)), cases());
    let address = format!("http://127.0.0.1:{}", recorder.port);
    let run_ours = |case: &Case| {
        let (before, tables) = (recorder.requests().len(), case.tables.replace("@@", &address));
        job.write(CONFIG, format!("[[providers]]\nid = 'main'\nmodel = '{MODEL}'\n{tables}"));
        Run::of(job.configured(&[]).env("COUNTERFOIL_ID_TOKEN", JOB_TOKEN)).ended("completed", 0);
        recorder.requests().split_off(before)
    };
    let ours: Vec<_> = cases.iter().map(run_ours).collect();

    // Azure's SDK refuses plain HTTP, and so does Google's for a service account.
    let (before, tls) = (recorder.requests().len(), TlsFront::new("localhost", recorder.port));
    let given = json!({
        "recorder": address,
        "tls_recorder": format!("https://localhost:{}", tls.port),
        "job_token": JOB_TOKEN,
        "model": MODEL,
        "cases": cases.iter().zip(&ours).map(|(case, sent)| for_the_sdk(case, sent.last().unwrap())).collect::<Value>(),
    });
    job.write("ca.pem", &tls.ca_pem).write("given.json", given.to_string());
    let mut sdks = job.program(python);
    sdks.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/integration/vendor_sdks/calls.py"));
    sdks.env("AWS_EC2_METADATA_DISABLED", "true").env("REQUESTS_CA_BUNDLE", job.path("ca.pem"));
    let run = Run::of(sdks.stdin(File::open(job.path("given.json")).unwrap()));
    assert_eq!(run.code, 0, "{}", run.stderr);

    let recorded = recorder.requests().split_off(before);
    let theirs: Vec<_> = recorded.split(|request| request.path == NEXT).collect();
    let mut differences = Vec::new();
    for (at, case) in cases.iter().enumerate() {
        assert_eq!((ours[at].len(), theirs[at].len()), (case.requests, case.requests), "{}", case.name);
        for (ours, theirs) in ours[at].iter().zip(theirs[at]) {
            let (ours, theirs) = (substance(ours), as_intended(substance(theirs)));
            for part in ["method", "path", "headers", "fields"].into_iter().filter(|part| ours[part] != theirs[part]) {
                differences.push(format!("{} {part}\n  ours: {}\n   SDK: {}", case.name, ours[part], theirs[part]));
            }
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}
