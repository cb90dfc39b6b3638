# Runs counterfoil as one job; see docs/ci.md. Inputs are not secret, so keys go in masked CI/CD variables:
# COUNTERFOIL_SIGNING_KEY, and COUNTERFOIL_INPUT_API_KEY or the provider's usual variable.
spec:
  inputs:
    prompt:
      description: The task. Give this or prompt-file.
      default: ""
    prompt-file:
      description: A file that holds the task.
      default: ""
    provider:
      description: A preset, or a provider in the configuration.
      default: ""
    model:
      description: The model's name at the provider.
      default: ""
    base-url:
      description: The address of a model server.
      default: ""
    api:
      description: The server's protocol, one of chat, responses and messages.
      default: ""
    effort:
      description: How hard the model is to think, such as low, medium or high.
      default: ""
    max-output-tokens:
      description: The cap on one reply, such as 32k.
      default: ""
    context-window:
      description: The model's context window, such as 200k.
      default: ""
    working-window:
      description: The most of that window to use. By default 128k.
      default: ""
    config:
      description: A configuration file.
      default: ""
    policy:
      description: Built-in policies or policy files, between commas.
      default: ""
    hosts:
      description: Hosts that commands may reach, or presets such as pypi, npm and crates, between commas.
      default: ""
    services:
      description: Servers that commands may reach by plain TCP, such as postgres:5432, between commas.
      default: ""
    trusted-ref:
      description: The commit whose policy and configuration count. By default the base of a merge request; `none` turns this off.
      default: ""
    trust-memory:
      description: Load the project memory that this reviewed commit holds; `true` means the trusted commit, or else HEAD.
      default: ""
    budget:
      description: The ceiling on tokens. In quotes.
      default: ""
    max-iterations:
      description: The ceiling on turns. In quotes.
      default: ""
    timeout:
      description: The ceiling on time, such as 20m. Keep it under the job's own.
      default: ""
    check:
      description: A command that must pass, in the sandbox, once the model says that it is done.
      default: ""
    output-schema:
      description: A JSON Schema file that the answer must satisfy.
      default: ""
    findings:
      description: Whether the model reports findings at lines of files, `true` or `false`.
      default: ""
    fail-on:
      description: Fail the job on a finding of this severity or worse, one of high, medium and low. It turns findings on.
      default: ""
    context:
      description: What the model is told of the job, as untrusted text. By default the request's title, description and base; `none` turns this off.
      default: ""
    context-file:
      description: A file that the model gets as untrusted text, such as a failed build's output.
      default: ""
    replay:
      description: A recording to play in place of a model.
      default: ""
    resume:
      description: A bundle made with details, or a session on this machine, to continue. It needs no prompt.
      default: ""
    key:
      description: Files of the public keys trusted to sign that bundle and its approvals, one a line.
      default: ""
    details:
      description: Whether to add the transcript to the bundle, `true` or `false`.
      default: ""
    timestamp-url:
      description: An RFC 3161 authority that is to date the bundle.
      default: ""
    export:
      description: The folder for the evidence and the reports, inside the project.
      default: counterfoil-out
      regex: ^[A-Za-z0-9_][A-Za-z0-9_./-]*$
    tolerate:
      description: Exit codes that do not fail the job, such as `3,4`.
      default: ""
    source:
      description: The git address of your copy of counterfoil, to build or install from. Without it, binary is used.
      default: ""
    source-ref:
      description: The tag or full commit hash to take from source.
      default: v0.1.0
    release-url:
      description: With source, the address of a release or its mirror to install from, in place of building.
      default: ""
    release-key:
      description: The minisign public key that signed the release at release-url.
      default: ""
    binary:
      description: A counterfoil binary that the image or the runner already has.
      default: counterfoil
    job-name:
      default: counterfoil
    stage:
      default: test
    image:
      description: It needs git and bash, and Rust to build from source.
      default: rust:1.95
    rules:
      description: When the job runs. By default for merge requests and on the default branch.
      type: array
      default:
        - if: $CI_PIPELINE_SOURCE == "merge_request_event"
        - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
