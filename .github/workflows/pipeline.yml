# Reviews a pull request, fixes a build, or makes changes that a person approves first; see docs/ci.md.
name: counterfoil pipeline

on:
  workflow_call:
    inputs:
      task:
        description: One of review, fix and approval.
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
        default: ubuntu-24.04
      cache:
        description: Whether to trust the repository's cache with the built binary.
        type: boolean
        default: false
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
    permissions:
      contents: read
    outputs:
      digest: ${{ steps.pack.outputs.digest }}
    steps:
      # $/ is this file's own repository and commit, which GitHub fetches even if it is private.
      - id: pack
        uses: $/pack
        with:
          cache: ${{ inputs.cache }}
        env:
          COUNTERFOIL_TASK: ${{ inputs.task }}
          COUNTERFOIL_INPUT_PROMPT: ${{ inputs.prompt }}
          COUNTERFOIL_INPUT_CHECK: ${{ inputs.check }}
          COUNTERFOIL_PUBLIC_KEY: ${{ vars.COUNTERFOIL_PUBLIC_KEY }}
          COUNTERFOIL_RELEASE_URL: ${{ inputs.release-url }}
          COUNTERFOIL_RELEASE_KEY: ${{ inputs.release-key }}
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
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
    permissions:
      contents: read
    outputs:
      reason: ${{ steps.run.outputs.reason }}
      sealed: ${{ steps.run.outputs.bundle != '' }}
    steps:
      - &checkout
        uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          fetch-depth: 0
          persist-credentials: false
      - &download-kit
        uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: counterfoil-${{ inputs.name || inputs.task }}-kit
          path: ${{ runner.temp }}/kit
      # Any job can replace an artifact, but none can change another job's output.
      - &unpack-kit
        name: Check and unpack counterfoil
        env:
          DIGEST: ${{ needs.binary.outputs.digest }}
        run: |
          cd "$RUNNER_TEMP/kit"
          sha256sum --check --strict <<<"$DIGEST  kit.tar"
          tar -xf kit.tar
      - id: run
        name: Run the agent
        env: &settings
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
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: counterfoil-${{ inputs.name || inputs.task }}
          path: ${{ steps.run.outputs.bundle }}
          overwrite: true

  approved:
    name: Approve and go on
    needs: [binary, agent]
    if: inputs.task == 'approval' && needs.agent.outputs.reason == 'approval_required'
    environment: counterfoil-approval
    runs-on: ${{ inputs.runs-on }}
    timeout-minutes: 75
    permissions:
      contents: read
      actions: read # names the reviewer
    outputs:
      sealed: ${{ steps.run.outputs.bundle != '' }}
    steps:
      # GitHub starts this job at once if the environment has no required reviewers.
      - name: Find who approved
        env:
          TOKEN: ${{ github.token }}
        run: |
          curl -fsS --retry 3 -H @- "$GITHUB_API_URL/repos/$GITHUB_REPOSITORY/actions/runs/$GITHUB_RUN_ID/approvals" \
            <<<"Authorization: Bearer $TOKEN" >"$RUNNER_TEMP/reviews"
          jq -r 'map(select(.state == "approved" and any(.environments[]; .name == "counterfoil-approval")).user.login)
            | unique | join(", ")' "$RUNNER_TEMP/reviews" >"$RUNNER_TEMP/approver"
          if ! grep -q . "$RUNNER_TEMP/approver"; then
            echo "Nobody approved this run. Give the environment counterfoil-approval required reviewers." >&2
            exit 3
          fi
      - *checkout
      - *download-kit
      - *unpack-kit
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: counterfoil-${{ inputs.name || inputs.task }}
          path: ${{ runner.temp }}/waiting
      - id: run
        name: Resume the session
        env: *settings
        run: exec "$RUNNER_TEMP/kit/pipeline.sh" resume github "$RUNNER_TEMP/waiting" "$(cat "$RUNNER_TEMP/approver")"
      - if: always() && steps.run.outputs.bundle != ''
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: counterfoil-${{ inputs.name || inputs.task }}-approved
          path: ${{ steps.run.outputs.bundle }}
          overwrite: true

  # It checks nothing out. It has the permissions that the caller grants, since a review needs fewer than a fix.
  publish: # zizmor: ignore[excessive-permissions]
    name: Verify and publish
    needs: [binary, agent, approved]
    if: ${{ !cancelled() && needs.agent.outputs.sealed == 'true' }}
    runs-on: ${{ inputs.runs-on }}
    timeout-minutes: 15
    steps:
      - *download-kit
      - *unpack-kit
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: counterfoil-${{ inputs.name || inputs.task }}${{ needs.approved.outputs.sealed == 'true' && '-approved' || '' }}
          path: ${{ runner.temp }}/bundle
      - name: Verify and publish
        env:
          COUNTERFOIL_TASK: ${{ inputs.task }}
          COUNTERFOIL_NAME: ${{ inputs.name }}
          COUNTERFOIL_TITLE: ${{ inputs.title }}
          COUNTERFOIL_PUBLIC_KEY: ${{ vars.COUNTERFOIL_PUBLIC_KEY }}
          COUNTERFOIL_FORGE_TOKEN: ${{ secrets.forge-token || github.token }}
        run: exec "$RUNNER_TEMP/kit/pipeline.sh" publish "$RUNNER_TEMP/bundle"
