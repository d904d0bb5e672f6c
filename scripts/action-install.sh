#!/usr/bin/env bash
# Installs olm-upgrade for the GitHub Action with $PYTHON, and puts nothing else on the job's PATH.
set -euo pipefail

home=$RUNNER_TEMP/olm-upgrade
# setup-python's builds find their library by themselves only in the hosted runners' tool cache.
library=$(dirname "$PYTHON")/../lib
export LD_LIBRARY_PATH=$library${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}

"$PYTHON" -m venv "$home"
"$home/bin/python" -m pip install --quiet "$GITHUB_ACTION_PATH"

mkdir -p "$home/path"
cat >"$home/path/olm-upgrade" <<END
#!$BASH
export LD_LIBRARY_PATH=$(printf %q "$library")\${LD_LIBRARY_PATH:+:\$LD_LIBRARY_PATH}
exec $(printf %q "$home/bin/olm-upgrade") "\$@"
END
chmod +x "$home/path/olm-upgrade"
echo "$home/path" >>"$GITHUB_PATH"
