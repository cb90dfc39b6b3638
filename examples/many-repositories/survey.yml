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
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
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
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - name: Fetch the verifier
        uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          repository: your-org/counterfoil
          ref: "0000000000000000000000000000000000000000"
          path: counterfoil-source
          persist-credentials: false
      - name: Build the verifier
        working-directory: counterfoil-source
        run: rustup toolchain install 1.95.0 --profile minimal && cargo +1.95.0 install --locked --path .
      - uses: actions/download-artifact@d3f86a106a0bac45b974a628896c90dbdf5c8093 # v4.3.0
        with:
          pattern: bundle-*
          path: ${{ runner.temp }}/bundles
      - run: bash .github/merge-bundles.sh "$RUNNER_TEMP/bundles" "$RUNNER_TEMP/fleet" >>"$GITHUB_STEP_SUMMARY"
        env:
          COUNTERFOIL_PUBLIC_KEY: ${{ vars.COUNTERFOIL_PUBLIC_KEY }}
          COUNTERFOIL_SIGNING_KEY: ${{ secrets.COUNTERFOIL_SIGNING_KEY }}
          REPOSITORIES: ${{ vars.REPOSITORIES }}
      - uses: actions/upload-artifact@ea165f8d65b6e75b540449e92b4886f43607fa02 # v4.6.2
        if: ${{ !cancelled() }}
        with:
          name: fleet-report
          path: ${{ runner.temp }}/fleet
