name: counterfoil
description: Runs a coding agent under a hard token budget and a policy, and leaves signed evidence.
branding:
  icon: shield
  color: gray-dark

inputs:
  prompt:
    description: The task. Give this or prompt-file.
  prompt-file:
    description: A file that holds the task.
  provider:
    description: A preset, or a provider in the configuration.
  model:
    description: The model's name at the provider.
  base-url:
    description: The address of a model server.
  api:
    description: The server's protocol, one of chat, responses and messages.
  effort:
    description: How hard the model is to think, such as low, medium or high.
  max-output-tokens:
    description: The cap on one reply, such as 32k.
  context-window:
    description: The model's context window, such as 200k.
  working-window:
    description: The most of that window to use. By default 128k.
  api-key:
    description: The provider's key. Pass a secret.
  config:
    description: A configuration file.
  policy:
    description: Built-in policies or policy files, between commas.
  hosts:
    description: Hosts that commands may reach, or presets such as pypi, npm and crates, between commas.
  services:
    description: Servers that commands may reach by plain TCP, such as postgres:5432, between commas.
  trusted-ref:
    description: The commit whose policy and configuration count. By default the base of a pull request; `none` turns this off.
  trust-memory:
    description: Load the project memory that this reviewed commit holds; `true` means the trusted commit, or else HEAD.
  budget:
    description: The ceiling on tokens.
  max-iterations:
    description: The ceiling on turns.
  timeout:
    description: The ceiling on time, such as 20m. Keep it under the job's own.
  check:
    description: A command that must pass, in the sandbox, once the model says that it is done.
  output-schema:
    description: A JSON Schema file that the answer must satisfy.
  findings:
    description: Whether the model reports findings at lines of files, `true` or `false`.
  fail-on:
    description: Fail the job on a finding of this severity or worse, one of high, medium and low. It turns findings on.
  context:
    description: What the model is told of the job, as untrusted text. By default the request's title, description and base; `none` turns this off.
  context-file:
    description: A file that the model gets as untrusted text, such as a failed build's output.
  replay:
    description: A recording to play in place of a model.
  resume:
    description: A bundle made with details, or a session on this machine, to continue. It needs no prompt.
  key:
    description: Files of the public keys trusted to sign that bundle and its approvals, one a line.
  details:
    description: Whether to add the transcript to the bundle, `true` or `false`.
  timestamp-url:
    description: An RFC 3161 authority that is to date the bundle.
  export:
    description: The folder for the evidence. By default a new one under RUNNER_TEMP.
  tolerate:
    description: Exit codes that do not fail the job, such as `3,4`.
  signing-key:
    description: The lasting key that signs the evidence. Pass a secret.
  upload:
    description: Whether to upload the bundle as an artifact, on every ending.
    default: "true"
  artifact-name:
    description: The artifact's name, which must be unique in the workflow run.
    default: counterfoil
  binary:
    description: A counterfoil binary to use, in place of building one.
  release-url:
    description: The address of a release or its mirror to install from, in place of building.
  release-key:
    description: The minisign public key that signed the release at release-url.
  cache:
    description: Whether to keep a built binary in the repository's cache.
    default: "true"

outputs:
  reason:
    description: Why the run ended, such as completed, denied or budget_exceeded.
    value: ${{ steps.run.outputs.reason }}
  exit-code:
    description: The run's exit code, even if it was tolerated.
    value: ${{ steps.run.outputs.exit-code }}
  tokens:
    description: The tokens that the session used.
    value: ${{ steps.run.outputs.tokens }}
  co2e:
    description: The estimated grams of CO2e, if factors are declared.
    value: ${{ steps.run.outputs.co2e }}
  answer:
    description: The model's answer. Untrusted text, so never put it in a script.
    value: ${{ steps.run.outputs.answer }}
  answer-file:
    description: The path of the file that holds the answer.
    value: ${{ steps.run.outputs.answer-file }}
  patch:
    description: The path of the patch of what the run changed.
    value: ${{ steps.run.outputs.patch }}
  bundle:
    description: The path of the signed bundle.
    value: ${{ steps.run.outputs.bundle }}

