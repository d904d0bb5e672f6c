"""Verify a run's writes against the text preview that it printed."""

import re

from harness.api import API_VERSIONS, build_api_path

_KINDS = {build_api_path(kind).rpartition("/")[2]: kind for kind in API_VERSIONS}


def run_and_verify_preview(cluster, *arguments, code=0):
    """Run a command with --yes, assert that its preview lists each of its writes, and return its CommandResult."""
    cluster.proxy.requests.clear()
    result = cluster.run(*arguments, "--yes", code=code)
    preview = result.out.rpartition("\n\n")[0]
    unlisted_writes = [
        f"{request.method} {request.path}"
        for request in cluster.proxy.writes
        if not (request.is_internal_write or _is_in_preview(preview, request))
    ]
    assert unlisted_writes == [], preview
    assert "Nothing to" not in result.out or cluster.proxy.writes == []
    return result


def _is_in_preview(preview, request):
    match = re.search(r"(?:/namespaces/([^/]+))?/(\w+)/[^/]+$", request.path.removesuffix("/status"))
    namespace, kind = match[1], _KINDS[match[2]]
    name = re.escape(f"{namespace}/{request.name}" if namespace else request.name.removesuffix(".operators.coreos.com"))
    label = f"({kind}|Operator)" if kind == "ClusterServiceVersion" else kind
    is_deletion = request.method == "DELETE"
    signs = "-?~" if kind == "Pod" else "-?" if is_deletion else "+~?"
    line_pattern = rf"^[{signs}] {label} {name}(\.operators\.coreos\.com)?( |$)"
    group_pattern = rf"^[{signs}] \d+ {kind}s .*:\n(    .*\n)*    {name}$"
    rollback_pattern = (
        rf"If this fails, OLM is rolled back(?s:.*){kind} {name}|^[-+~] {kind} {name}(?s:.*)is rolled back"
    )
    return any(re.search(pattern, preview, re.MULTILINE) for pattern in (line_pattern, group_pattern, rollback_pattern))
