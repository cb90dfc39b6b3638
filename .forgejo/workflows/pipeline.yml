# Reviews a pull request or fixes a build; see docs/ci.md. It follows .github/workflows/pipeline.yml, but fetches its own
# source, uses Forgejo's forks of the artifact actions, and has no job that waits for approval.
name: counterfoil pipeline

on:
  workflow_call:
    inputs:
      task:
        description: Either review or fix.
        type: string
        required: true
      source:
        description: Your copy of counterfoil, as OWNER/NAME on this server or as an https address.
        type: string
        required: true
      source-ref:
        description: The tag or full commit hash to take from source.
        type: string
        required: true
      prompt:
        description: The task in words. A review and a fix have a default.
        type: string
      check:
        description: The command that builds and tests. A fix starts if it fails, and must make it pass.
        type: string
      provider:
        description: A preset, or a provider in the configuration.
        type: string
      model:
        description: The model's name at the provider.
        type: string
      base-url:
        description: The address of a model server.
        type: string
      config:
        description: A configuration file.
        type: string
      policy:
        description: Built-in policies or policy files, between commas. By default read-only for a review, and edit for a fix.
        type: string
      hosts:
        description: Hosts that commands may reach, or presets such as pypi, npm and crates, between commas.
        type: string
      services:
        description: Servers that commands may reach by plain TCP, such as postgres:5432, between commas.
        type: string
      budget:
        description: The ceiling on tokens, such as 300k.
        type: string
      timeout:
        description: The ceiling on time, such as 20m. Keep it under the job's own.
        type: string
      fail-on:
        description: Fail the job on a finding of this severity or worse, one of high, medium and low.
        type: string
      details:
        description: Whether to add the transcript to the bundle. An approval's first run always does.
        type: boolean
        default: false
      title:
        description: The title of the request that proposes a change.
        type: string
      release-url:
        description: The address of a release or its mirror to install from, in place of building.
        type: string
      release-key:
        description: The minisign public key that signed the release at release-url.
        type: string
      name:
        description: Tells apart the comments, branches and artifacts of two calls with the same task.
        type: string
      runs-on:
        description: The label of the runners.
        type: string
        default: ubuntu-latest
    secrets:
      api-key:
        description: The provider's key.
      signing-key:
        description: The key that signs the evidence. The variable COUNTERFOIL_PUBLIC_KEY holds its public half.
        required: true
      archive-credential:
        description: The variables that open the archive, as lines of NAME=VALUE.
      forge-token:
        description: A token to publish with, in place of the job's own.
      source-token:
        description: A token that reads source, if that is private and on this server.

defaults:
  run:
    shell: bash

