//! Signing in with the job's identity token, against a scripted CI service and vendor.

use std::collections::HashMap;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::json;

use crate::support::{CONFIG, EDIT, HOOKS, Job, Model, Reply, Request, Response, Run};

const REQUEST_TOKEN: &str = "may-ask-for-identities";
/// In every identity and every credential. No rule of redaction knows it by its shape.
const SECRET: &str = "quietword";
const VENDORS: [(&str, &str); 5] = [
    ("anthropic", "federation_rule_id = \"rule\"\norganization_id = \"org\""),
    ("openai", "identity_provider_id = \"idp\"\nservice_account_id = \"sa\"\naudience = \"ours\""),
    ("aws", "role_arn = \"role\"\nregion = \"eu-central-1\""),
    ("google", "workload_identity_provider = \"projects/1/locations/global/workloadIdentityPools/p/providers/q\""),
    ("azure", "tenant_id = \"tenant\"\nclient_id = \"client\""),
];

/// The CI service and the vendor's exchange, on one port. Each identity is good for one exchange.
struct Issuer {
    server: Model,
    /// When each credential ends.
    valid: Arc<Mutex<HashMap<String, Instant>>>,
}

impl Issuer {
    /// The first `outages` exchanges get a 503.
    fn start(life: Duration, mut outages: usize) -> Self {
        let valid = Arc::<Mutex<HashMap<_, _>>>::default();
        let (issued, mut used, mut numbers) = (valid.clone(), Vec::new(), 0..);
        let server = Model::for_every_request(move |request| {
            let number = numbers.next().unwrap();
            if request.method == "GET" {
                assert_eq!(request.headers["authorization"], format!("Bearer {REQUEST_TOKEN}"));
                assert!(request.path.starts_with("/identity?api-version=2&audience="), "{}", request.path);
                return Response::status(
                    200,
                    &[],
                    &json!({"value": format!("identity-{SECRET}-{number}-")}).to_string(),
                );
            }
            let identity = request.text.split_once("identity-quietword").map(|(_, rest)| rest[..4].to_owned());
            if identity.is_none() || used.contains(&identity) {
                return Response::status(400, &[], &format!("invalid_grant for {}", request.text));
            }
            used.push(identity);
            if let Some(left) = outages.checked_sub(1) {
                outages = left;
                return Response::status(503, &[], "");
            }
            let token = format!("credential-{SECRET}-{number}-");
            issued.lock().unwrap().insert(token.clone(), Instant::now() + life);
            let body = match request.text.contains("AssumeRoleWithWebIdentity") {
                true => format!(
                    "<R><AssumeRoleWithWebIdentityResult><Credentials><AccessKeyId>id</AccessKeyId><SecretAccessKey>key-\
                     {SECRET}</SecretAccessKey><SessionToken>{token}</SessionToken><Expiration>{}</Expiration>\
                     </Credentials></AssumeRoleWithWebIdentityResult></R>",
                    (chrono::Utc::now() + life).to_rfc3339()
                ),
                false => json!({"access_token": token, "expires_in": life.as_secs()}).to_string(),
            };
            Response::status(200, &[], &body)
        });
        Self { server, valid }
    }

    fn exchanges(&self) -> usize {
        self.server.requests().iter().filter(|request| request.method == "POST").count()
    }

    fn table(&self, owner: &str, (vendor, keys): (&str, &str)) -> String {
        format!("[{owner}.sign_in]\nwith = \"{vendor}\"\ntoken_url = \"{}\"\n{keys}\n", self.server.url())
    }

    fn on_github<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        let url = format!("http://127.0.0.1:{}/identity?api-version=2", self.server.port);
        command.env("ACTIONS_ID_TOKEN_REQUEST_URL", url).env("ACTIONS_ID_TOKEN_REQUEST_TOKEN", REQUEST_TOKEN)
    }

    /// Refuses a credential that has ended. `reply` gets the number of the request, and its bearer.
    fn model(&self, mut reply: impl FnMut(usize, &str) -> Reply + Send + 'static) -> Model {
        let (valid, mut turns) = (self.valid.clone(), 0..);
        Model::with(move |_, request: &Request| {
            let bearer = request.headers["authorization"].strip_prefix("Bearer ").unwrap();
            let derived = bearer.strip_prefix("bedrock-api-key-").map(|key| BASE64_STANDARD.decode(key).unwrap());
            let shown = derived.map_or(bearer.to_owned(), |url| String::from_utf8(url).unwrap());
            match valid.lock().unwrap().iter().any(|(token, end)| shown.contains(token) && Instant::now() < *end) {
                true => reply(turns.next().unwrap(), bearer).into(),
                false => Response::status(401, &[], &format!("{bearer} has ended")),
            }
        })
    }
}

