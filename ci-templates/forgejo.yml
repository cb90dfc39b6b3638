# Copy to .forgejo/workflows/counterfoil.yml, and point `uses` at your copy of counterfoil; see docs/ci.md.
name: counterfoil

on: pull_request

permissions:
  contents: read

jobs:
  agent:
    # The runner's image needs Node, git and bash, and Rust unless you give `binary` or `release-url`.
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          fetch-depth: 0
          persist-credentials: false
      - id: agent
        uses: your-org/counterfoil@v0.1.0 # zizmor: ignore[unpinned-uses] Only your copy knows its commit hash.
        with:
          prompt: Review this pull request, and list the faults that you find.
          policy: read-only
          budget: 200000
          provider: ${{ vars.COUNTERFOIL_PROVIDER }}
          model: ${{ vars.COUNTERFOIL_MODEL }}
          api-key: ${{ secrets.COUNTERFOIL_API_KEY }}
          signing-key: ${{ secrets.COUNTERFOIL_SIGNING_KEY }}
          # GitHub's uploader refuses other servers, so Forgejo's fork of it follows.
          upload: false
      - if: always() && steps.agent.outputs.bundle != ''
        uses: forgejo/upload-artifact@16871d9e8cfcf27ff31822cac382bbb5450f1e1e # v4
        with:
          name: counterfoil
          path: ${{ steps.agent.outputs.bundle }}
