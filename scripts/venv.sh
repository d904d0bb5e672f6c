# shellcheck shell=bash
# Sourced by the other scripts: enters the checkout and puts a current .venv on PATH.
cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
if ! cmp -s pyproject.toml .venv/installed-from.toml; then
  echo "Setting up .venv" >&2
  "${PYTHON:-python3}" -m venv .venv
  .venv/bin/python -m pip install --quiet --editable '.[dev]'
  cp pyproject.toml .venv/installed-from.toml
fi
export PATH="$PWD/.venv/bin:$PATH"
