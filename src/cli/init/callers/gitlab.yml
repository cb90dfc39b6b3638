include:
  - project: __PROJECT__
    ref: "__REF__"
    file: /ci-templates/gitlab-pipeline.yml
    inputs:
      task: __TASK__
      check: make test # fix
      prompt: YOUR_PROMPT # approval
      source: __REPOSITORY__
      source-ref: "__REF__"
      provider: YOUR_PROVIDER
      model: YOUR_MODEL