const AN_HOUR: Duration = Duration::from_secs(3600);

#[test]
fn a_run_outlasts_three_short_lived_tokens_of_each_vendor_and_shows_none() {
    std::thread::scope(|scope| {
        for vendor in VENDORS {
            scope.spawn(move || {
                let (job, issuer) = (Job::new(), Issuer::start(Duration::from_secs(2), 0));
                // The model repeats its bearer, as a confused gateway might.
                let model = issuer.model(|turn, bearer| match turn {
                    0..3 => Reply::bash(&format!("sleep 2; env; echo {turn}")),
                    _ => Reply::text(&format!("Done with {bearer}")),
                });
                let hook = json!({"hooks": {"Stop": [{"hooks": [{"type": "command", "command": "env >../hook"}]}]}});
                job.configure(&model, &issuer.table("providers", vendor)).write(HOOKS, hook.to_string());
                let run = Run::of(issuer.on_github(&mut job.configured(&[&EDIT[..], &["--details"]].concat())));
                run.ended("completed", 0);
                assert!(issuer.exchanges() >= 4 && job.read("../hook").contains("HOME="), "{vendor:?}");
                for secret in [SECRET, REQUEST_TOKEN, "ACTIONS_ID_TOKEN", "bedrock-api-key-Ym"] {
                    assert!(!run.stdout.contains(secret) && !run.stderr.contains(secret), "{vendor:?}: {secret}");
                    assert_eq!(job.files_holding(secret), Vec::<std::path::PathBuf>::new(), "{vendor:?}: {secret}");
                }
            });
        }
    });
}

#[test]
fn an_outage_and_a_revoked_token_are_met_with_a_new_identity_and_a_lasting_refusal_is_not() {
    let (job, issuer) = (Job::new(), Issuer::start(AN_HOUR, 1));
    let valid = issuer.valid.clone();
    let mut is_first = true;
    let model = Model::with(move |_, _| match std::mem::take(&mut is_first) {
        true => {
            Response::status(401, &[], &format!("{:?} is revoked", valid.lock().unwrap().drain().collect::<Vec<_>>()))
        }
        false => Reply::done().into(),
    });
    job.configure(&model, &issuer.table("providers", VENDORS[0]));
    Run::of(issuer.on_github(&mut job.configured(&[]))).ended("completed", 0);
    let bearers: Vec<_> = model.requests().iter().map(|request| request.headers["authorization"].clone()).collect();
    assert!(issuer.exchanges() == 3 && bearers[0] != bearers[1]);
    assert_eq!(model.requests()[1].headers["anthropic-beta"], "oauth-2025-04-20");

    let refusing = Model::with(|_, _| Response::status(401, &[], "no"));
    job.configure(&refusing, &issuer.table("providers", VENDORS[0]));
    let run = Run::of(issuer.on_github(&mut job.configured(&[])));
    assert_eq!(run.says("may call this model").ended("error", 1)["code"], "authentication");
    assert_eq!(refusing.requests().len(), 2);
    assert!(job.files_holding(SECRET).is_empty());
}

#[test]
fn gitlabs_one_token_serves_every_provider_and_a_refusal_does_not_show_it() {
    falls_back_on_one_token(404, 1);
    // The second exchange fails, and the first credential stays.
    falls_back_on_one_token(401, 2);
}

fn falls_back_on_one_token(status: u16, attempts: usize) {
    let (job, issuer) = (Job::new(), Issuer::start(AN_HOUR, 0));
    let (down, model) =
        (Model::with(move |_, _| Response::status(status, &[], "")), issuer.model(|_, _| Reply::done()));
    let table = issuer.table("providers", VENDORS[0]) + "token_env = \"OUR_IDENTITY\"\n";
    let second = format!("[[providers]]\nid = \"second\"\nbase_url = \"{}\"\nmodel = \"m\"\n", model.url());
    job.configure(&down, &format!("{table}{second}{table}[routing]\nfallback = [\"second\"]"));
    let run = || Run::of(job.configured(&[]).env("OUR_IDENTITY", format!("identity-{SECRET}-7-")));
    run().ended("completed", 0);
    assert_eq!((issuer.exchanges(), down.requests().len()), (attempts, attempts));
    run().says("invalid_grant").says("still valid").ended("error", 1);
    assert!(job.files_holding(SECRET).is_empty());
}

