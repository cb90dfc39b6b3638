name: Pack counterfoil
description: Builds or installs this commit of counterfoil for the later jobs of .github/workflows/pipeline.yml.

inputs:
  cache:
    description: Whether to keep the built binary in the repository's cache.

outputs:
  kit:
    description: The path of the archive.
    value: ${{ steps.pack.outputs.kit }}
  digest:
    description: Its SHA-256.
    value: ${{ steps.pack.outputs.digest }}

runs:
  using: composite
  steps:
    - id: build
      if: inputs.cache == 'true'
      shell: bash
      run: |
        key=$("$GITHUB_ACTION_PATH/../scripts/ci-binary.sh" cache-key)
        echo "key=$key-kit" >>"$GITHUB_OUTPUT"

    - id: restore
      if: inputs.cache == 'true'
      uses: actions/cache/restore@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
      with:
        key: ${{ steps.build.outputs.key }}
        path: ${{ runner.temp }}/counterfoil-build/counterfoil

    - id: pack
      shell: bash
      run: |
        digest=$("$GITHUB_ACTION_PATH/../scripts/pipeline.sh" pack "$RUNNER_TEMP/counterfoil-build")
        printf 'digest=%s\nkit=%s\n' "$digest" "$RUNNER_TEMP/counterfoil-build/kit.tar" >>"$GITHUB_OUTPUT"

    - if: inputs.cache == 'true' && steps.restore.outputs.cache-hit != 'true'
      uses: actions/cache/save@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
      with:
        key: ${{ steps.build.outputs.key }}
        path: ${{ runner.temp }}/counterfoil-build/counterfoil
