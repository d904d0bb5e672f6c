name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

env:
  UPSTREAM: https://github.com/operator-framework/operator-lifecycle-manager/releases/download

jobs:
  test:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
      - run: .ci/run

  e2e:
    name: Real OLM on kind
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
      - name: Start kind
        run: kind create cluster --kubeconfig "$RUNNER_TEMP/kubeconfig"
      - name: Download two releases
        run: |
          for tag in v0.28.0 v0.46.0; do
            for file in crds.yaml olm.yaml; do
              curl --fail --location --silent --show-error --create-dirs \
                --output "$RUNNER_TEMP/releases/$tag/$file" "$UPSTREAM/$tag/$file"
            done
          done
      - name: Test
        env:
          OLM_UPGRADE_E2E_SOURCE: ${{ runner.temp }}/releases
        run: |
          OLM_UPGRADE_E2E_HOST=$(docker inspect kind-control-plane --format '{{.NetworkSettings.Networks.kind.Gateway}}')
          export OLM_UPGRADE_E2E_HOST
          pip install '.[dev,e2e]'
          pytest tests/e2e --e2e-kubeconfig="$RUNNER_TEMP/kubeconfig"

  action:
    name: The Action on kind
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
      - run: kind create cluster
      - id: olm
        uses: ./
        with:
          version: v0.46.0
          flags: --no-default-catalog
      - env:
          VERSION: ${{ steps.olm.outputs.version }}
        run: test "$VERSION" = v0.46.0 && olm-upgrade status
