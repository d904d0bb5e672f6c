#!/usr/bin/env bash
# usage: scripts/try.sh [FROM TO]
# Installs and upgrades OLM on a throwaway control plane, and then applies a cluster file with two operators.
# It uses two sample releases, or the two real ones named.
set -euo pipefail
if [[ -d ${OLM_UPGRADE_SOURCE:-} ]]; then OLM_UPGRADE_SOURCE=$(cd "$OLM_UPGRADE_SOURCE" && pwd); fi
# shellcheck source=scripts/venv.sh
source "$(dirname "$0")/venv.sh"
PYTHONPATH=tests exec python -m harness.demo "$@"
