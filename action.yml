name: Install or upgrade OLM
description: Install or upgrade Operator Lifecycle Manager on the current cluster, and with a file its operators too.

inputs:
  version:
    description: The OLM release, such as v0.46.0. Left out, the newest that is known to be good.
  file:
    description: A cluster file that declares OLM, catalogs and operators. Use it in place of `version`.
  source:
    description: A URL or folder that holds the releases. Left out, GitHub.
  if-absent:
    description: Leave any complete OLM as it is.
    default: "false"
  wait-for-catalog:
    description: Also wait until the default catalog lists its packages.
    default: "false"
  flags:
    description: Further flags that both plan and apply take, such as --no-default-catalog. Split at white space.

outputs:
  version:
    description: The release that the cluster runs afterwards.
    value: ${{ steps.apply.outputs.version }}
  changed:
    description: Whether the cluster was changed.
    value: ${{ steps.apply.outputs.changed }}

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v7
      with:
        python-version: "3.15"
        update-environment: false
    - uses: actions/cache@v6
      with:
        path: ${{ runner.temp }}/olm-upgrade-cache
        key: olm-upgrade-${{ runner.os }}-${{ inputs.version || 'default' }}
        restore-keys: olm-upgrade-${{ runner.os }}-
    - name: Install olm-upgrade
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
        PIP_CACHE_DIR: ${{ runner.temp }}/olm-upgrade-cache/pip
      run: '"$GITHUB_ACTION_PATH/scripts/action-install.sh"'
    - id: apply
      shell: bash
      env:
        VERSION: ${{ inputs.version }}
        FILE: ${{ inputs.file }}
        FLAGS: ${{ inputs.flags }}
        IF_ABSENT: ${{ inputs.if-absent }}
        WAIT_FOR_CATALOG: ${{ inputs.wait-for-catalog }}
        OLM_UPGRADE_SOURCE: ${{ inputs.source || env.OLM_UPGRADE_SOURCE }}
        OLM_UPGRADE_CACHE: ${{ runner.temp }}/olm-upgrade-cache/releases
      run: '"$GITHUB_ACTION_PATH/scripts/action.sh"'