#[test]
fn a_job_without_an_identity_or_with_a_faulty_table_is_told_what_to_do() {
    let (job, issuer, model) = (Job::new(), Issuer::start(AN_HOUR, 0), Model::script([Reply::done()]));
    let table = issuer.table("providers", VENDORS[4]);
    Run::of(&mut job.configure(&model, &table).configured(&[])).says("id-token: write").ended("error", 1);
    for (table, advice) in [
        (table.replace("azure", "azur"), "azure"),
        (table.replace("client_id", "role_arn"), "needs `client_id`"),
        (table.clone() + "role_arn = \"x\"", "another vendor"),
        (table.replace("\"tenant\"", "\"a/../b\""), "`tenant_id` takes"),
        (table.replace("127.0.0.1", "169.254.169.254"), "https address"),
        (format!("api_key_env = \"KEY\"\n{table}"), "has no key"),
        (table.clone() + "[sandbox]\nenv = [\"ACTIONS_ID_TOKEN_REQUEST_TOKEN\"]", "commands never get"),
        (format!("[archive]\nurl = \"s3://b\"\n{}", issuer.table("archive", VENDORS[4])), "s3:// signs in with"),
    ] {
        assert_eq!(job.configure(&model, &table).cli(&["config", "check"]).says(advice).code, 1);
    }
    let project = job.configure(&model, &table).read(CONFIG);
    assert_eq!(
        job.write(".counterfoil/config.toml", project).cli(&["config", "check"]).says("can only restrict").code,
        1
    );
    assert!(issuer.server.requests().is_empty() && model.requests().is_empty());
}

#[test]
fn each_cloud_store_gets_the_jobs_credential_and_its_refusal_does_not_show_it() {
    for (url, vendor) in [("s3://b\"", VENDORS[2]), ("gs://b\"", VENDORS[3]), ("az://b\"\naccount = \"a\"", VENDORS[4])]
    {
        let (job, issuer, model) = (Job::new(), Issuer::start(AN_HOUR, 0), Model::script([Reply::done()]));
        let store = Model::for_every_request(|request| match request.method.as_str() {
            "HEAD" => Response::status(404, &[], ""),
            _ => Response::status(
                400,
                &[],
                &format!("{:?}", request.headers.values().filter(|it| it.contains(SECRET)).collect::<Vec<_>>()),
            ),
        });
        let archive =
            format!("[archive]\nurl = \"{url}\nendpoint = \"{}\"\n{}", store.url(), issuer.table("archive", vendor));
        let run = Run::of(issuer.on_github(&mut job.configure(&model, &archive).configured(&[])));
        run.says("[redacted:").ended("error", 1);
        let is_signed_in =
            |request: &Request| request.headers.values().any(|value| value.contains("credential-quietword"));
        assert!(store.requests().iter().all(is_signed_in) && issuer.exchanges() == 1, "{url}");
        assert!(!run.stderr.contains(SECRET) && job.files_holding(SECRET).is_empty());
    }
}

#[test]
fn an_exchange_that_is_down_for_a_while_is_waited_for_as_a_model_is() {
    let (job, issuer) = (Job::new(), Issuer::start(AN_HOUR, 4));
    let model = issuer.model(|_, _| Reply::done());
    job.configure(&model, &issuer.table("providers", VENDORS[0]));
    Run::of(issuer.on_github(&mut job.configured(&[]))).ended("completed", 0);
    assert_eq!(issuer.exchanges(), 5);
}

#[test]
fn bedrocks_key_is_for_the_providers_region_wherever_the_job_signs_in() {
    let (job, issuer) = (Job::new(), Issuer::start(AN_HOUR, 0));
    let model = Model::with(|_, _| Response::status(400, &[], ""));
    let provider =
        format!("[[providers]]\nid = 'bedrock'\nmodel = 'm'\nregion = 'eu-west-3'\nbase_url = '{}'\n", model.url());
    job.write(CONFIG, provider + &issuer.table("providers", VENDORS[2]));
    Run::of(issuer.on_github(&mut job.configured(&[])));
    let bearer = model.requests()[0].headers["authorization"].replace("Bearer bedrock-api-key-", "");
    assert!(String::from_utf8(BASE64_STANDARD.decode(bearer).unwrap()).unwrap().contains("eu-west-3%2Fbedrock"));
}

#[test]
fn outside_a_job_an_operator_opens_the_archive_with_a_credential_of_their_own() {
    let (job, issuer) = (Job::new(), Issuer::start(AN_HOUR, 0));
    let store = Model::for_every_request(|_| Response::status(403, &[], ""));
    let archive = format!("[archive]\nurl = 's3://b'\nendpoint = '{}'\n", store.url());
    job.write(CONFIG, archive + &issuer.table("archive", VENDORS[2]));
    Run::of(
        job.command(&["allowances"]).envs([("AWS_ACCESS_KEY_ID", "operator"), ("AWS_SECRET_ACCESS_KEY", "made-up")]),
    );
    assert!(store.requests()[0].headers["authorization"].contains("Credential=operator/"));
}
