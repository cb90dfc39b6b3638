//! Our calls to GitHub, held to the description that GitHub publishes of its API.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use url::Url;

use super::project::{FILE, Project, finding, suggestion};
use super::scripted::Scripted;
use super::site::Kind;
use crate::support::Request;

/// GitHub ignores a field that it does not know, so a misspelt one would pass the schema as published.
fn close(schema: &mut Value) {
    if let Some(fields) = schema.as_object_mut() {
        fields.values_mut().for_each(close);
        if fields.contains_key("properties") {
            fields.insert("additionalProperties".into(), json!(false));
        }
    }
}

/// Returns the id of the operation.
fn validate(description: &Value, call: &Request) -> Result<String, String> {
    let url = Url::parse(&format!("http://localhost{}", call.path.trim_start_matches("/api/v3"))).unwrap();
    let parts: Vec<_> = url.path().split('/').collect();
    let fits = |template: &&String| {
        let same = |(expected, part): (&str, &&str)| expected == *part || expected.starts_with('{');
        template.split('/').count() == parts.len() && template.split('/').zip(&parts).all(same)
    };
    let templates = description["paths"].as_object().unwrap().keys().filter(fits);
    let template = templates.min_by_key(|template| template.matches('{').count()).ok_or("no such path")?;
    let operation = description["paths"][template].get(call.method.to_lowercase()).ok_or("no such method")?;
    let resolved = |one: &Value| one["$ref"].as_str().map_or(one, |at| description.pointer(&at[1..]).unwrap()).clone();
    let parameters: Vec<_> = operation["parameters"].as_array().into_iter().flatten().map(resolved).collect();
    let named = template.split('/').zip(&parts).filter(|(name, _)| name.starts_with('{'));
    let in_path = named.map(|(name, value)| (name.trim_matches(['{', '}']).to_owned(), (*value).to_owned()));
    for (name, text) in in_path.chain(url.query_pairs().into_owned()) {
        let parameter = parameters.iter().find(|one| one["name"] == name).ok_or(format!("no parameter {name}"))?;
        let value = text.parse::<u64>().map_or(json!(text), Value::from);
        jsonschema::validate(&parameter["schema"], &value).map_err(|error| error.to_string())?;
    }
    if let Some(body) = operation.get("requestBody") {
        let mut schema = body["content"]["application/json"]["schema"].clone();
        close(&mut schema);
        jsonschema::validate(&schema, &call.body).map_err(|error| error.to_string())?;
    }
    Ok(operation["operationId"].as_str().unwrap().to_owned())
}

#[test]
#[ignore = "needs GitHub's API description, in COUNTERFOIL_GITHUB_API"]
fn every_call_to_github_fits_its_published_description() {
    let path = std::env::var("COUNTERFOIL_GITHUB_API").expect(".ci/run sets COUNTERFOIL_GITHUB_API");
    let description: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    let forge = Scripted::new(Kind::GitHub);
    let project = Project::new(&forge);
    project.review(&[finding(9, "One line."), suggestion([11, 13], "Three lines.", "joined()")]);
    project.publish("review", &[]);
    project.fix(FILE, "I mended it.");
    project.publish("comment", &[]);
    project.publish("pull-request", &[]);

    let calls: Vec<_> = forge.calls().into_iter().filter(|call| call.path.starts_with("/api/v3/")).collect();
    let valid = |call: &Request| validate(&description, call).unwrap_or_else(|fault| panic!("{fault}: {call:?}"));
    let expected = "issues/create-comment issues/list-comments issues/update-comment pulls/create pulls/create-review \
        pulls/get pulls/list pulls/list-files pulls/list-review-comments users/get-authenticated";
    assert_eq!(calls.iter().map(valid).collect::<BTreeSet<_>>(), expected.split(' ').map(str::to_owned).collect());

    let mut misspelt = calls.into_iter().find(|call| call.path.ends_with("/reviews")).unwrap();
    misspelt.body["comments"][0]["new_position"] = json!(9);
    assert!(validate(&description, &misspelt).is_err());
}
