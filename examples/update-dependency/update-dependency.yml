name: Update a dependency

on:
  workflow_dispatch:
    inputs:
      package:
        description: The package to update
        required: true

permissions: {}

concurrency:
  group: update-dependency

jobs:
  agent:
    name: Update, and run the tests
    runs-on: ubuntu-24.04
    timeout-minutes: 75
    permissions:
      contents: read
    services:
      postgres:
        image: postgres:17 # zizmor: ignore[unpinned-images] pin the digest of your own copy
        env:
          POSTGRES_HOST_AUTH_METHOD: trust
        ports: ["127.0.0.1:5432:5432"]
        options: --health-cmd pg_isready --health-interval 2s --health-retries 30
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - name: Run the agent
        uses: your-org/counterfoil@0000000000000000000000000000000000000000 # replace
        with:
          provider: ${{ vars.COUNTERFOIL_PROVIDER }}
          model: ${{ vars.COUNTERFOIL_MODEL }}
          api-key: ${{ secrets.COUNTERFOIL_API_KEY }}
          signing-key: ${{ secrets.COUNTERFOIL_SIGNING_KEY }}
          prompt: Move ${{ inputs.package }} to its newest release in requirements.txt, and adapt the code that uses it.
          policy: edit
          hosts: pypi
          services: 127.0.0.1:5432
          check: |
            python3 -m venv "$TMPDIR/venv"
            "$TMPDIR/venv/bin/pip" install -q -r requirements.txt
            "$TMPDIR/venv/bin/python" -m pytest
          budget: 500k
