# Reviews a merge request, fixes a build, or makes changes that a person approves first; see docs/ci.md.
spec:
  inputs:
    task:
      options: [review, fix, approval]
    source:
      description: The git address of your copy of counterfoil.
    source-ref:
      description: The tag or full commit hash to take from source.
      default: v0.1.0
    prompt:
      description: The task in words. A review and a fix have a default.
      default: ""
    check:
      description: The command that builds and tests. A fix starts if it fails, and must make it pass.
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
    config:
      description: A configuration file.
      default: ""
    policy:
      description: Built-in policies or policy files, between commas. By default read-only for a review, and edit for a fix.
      default: ""
    hosts:
      description: Hosts that commands may reach, or presets such as pypi, npm and crates, between commas.
      default: ""
    services:
      description: Servers that commands may reach by plain TCP, such as postgres:5432, between commas.
      default: ""
    budget:
      description: The ceiling on tokens, such as 300k.
      default: ""
    timeout:
      description: The ceiling on time, such as 20m. Keep it under the job's own.
      default: ""
    fail-on:
      description: Fail the job on a finding of this severity or worse, one of high, medium and low.
      default: ""
    details:
      description: Whether to add the transcript to the bundle, `true` or `false`. An approval's first run always does.
      default: ""
    title:
      description: The title of the request that proposes a change.
      default: ""
    release-url:
      description: The address of a release or its mirror to install from, in place of building.
      default: ""
    release-key:
      description: The minisign public key that signed the release at release-url.
      default: ""
    stage:
      default: test
    image:
      description: The image of the agent's job, with bash, git and the project's tools.
      default: rust:1.95
    build-image:
      description: The image that builds counterfoil and publishes. Its C library must be no newer than that of image.
      default: rust:1.95
---
.counterfoil-$[[ inputs.task ]]:
  stage: $[[ inputs.stage ]]
  rules:
    # A fork's merge request gets no keys.
    - if: &for-review $COUNTERFOIL_TASK == "review" && $CI_PIPELINE_SOURCE == "merge_request_event" && $CI_MERGE_REQUEST_SOURCE_PROJECT_ID == $CI_PROJECT_ID
    - if: &for-fix $COUNTERFOIL_TASK == "fix" && $CI_PIPELINE_SOURCE == "push" && $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
    - if: &for-approval $COUNTERFOIL_TASK == "approval" && $CI_PIPELINE_SOURCE == "web"
  variables:
    COUNTERFOIL_TASK: $[[ inputs.task ]]
    # Unexpanded, so that a $NAME in a prompt cannot send a variable to the model.
    COUNTERFOIL_SOURCE: { value: "$[[ inputs.source ]]", expand: false }
    COUNTERFOIL_SOURCE_REF: { value: "$[[ inputs.source-ref ]]", expand: false }
    COUNTERFOIL_TITLE: { value: "$[[ inputs.title ]]", expand: false }
    COUNTERFOIL_RELEASE_URL: { value: "$[[ inputs.release-url ]]", expand: false }
    COUNTERFOIL_RELEASE_KEY: { value: "$[[ inputs.release-key ]]", expand: false }
    COUNTERFOIL_INPUT_PROMPT: { value: "$[[ inputs.prompt ]]", expand: false }
    COUNTERFOIL_INPUT_CHECK: { value: "$[[ inputs.check ]]", expand: false }
    COUNTERFOIL_INPUT_PROVIDER: { value: "$[[ inputs.provider ]]", expand: false }
    COUNTERFOIL_INPUT_MODEL: { value: "$[[ inputs.model ]]", expand: false }
    COUNTERFOIL_INPUT_BASE_URL: { value: "$[[ inputs.base-url ]]", expand: false }
    COUNTERFOIL_INPUT_CONFIG: { value: "$[[ inputs.config ]]", expand: false }
    COUNTERFOIL_INPUT_POLICY: { value: "$[[ inputs.policy ]]", expand: false }
    COUNTERFOIL_INPUT_HOSTS: { value: "$[[ inputs.hosts ]]", expand: false }
    COUNTERFOIL_INPUT_SERVICES: { value: "$[[ inputs.services ]]", expand: false }
    COUNTERFOIL_INPUT_BUDGET: { value: "$[[ inputs.budget ]]", expand: false }
    COUNTERFOIL_INPUT_TIMEOUT: { value: "$[[ inputs.timeout ]]", expand: false }
    COUNTERFOIL_INPUT_FAIL_ON: { value: "$[[ inputs.fail-on ]]", expand: false }
    COUNTERFOIL_INPUT_DETAILS: { value: "$[[ inputs.details ]]", expand: false }

# A job that gets neither the project's files nor its default scripts, services and cache.
.counterfoil-$[[ inputs.task ]]-apart:
  extends: .counterfoil-$[[ inputs.task ]]
  image: $[[ inputs.build-image ]]
  variables:
    GIT_STRATEGY: empty
  before_script: []
  after_script: []
  services: []
  cache: []