---
"$[[ inputs.job-name ]]":
  stage: $[[ inputs.stage ]]
  image: $[[ inputs.image ]]
  rules: $[[ inputs.rules ]]
  variables:
    # The clone must hold the merge request's base.
    GIT_DEPTH: "0"
    COUNTERFOIL_VERSION: 0.1.0
    # Unexpanded, so that a $NAME in a prompt cannot send a variable to the model.
    COUNTERFOIL_SOURCE: { value: "$[[ inputs.source ]]", expand: false }
    COUNTERFOIL_SOURCE_REF: { value: "$[[ inputs.source-ref ]]", expand: false }
    COUNTERFOIL_RELEASE_URL: { value: "$[[ inputs.release-url ]]", expand: false }
    COUNTERFOIL_RELEASE_KEY: { value: "$[[ inputs.release-key ]]", expand: false }
    COUNTERFOIL_BINARY: { value: "$[[ inputs.binary ]]", expand: false }
    COUNTERFOIL_INPUT_PROMPT: { value: "$[[ inputs.prompt ]]", expand: false }
    COUNTERFOIL_INPUT_PROMPT_FILE: { value: "$[[ inputs.prompt-file ]]", expand: false }
    COUNTERFOIL_INPUT_PROVIDER: { value: "$[[ inputs.provider ]]", expand: false }
    COUNTERFOIL_INPUT_MODEL: { value: "$[[ inputs.model ]]", expand: false }
    COUNTERFOIL_INPUT_BASE_URL: { value: "$[[ inputs.base-url ]]", expand: false }
    COUNTERFOIL_INPUT_API: { value: "$[[ inputs.api ]]", expand: false }
    COUNTERFOIL_INPUT_EFFORT: { value: "$[[ inputs.effort ]]", expand: false }
    COUNTERFOIL_INPUT_MAX_OUTPUT_TOKENS: { value: "$[[ inputs.max-output-tokens ]]", expand: false }
    COUNTERFOIL_INPUT_CONTEXT_WINDOW: { value: "$[[ inputs.context-window ]]", expand: false }
    COUNTERFOIL_INPUT_WORKING_WINDOW: { value: "$[[ inputs.working-window ]]", expand: false }
    COUNTERFOIL_INPUT_CONFIG: { value: "$[[ inputs.config ]]", expand: false }
    COUNTERFOIL_INPUT_POLICY: { value: "$[[ inputs.policy ]]", expand: false }
    COUNTERFOIL_INPUT_HOSTS: { value: "$[[ inputs.hosts ]]", expand: false }
    COUNTERFOIL_INPUT_SERVICES: { value: "$[[ inputs.services ]]", expand: false }
    COUNTERFOIL_INPUT_TRUSTED_REF: { value: "$[[ inputs.trusted-ref ]]", expand: false }
    COUNTERFOIL_INPUT_TRUST_MEMORY: { value: "$[[ inputs.trust-memory ]]", expand: false }
    COUNTERFOIL_INPUT_BUDGET: { value: "$[[ inputs.budget ]]", expand: false }
    COUNTERFOIL_INPUT_MAX_ITERATIONS: { value: "$[[ inputs.max-iterations ]]", expand: false }
    COUNTERFOIL_INPUT_TIMEOUT: { value: "$[[ inputs.timeout ]]", expand: false }
    COUNTERFOIL_INPUT_CHECK: { value: "$[[ inputs.check ]]", expand: false }
    COUNTERFOIL_INPUT_OUTPUT_SCHEMA: { value: "$[[ inputs.output-schema ]]", expand: false }
    COUNTERFOIL_INPUT_FINDINGS: { value: "$[[ inputs.findings ]]", expand: false }
    COUNTERFOIL_INPUT_FAIL_ON: { value: "$[[ inputs.fail-on ]]", expand: false }
    COUNTERFOIL_INPUT_CONTEXT: { value: "$[[ inputs.context ]]", expand: false }
    COUNTERFOIL_INPUT_CONTEXT_FILE: { value: "$[[ inputs.context-file ]]", expand: false }
    COUNTERFOIL_INPUT_REPLAY: { value: "$[[ inputs.replay ]]", expand: false }
    COUNTERFOIL_INPUT_RESUME: { value: "$[[ inputs.resume ]]", expand: false }
    COUNTERFOIL_INPUT_KEY: { value: "$[[ inputs.key ]]", expand: false }
    COUNTERFOIL_INPUT_TIMESTAMP_URL: { value: "$[[ inputs.timestamp-url ]]", expand: false }
    COUNTERFOIL_INPUT_DETAILS: { value: "$[[ inputs.details ]]", expand: false }
    COUNTERFOIL_INPUT_EXPORT: { value: "$[[ inputs.export ]]", expand: false }
    COUNTERFOIL_INPUT_TOLERATE: { value: "$[[ inputs.tolerate ]]", expand: false }
  script:
    - |
      binary=$COUNTERFOIL_BINARY
      if [ -n "$COUNTERFOIL_SOURCE" ]; then
        checkout=$(mktemp -d)
        git -C "$checkout" init -q
        # The job's token reads a private copy, and goes to this server alone.
        git -C "$checkout" config "credential.$CI_SERVER_URL.helper" "!echo username=gitlab-ci-token; echo password=\$CI_JOB_TOKEN; :"
        git -C "$checkout" fetch -q --depth 1 -- "$COUNTERFOIL_SOURCE" "$COUNTERFOIL_SOURCE_REF"
        git -C "$checkout" checkout -q --detach FETCH_HEAD
        "$checkout/scripts/ci-binary.sh" install "$checkout/bin"
        binary=$checkout/bin/counterfoil
      elif [ -n "$COUNTERFOIL_RELEASE_URL" ]; then
        echo "release-url also needs the input source, which holds the installer." >&2
        exit 1
      fi
      if [ "$("$binary" --version)" != "counterfoil $COUNTERFOIL_VERSION" ]; then
        echo "This template needs counterfoil $COUNTERFOIL_VERSION. Set the input source or binary to that version." >&2
        exit 1
      fi
    - exec "$binary" ci gitlab
  artifacts:
    when: always
    paths:
      - $[[ inputs.export ]]/
    reports:
      dotenv: $[[ inputs.export ]]/counterfoil.env
      metrics: $[[ inputs.export ]]/metrics.txt
      junit: $[[ inputs.export ]]/junit.xml
      codequality: $[[ inputs.export ]]/codequality.json
