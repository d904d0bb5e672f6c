#!/usr/bin/env bash
# Every release on Kubernetes 1.25, and then every test with every case. Needs OLM_UPGRADE_TEST_RELEASES.
set -euo pipefail
: "${OLM_UPGRADE_TEST_RELEASES:?set it to a folder of the real releases}"
OLM_UPGRADE_TEST_KUBERNETES=1.25 "$(dirname "$0")/test.sh" --exhaustive tests/cluster/test_any_release.py
"$(dirname "$0")/test.sh" --exhaustive
