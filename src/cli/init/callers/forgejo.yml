name: counterfoil __TASK__
on: pull_request # review
on: push # fix
jobs:
  __TASK__:
    if: github.ref_name == github.event.repository.default_branch # fix
    uses: __PROJECT__/.forgejo/workflows/pipeline.yml@__REF__
    with:
      task: __TASK__
      check: make test # fix
      source: __REPOSITORY__
      source-ref: "__REF__"
    secrets:
      api-key: ${{ secrets.COUNTERFOIL_API_KEY }}
      signing-key: ${{ secrets.COUNTERFOIL_SIGNING_KEY }}