jobs:
  # This job never sees the project, which is why the publishing job can trust its binary.
  binary:
    name: Get counterfoil
    # A fork's pull request gets no secrets.
    if: github.event_name != 'pull_request' || github.event.pull_request.head.repo.full_name == github.repository
    runs-on: ${{ inputs.runs-on }}
    timeout-minutes: 30
    outputs:
      digest: ${{ steps.pack.outputs.digest }}
    steps:
      - name: Fetch the source
        env:
          TASK: ${{ inputs.task }}
          SOURCE: ${{ inputs.source }}
          SOURCE_REF: ${{ inputs.source-ref }}
          SOURCE_TOKEN: ${{ secrets.source-token }}
        run: |
          if [ "$TASK" = approval ]; then
            echo "Forgejo cannot hold a job for a reviewer, so the task must be review or fix." >&2
            exit 2
          fi
          [[ $SOURCE == *://* ]] || SOURCE=$GITHUB_SERVER_URL/$SOURCE
          git init -q "$RUNNER_TEMP/source"
          cd "$RUNNER_TEMP/source"
          git config "credential.$GITHUB_SERVER_URL.helper" "!echo username=token; echo password=\$SOURCE_TOKEN; :"
          git fetch -q --depth 1 -- "$SOURCE" "$SOURCE_REF"
          git checkout -q --detach FETCH_HEAD
      - id: pack
        name: Build or install it
        env:
          COUNTERFOIL_TASK: ${{ inputs.task }}
          COUNTERFOIL_INPUT_PROMPT: ${{ inputs.prompt }}
          COUNTERFOIL_INPUT_CHECK: ${{ inputs.check }}
          COUNTERFOIL_PUBLIC_KEY: ${{ vars.COUNTERFOIL_PUBLIC_KEY }}
          COUNTERFOIL_RELEASE_URL: ${{ inputs.release-url }}
          COUNTERFOIL_RELEASE_KEY: ${{ inputs.release-key }}
        run: |
          digest=$("$RUNNER_TEMP/source/scripts/pipeline.sh" pack "$RUNNER_TEMP/build")
          printf 'digest=%s\nkit=%s\n' "$digest" "$RUNNER_TEMP/build/kit.tar" >>"$GITHUB_OUTPUT"
      - uses: forgejo/upload-artifact@16871d9e8cfcf27ff31822cac382bbb5450f1e1e # v4
        with:
          name: counterfoil-${{ inputs.name || inputs.task }}-kit
          path: ${{ steps.pack.outputs.kit }}
          overwrite: true
          retention-days: 30

  agent:
    name: Run the agent
    needs: binary
    runs-on: ${{ inputs.runs-on }}
    timeout-minutes: 75
    outputs:
      sealed: ${{ steps.run.outputs.bundle != '' }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: forgejo/download-artifact@d8d0a99033603453ad2255e58720b460a0555e1e # v4
        with:
          name: counterfoil-${{ inputs.name || inputs.task }}-kit
          path: ${{ runner.temp }}/kit
      # Any job can replace an artifact, but none can change another job's output.
      - name: Check and unpack counterfoil
        env:
          DIGEST: ${{ needs.binary.outputs.digest }}
        run: |
          cd "$RUNNER_TEMP/kit"
          sha256sum --check --strict <<<"$DIGEST  kit.tar"
          tar -xf kit.tar
      - id: run
        name: Run the agent
        env:
          COUNTERFOIL_TASK: ${{ inputs.task }}
          COUNTERFOIL_INPUT_PROMPT: ${{ inputs.prompt }}
          COUNTERFOIL_INPUT_CHECK: ${{ inputs.check }}
          COUNTERFOIL_INPUT_PROVIDER: ${{ inputs.provider || vars.COUNTERFOIL_PROVIDER }}
          COUNTERFOIL_INPUT_MODEL: ${{ inputs.model || vars.COUNTERFOIL_MODEL }}
          COUNTERFOIL_INPUT_BASE_URL: ${{ inputs.base-url }}
          COUNTERFOIL_INPUT_CONFIG: ${{ inputs.config }}
          COUNTERFOIL_INPUT_POLICY: ${{ inputs.policy }}
          COUNTERFOIL_INPUT_HOSTS: ${{ inputs.hosts }}
          COUNTERFOIL_INPUT_SERVICES: ${{ inputs.services }}
          COUNTERFOIL_INPUT_BUDGET: ${{ inputs.budget }}
          COUNTERFOIL_INPUT_TIMEOUT: ${{ inputs.timeout }}
          COUNTERFOIL_INPUT_FAIL_ON: ${{ inputs.fail-on }}
          COUNTERFOIL_INPUT_DETAILS: ${{ inputs.details }}
          COUNTERFOIL_ORG_POLICY_BASE64: ${{ vars.COUNTERFOIL_ORG_POLICY_BASE64 }}
          COUNTERFOIL_ORG_POLICY_SIGNATURE: ${{ vars.COUNTERFOIL_ORG_POLICY_SIGNATURE }}
          COUNTERFOIL_ORG_POLICY_SIGNER: ${{ vars.COUNTERFOIL_ORG_POLICY_KEY }}
          COUNTERFOIL_ARCHIVE_CREDENTIAL: ${{ secrets.archive-credential }}
          COUNTERFOIL_INPUT_API_KEY: ${{ secrets.api-key }}
          COUNTERFOIL_SIGNING_KEY: ${{ secrets.signing-key }}
        run: exec "$RUNNER_TEMP/kit/pipeline.sh" agent github
      - if: always() && steps.run.outputs.bundle != ''
        uses: forgejo/upload-artifact@16871d9e8cfcf27ff31822cac382bbb5450f1e1e # v4
        with:
          name: counterfoil-${{ inputs.name || inputs.task }}
          path: ${{ steps.run.outputs.bundle }}
          overwrite: true

  # It checks nothing out.
  publish:
    name: Verify and publish
    needs: [binary, agent]
    if: ${{ !cancelled() && needs.agent.outputs.sealed == 'true' }}
    runs-on: ${{ inputs.runs-on }}
    timeout-minutes: 15
    steps:
      - uses: forgejo/download-artifact@d8d0a99033603453ad2255e58720b460a0555e1e # v4
        with:
          name: counterfoil-${{ inputs.name || inputs.task }}-kit
          path: ${{ runner.temp }}/kit
      # Any job can replace an artifact, but none can change another job's output.
      - name: Check and unpack counterfoil
        env:
          DIGEST: ${{ needs.binary.outputs.digest }}
        run: |
          cd "$RUNNER_TEMP/kit"
          sha256sum --check --strict <<<"$DIGEST  kit.tar"
          tar -xf kit.tar
      - uses: forgejo/download-artifact@d8d0a99033603453ad2255e58720b460a0555e1e # v4
        with:
          name: counterfoil-${{ inputs.name || inputs.task }}
          path: ${{ runner.temp }}/bundle
      - name: Verify and publish
        env:
          COUNTERFOIL_TASK: ${{ inputs.task }}
          COUNTERFOIL_NAME: ${{ inputs.name }}
          COUNTERFOIL_TITLE: ${{ inputs.title }}
          COUNTERFOIL_PUBLIC_KEY: ${{ vars.COUNTERFOIL_PUBLIC_KEY }}
          COUNTERFOIL_FORGE_TOKEN: ${{ secrets.forge-token || github.token }}
        run: exec "$RUNNER_TEMP/kit/pipeline.sh" publish "$RUNNER_TEMP/bundle"
