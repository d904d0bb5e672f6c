#!/usr/bin/env bash
# The GitHub Action's work: the plan into the job summary, then apply. action.yml sets the variables.
set -euo pipefail

read -r -d '' -a flags <<<"${FLAGS:-}" || true
target=(${VERSION:+"$VERSION"} ${FILE:+"--file=$FILE"} ${flags[@]+"${flags[@]}"})
apply_flags=(--yes)
if [[ ${IF_ABSENT:-} == true ]]; then apply_flags+=(--if-absent); fi
if [[ ${WAIT_FOR_CATALOG:-} == true ]]; then apply_flags+=(--wait-for-catalog); fi

# Whatever stops the plan also stops apply, except a cluster that is still starting, which apply waits for.
olm-upgrade plan ${target[@]+"${target[@]}"} --output markdown >>"$GITHUB_STEP_SUMMARY" || true
result=$(olm-upgrade apply ${target[@]+"${target[@]}"} "${apply_flags[@]}" --output json)

# The job may have no Python or jq on its PATH. The top-level fields are those that are indented by two spaces.
field() {
  local pattern=$'\n'"  \"$1\": \"?([^\",[:space:]]*)"
  if [[ $result =~ $pattern && ${BASH_REMATCH[1]} != null ]]; then echo "${BASH_REMATCH[1]}"; fi
}
printf 'version=%s\nchanged=%s\n' "$(field version)" "$(field changed)" >>"$GITHUB_OUTPUT"
