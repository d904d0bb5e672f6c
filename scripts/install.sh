#!/usr/bin/env bash
# usage: install.sh VERSION [BASE_URL] [flags for `olm-upgrade apply`]
#
# A drop-in for upstream's install.sh. If olm-upgrade is not on PATH, it is installed into a private environment,
# from the checkout that holds this script or from the git URL in OLM_UPGRADE_GIT_URL.
# It must keep working on bash 3.2, and when piped to `bash -s`.
set -euo pipefail

fail() {
  echo "$1" >&2
  exit 1
}

find_python() {
  local python
  for python in python3 python3.15 python; do
    if "$python" -c 'import sys, ensurepip; sys.exit(sys.version_info < (3, 15))' 2>/dev/null; then
      echo "$python"
      return
    fi
  done
  return 1
}

# Prints the program's path. Never installs by bare name: on a package index, that name is not ours.
install_product() {
  local origin revision='' home python
  origin=$(cd "$(dirname "${BASH_SOURCE[0]:-.}")/.." && pwd)
  if [ -n "${OLM_UPGRADE_GIT_URL:-}" ]; then
    origin="git+${OLM_UPGRADE_GIT_URL#git+}"
  elif [ "$origin/scripts/install.sh" -ef "${BASH_SOURCE[0]:-}" ] && [ -d "$origin/olm_upgrade" ]; then
    revision=$(cat "$origin/pyproject.toml" "$origin"/olm_upgrade/{.,*,*/*,*/*/*}/*.py | cksum)
  else
    fail "olm-upgrade is not installed: set OLM_UPGRADE_GIT_URL to its git URL, or run this script from its checkout."
  fi
  home="${XDG_CACHE_HOME:-$HOME/.cache}/olm-upgrade/env-$(echo "$origin $revision" | cksum | cut -d' ' -f1)"
  if [ ! -e "$home/complete" ]; then
    mkdir -p "${home%/*}"
    if command -v uv >/dev/null; then
      { uv venv --clear --python '>=3.15' "$home" && uv pip install --python "$home/bin/python" "$origin"; } >"$home.log" 2>&1
    else
      python=$(find_python) || fail "olm-upgrade needs uv, or Python 3.15 or newer with venv, and neither was found."
      { "$python" -m venv --clear "$home" && "$home/bin/python" -m pip install "$origin"; } >"$home.log" 2>&1
    fi || fail "olm-upgrade could not be installed; $home.log says why."
    touch "$home/complete"
  fi
  echo "$home/bin/olm-upgrade"
}

main() {
  local version=${1:-} program
  case $version in
    '' | -*) fail "usage: install.sh VERSION [BASE_URL] [flags for olm-upgrade apply]" ;;
  esac
  shift
  case ${1:--} in
    -*) ;;
    *) set -- --source "$@" ;;
  esac
  program=$(command -v olm-upgrade || install_product) || exit 1
  "$program" apply "$version" --no-upgrade --yes "$@" || exit 1
}

main "$@" </dev/null