runs:
  using: composite
  steps:
    - name: Check the names of the inputs
      shell: bash
      env:
        INPUTS: ${{ toJSON(inputs) }}
      run: |
        "$GITHUB_ACTION_PATH/scripts/check-inputs.sh"

    - name: Name the build
      id: build
      if: inputs.binary == '' && inputs.release-url == '' && inputs.cache == 'true'
      shell: bash
      run: |
        key=$("$GITHUB_ACTION_PATH/scripts/ci-binary.sh" cache-key)
        echo "key=$key" >>"$GITHUB_OUTPUT"

    - name: Restore the build
      id: restore
      if: steps.build.outputs.key != ''
      uses: actions/cache/restore@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
      with:
        key: ${{ steps.build.outputs.key }}
        path: ${{ runner.temp }}/${{ steps.build.outputs.key }}

    - name: Install counterfoil
      id: install
      if: inputs.binary == ''
      shell: bash
      env:
        BUILD_KEY: ${{ steps.build.outputs.key }}
        COUNTERFOIL_RELEASE_URL: ${{ inputs.release-url }}
        COUNTERFOIL_RELEASE_KEY: ${{ inputs.release-key }}
      run: |
        folder=$RUNNER_TEMP/${BUILD_KEY:-$(basename "$(mktemp -d "$RUNNER_TEMP/counterfoil-XXXXXX")")}
        [ -x "$folder/counterfoil" ] || "$GITHUB_ACTION_PATH/scripts/ci-binary.sh" install "$folder"
        echo "binary=$folder/counterfoil" >>"$GITHUB_OUTPUT"

    # Saved before the agent starts, and so whatever its ending.
    - name: Save the build
      if: steps.build.outputs.key != '' && steps.restore.outputs.cache-hit != 'true'
      uses: actions/cache/save@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
      with:
        key: ${{ steps.build.outputs.key }}
        path: ${{ runner.temp }}/${{ steps.build.outputs.key }}

    # A cancelling runner signals only the step's own process, hence exec.
    - name: Run the agent
      id: run
      shell: bash
      env:
        COUNTERFOIL_BINARY: ${{ inputs.binary || steps.install.outputs.binary }}
        COUNTERFOIL_INPUT_PROMPT: ${{ inputs.prompt }}
        COUNTERFOIL_INPUT_PROMPT_FILE: ${{ inputs.prompt-file }}
        COUNTERFOIL_INPUT_PROVIDER: ${{ inputs.provider }}
        COUNTERFOIL_INPUT_MODEL: ${{ inputs.model }}
        COUNTERFOIL_INPUT_BASE_URL: ${{ inputs.base-url }}
        COUNTERFOIL_INPUT_API: ${{ inputs.api }}
        COUNTERFOIL_INPUT_EFFORT: ${{ inputs.effort }}
        COUNTERFOIL_INPUT_MAX_OUTPUT_TOKENS: ${{ inputs.max-output-tokens }}
        COUNTERFOIL_INPUT_CONTEXT_WINDOW: ${{ inputs.context-window }}
        COUNTERFOIL_INPUT_WORKING_WINDOW: ${{ inputs.working-window }}
        COUNTERFOIL_INPUT_API_KEY: ${{ inputs.api-key }}
        COUNTERFOIL_INPUT_CONFIG: ${{ inputs.config }}
        COUNTERFOIL_INPUT_POLICY: ${{ inputs.policy }}
        COUNTERFOIL_INPUT_HOSTS: ${{ inputs.hosts }}
        COUNTERFOIL_INPUT_SERVICES: ${{ inputs.services }}
        COUNTERFOIL_INPUT_TRUSTED_REF: ${{ inputs.trusted-ref }}
        COUNTERFOIL_INPUT_TRUST_MEMORY: ${{ inputs.trust-memory }}
        COUNTERFOIL_INPUT_BUDGET: ${{ inputs.budget }}
        COUNTERFOIL_INPUT_MAX_ITERATIONS: ${{ inputs.max-iterations }}
        COUNTERFOIL_INPUT_TIMEOUT: ${{ inputs.timeout }}
        COUNTERFOIL_INPUT_CHECK: ${{ inputs.check }}
        COUNTERFOIL_INPUT_OUTPUT_SCHEMA: ${{ inputs.output-schema }}
        COUNTERFOIL_INPUT_FINDINGS: ${{ inputs.findings }}
        COUNTERFOIL_INPUT_FAIL_ON: ${{ inputs.fail-on }}
        COUNTERFOIL_INPUT_CONTEXT: ${{ inputs.context }}
        COUNTERFOIL_INPUT_CONTEXT_FILE: ${{ inputs.context-file }}
        COUNTERFOIL_INPUT_REPLAY: ${{ inputs.replay }}
        COUNTERFOIL_INPUT_RESUME: ${{ inputs.resume }}
        COUNTERFOIL_INPUT_KEY: ${{ inputs.key }}
        COUNTERFOIL_INPUT_DETAILS: ${{ inputs.details }}
        COUNTERFOIL_INPUT_TIMESTAMP_URL: ${{ inputs.timestamp-url }}
        COUNTERFOIL_INPUT_EXPORT: ${{ inputs.export }}
        COUNTERFOIL_INPUT_TOLERATE: ${{ inputs.tolerate }}
        COUNTERFOIL_SIGNING_KEY: ${{ inputs.signing-key || env.COUNTERFOIL_SIGNING_KEY }}
      run: exec "$COUNTERFOIL_BINARY" ci github

    - name: Upload the bundle
      if: always() && inputs.upload != 'false' && steps.run.outputs.bundle != ''
      uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
      with:
        name: ${{ inputs.artifact-name }}
        path: ${{ steps.run.outputs.bundle }}
        if-no-files-found: error
