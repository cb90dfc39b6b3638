"""Signs in and calls a model with each vendor's own SDK, at the recorder that the JSON on standard input names."""

import json
import sys
import urllib.request
from collections.abc import Callable
from datetime import datetime
from types import SimpleNamespace
from typing import Any
from unittest import mock

import anthropic
import boto3
import openai
from anthropic.lib.credentials import WorkloadIdentityCredentials
from aws_bedrock_token_generator import provide_token
from azure.identity import ClientAssertionCredential, get_bearer_token_provider
from botocore.credentials import Credentials
from google.auth import identity_pool
from openai.providers import bedrock

GIVEN = json.load(sys.stdin)
RECORDER: str = GIVEN["recorder"]
TLS_RECORDER: str = GIVEN["tls_recorder"]
JOB_TOKEN: str = GIVEN["job_token"]
AWS_REGION = "eu-central-1"

Case = dict[str, Any]


def anthropic_client(_: Case) -> Any:
    credentials = WorkloadIdentityCredentials(
        identity_token_provider=lambda: JOB_TOKEN,
        federation_rule_id="fdrl_1",
        organization_id="org-1",
        service_account_id="svac_1",
        workspace_id="wrkspc_1",
    )
    return anthropic.Anthropic(base_url=RECORDER, credentials=credentials).messages


def openai_client(_: Case) -> Any:
    provider = {"token_type": "jwt", "get_token": lambda: JOB_TOKEN}
    identity = {"identity_provider_id": "idp_1", "service_account_id": "sa_1", "provider": provider}
    client = openai.OpenAI(base_url=f"{RECORDER}/v1", workload_identity=identity)
    # The client has no parameter for the exchange's address.
    client._workload_identity_auth.token_exchange_url = f"{RECORDER}/oauth/token"
    return client.responses


def bedrock_key(case: Case) -> str:
    """Signed at the time that our key names."""
    sts = boto3.client("sts", region_name=AWS_REGION, endpoint_url=RECORDER)
    role = sts.assume_role_with_web_identity(
        RoleArn="arn:aws:iam::123456789012:role/agent",
        RoleSessionName="counterfoil",
        WebIdentityToken=JOB_TOKEN,
        DurationSeconds=3600,
    )["Credentials"]
    credentials = Credentials(role["AccessKeyId"], role["SecretAccessKey"], role["SessionToken"])
    signed_at = datetime.fromisoformat(case["signed_at"])
    with mock.patch("botocore.auth.get_current_datetime", return_value=signed_at):
        return str(provide_token(AWS_REGION, SimpleNamespace(load=lambda: credentials)))


def bedrock_client(case: Case) -> Any:
    base_url = f"{RECORDER}/anthropic"
    return anthropic.AnthropicBedrockMantle(
        base_url=base_url, aws_region=AWS_REGION, api_key=bedrock_key(case)
    ).messages


def bedrock_openai_client(case: Case) -> Any:
    provider = bedrock(region=AWS_REGION, base_url=f"{RECORDER}/openai/v1", api_key=bedrock_key(case))
    return openai.OpenAI(provider=provider).responses


def vertex_client(impersonation_url: str | None) -> Any:
    credentials = identity_pool.Credentials(
        audience="//iam.googleapis.com/projects/1/locations/global/workloadIdentityPools/ci/providers/forge",
        subject_token_type="urn:ietf:params:oauth:token-type:jwt",
        token_url=f"{RECORDER}/v1/token",
        subject_token_supplier=SimpleNamespace(get_subject_token=lambda *_: JOB_TOKEN),
        service_account_impersonation_url=impersonation_url,
        scopes=["https://www.googleapis.com/auth/cloud-platform"],
    )
    return anthropic.AnthropicVertex(
        base_url=f"{RECORDER}/v1", region="europe-west1", project_id="example", credentials=credentials
    ).messages


def foundry_client(_: Case) -> Any:
    credential = ClientAssertionCredential("tenant-1", "client-1", lambda: JOB_TOKEN, authority=TLS_RECORDER)
    tokens = get_bearer_token_provider(credential, "https://ai.azure.com/.default")
    return anthropic.AnthropicFoundry(base_url=f"{RECORDER}/anthropic", azure_ad_token_provider=tokens).messages


CLIENTS: dict[str, Callable[[Case], Any]] = {
    "anthropic": anthropic_client,
    "openai": openai_client,
    "bedrock": bedrock_client,
    "bedrock-openai": bedrock_openai_client,
    "vertex": lambda _: vertex_client(None),
    "vertex-account": lambda _: vertex_client(
        f"{TLS_RECORDER}/v1/projects/-/serviceAccounts/agent@example.com:generateAccessToken"
    ),
    "foundry": foundry_client,
}

for each in GIVEN["cases"]:
    # These are named parameters, so the SDK refuses a field that it does not know.
    events = CLIENTS[each["name"]](each).create(model=GIVEN["model"], stream=True, **each["conversation"])
    if not list(events):
        sys.exit(f"{each['name']}: the SDK read no event")
    urllib.request.urlopen(f"{RECORDER}/next").close()
