name: Survey

on: workflow_dispatch

permissions: {}

concurrency:
  group: survey

jobs:
  agent:
    name: Survey ${{ matrix.repository }}
    strategy:
      fail-fast: false
      max-parallel: 4
      matrix:
        repository: ${{ fromJSON(vars.REPOSITORIES) }}
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          repository: ${{ github.repository_owner }}/${{ matrix.repository }}
          token: ${{ secrets.READ_TOKEN || github.token }}
          persist-credentials: false
      - name: Run the agent
        uses: your-org/counterfoil@0000000000000000000000000000000000000000 # replace, here and below
        with:
          provider: ${{ vars.COUNTERFOIL_PROVIDER }}
          model: ${{ vars.COUNTERFOIL_MODEL }}
          api-key: ${{ secrets.COUNTERFOIL_API_KEY }}
          signing-key: ${{ secrets.COUNTERFOIL_SIGNING_KEY }}
          prompt: List the places where this repository's README disagrees with its code.
          policy: read-only
          budget: 200k
          artifact-name: bundle-${{ matrix.repository }}

  merge:
    name: Verify and merge
    needs: agent
    # Failed runs spent tokens too.
    if: ${{ !cancelled() }}
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - name: Fetch the verifier
        uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          repository: your-org/counterfoil
          ref: "0000000000000000000000000000000000000000"
          path: counterfoil-source
          persist-credentials: false
      - name: Build the verifier
        working-directory: counterfoil-source
        run: rustup toolchain install 1.95.0 --profile minimal && cargo +1.95.0 install --locked --path .
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: bundle-*
          path: ${{ runner.temp }}/bundles
      - run: bash .github/merge-bundles.sh "$RUNNER_TEMP/bundles" "$RUNNER_TEMP/fleet" >>"$GITHUB_STEP_SUMMARY"
        env:
          COUNTERFOIL_PUBLIC_KEY: ${{ vars.COUNTERFOIL_PUBLIC_KEY }}
          COUNTERFOIL_SIGNING_KEY: ${{ secrets.COUNTERFOIL_SIGNING_KEY }}
          REPOSITORIES: ${{ vars.REPOSITORIES }}
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        if: ${{ !cancelled() }}
        with:
          name: fleet-report
          path: ${{ runner.temp }}/fleet
