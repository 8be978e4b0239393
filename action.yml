name: graphkey
description: Cache what the job's PyTorch, JAX, Numba and other compilers make
inputs:
  direct:
    description: Whether PyTorch starts without tracing
    default: "false"
  key:
    description: Tells apart the jobs of a matrix, so that each keeps its own cache
    default: ""
  command:
    description: How to start graphkey at the job's end, such as `uv run graphkey`
    default: graphkey
runs:
  using: composite
  steps:
    - name: Switch graphkey on
      id: on
      shell: bash
      env:
        DIRECT: ${{ inputs.direct }}
        COMMAND: ${{ inputs.command }}
        KEY: ${{ inputs.key }}
      run: bash "$GITHUB_ACTION_PATH/action/begin.sh"
    - name: Restore the cache, and save it at the job's end
      if: steps.on.outputs.saves == 'true'
      uses: actions/cache@v4
      with:
        path: ${{ steps.on.outputs.folder }}
        key: ${{ steps.on.outputs.prefix }}${{ github.run_id }}-${{ github.run_attempt }}
        restore-keys: ${{ steps.on.outputs.prefix }}
    - name: Restore the cache
      if: steps.on.outputs.saves != 'true'
      uses: actions/cache/restore@v4
      with:
        path: ${{ steps.on.outputs.folder }}
        key: ${{ steps.on.outputs.prefix }}
        restore-keys: ${{ steps.on.outputs.prefix }}
    # Steps end in reverse order, so this one prunes before the cache is saved.
    - name: Keep only what the job uses
      if: steps.on.outputs.saves == 'true'
      uses: ./../graphkey-pruning
