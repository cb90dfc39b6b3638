name: counterfoil

on: pull_request

permissions: {}

jobs:
  agent:
    # A fork's pull request gets no secrets.
    if: github.event.pull_request.head.repo.full_name == github.repository
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: your-org/counterfoil@0000000000000000000000000000000000000000
        with:
          prompt: Review the change that `git diff HEAD^1 HEAD` shows, and list the faults that you find.
          policy: read-only
          provider: ${{ vars.COUNTERFOIL_PROVIDER }}
          model: ${{ vars.COUNTERFOIL_MODEL }}
          api-key: ${{ secrets.COUNTERFOIL_API_KEY }}
          signing-key: ${{ secrets.COUNTERFOIL_SIGNING_KEY }}