.counterfoil-$[[ inputs.task ]]-in-project:
  extends: .counterfoil-$[[ inputs.task ]]
  image: $[[ inputs.image ]]
  variables:
    # The clone must hold the merge request's base.
    GIT_DEPTH: "0"
  # There is no dotenv report, which would set variables in the job that holds the token.
  artifacts:
    when: always
    paths: [counterfoil-out/]
    reports:
      codequality: counterfoil-out/codequality.json
      metrics: counterfoil-out/metrics.txt
      junit: counterfoil-out/junit.xml

counterfoil-$[[ inputs.task ]]-binary:
  extends: .counterfoil-$[[ inputs.task ]]-apart
  needs: []
  script:
    - |
      checkout=$(mktemp -d)
      git -C "$checkout" init -q
      # The job's token reads a private copy, and goes to this server alone.
      git -C "$checkout" config "credential.$CI_SERVER_URL.helper" "!echo username=gitlab-ci-token; echo password=\$CI_JOB_TOKEN; :"
      git -C "$checkout" fetch -q --depth 1 -- "$COUNTERFOIL_SOURCE" "$COUNTERFOIL_SOURCE_REF"
      git -C "$checkout" checkout -q --detach FETCH_HEAD
      digest=$("$checkout/scripts/pipeline.sh" pack "$checkout/bin")
      mv "$checkout/bin/kit.tar" counterfoil-kit.tar
      echo "COUNTERFOIL_KIT_DIGEST=$digest" >counterfoil-kit.env
  artifacts:
    paths: [counterfoil-kit.tar]
    expire_in: 30 days
    reports:
      dotenv: counterfoil-kit.env

counterfoil-$[[ inputs.task ]]-agent:
  extends: .counterfoil-$[[ inputs.task ]]-in-project
  needs: ["counterfoil-$[[ inputs.task ]]-binary"]
  # Limit COUNTERFOIL_ARCHIVE_CREDENTIAL to counterfoil-a*, which is this environment and the next job's.
  environment: { name: counterfoil-agent, action: access }
  script:
    - &unpack-kit |
      kit=$(mktemp -d)
      mv counterfoil-kit.tar "$kit/kit.tar"
      echo "$COUNTERFOIL_KIT_DIGEST  $kit/kit.tar" | sha256sum --check --strict || exit 1
      tar -xf "$kit/kit.tar" -C "$kit"
    - exec "$kit/pipeline.sh" agent gitlab

counterfoil-$[[ inputs.task ]]-approved:
  extends: .counterfoil-$[[ inputs.task ]]-in-project
  needs: ["counterfoil-$[[ inputs.task ]]-binary", "counterfoil-$[[ inputs.task ]]-agent"]
  rules:
    - if: *for-approval
      when: manual
      allow_failure: false
  environment: { name: counterfoil-approval, action: access }
  artifacts:
    paths: [counterfoil-approved/]
    reports:
      codequality: counterfoil-approved/codequality.json
      metrics: counterfoil-approved/metrics.txt
      junit: counterfoil-approved/junit.xml
  script:
    - *unpack-kit
    - |
      if ! grep -qx COUNTERFOIL_REASON=approval_required counterfoil-out/counterfoil.env; then
        echo "No call waits for approval."
        exit 0
      fi
      mv counterfoil-out "$kit/waiting"
      # The publishing job gets the artifacts of both runs, which must not mix.
      export COUNTERFOIL_INPUT_EXPORT=counterfoil-approved
    - exec "$kit/pipeline.sh" resume gitlab "$kit/waiting" "$GITLAB_USER_LOGIN"

counterfoil-$[[ inputs.task ]]-publish:
  extends: .counterfoil-$[[ inputs.task ]]-apart
  needs:
    - counterfoil-$[[ inputs.task ]]-binary
    - counterfoil-$[[ inputs.task ]]-agent
    - { job: "counterfoil-$[[ inputs.task ]]-approved", optional: true }
  rules:
    # A review that was stopped, or that fail-on failed, is published too.
    - if: *for-review
      when: always
    - if: *for-fix
    - if: *for-approval
  # Limit COUNTERFOIL_FORGE_TOKEN to this environment.
  environment: { name: counterfoil-publish, action: access }
  script:
    - |
      bundle=counterfoil-out
      [ "$COUNTERFOIL_TASK" != approval ] || [ ! -d counterfoil-approved ] || bundle=counterfoil-approved
      if [ ! -d "$bundle/evidence" ]; then
        echo "The agent left no evidence, so there is nothing to publish."
        exit 0
      fi
    - *unpack-kit
    - exec "$kit/pipeline.sh" publish "$bundle"
