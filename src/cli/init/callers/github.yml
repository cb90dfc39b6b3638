name: counterfoil __TASK__
on: pull_request # review
on: push # fix
on: { workflow_dispatch: { inputs: { prompt: { description: The task, required: true } } } } # approval
jobs:
  __TASK__:
    if: github.ref_name == github.event.repository.default_branch # fix
    uses: __REPOSITORY__/.github/workflows/pipeline.yml@__REF__
    permissions: { actions: read, contents: read, pull-requests: write } # review
    permissions: { actions: read, contents: write, pull-requests: write } # fix approval
    with:
      task: __TASK__
      check: make test # fix
      prompt: ${{ inputs.prompt }} # approval
    secrets:
      api-key: ${{ secrets.COUNTERFOIL_API_KEY }}
      signing-key: ${{ secrets.COUNTERFOIL_SIGNING_KEY }}
