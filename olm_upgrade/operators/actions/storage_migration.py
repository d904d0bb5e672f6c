"""Rewrite a CRD's objects in its storage version, so that none depends on conversion or on an older version."""

from collections.abc import Iterator
from contextlib import suppress

from olm_upgrade.core import kinds
from olm_upgrade.core.errors import OlmUpgradeError
from olm_upgrade.core.objects import Obj, Ref, get_name
from olm_upgrade.core.parallel import parallel_map
from olm_upgrade.core.progress import Reporter
from olm_upgrade.kube.access import Permission, build_permissions, find_missing_permissions
from olm_upgrade.kube.api_errors import ApiError, Conflict, Forbidden, NotFound
from olm_upgrade.kube.client import Client, Query
from olm_upgrade.manifests.crd_schemas import find_pruned_paths, get_storage_version, may_reject_stored_objects
from olm_upgrade.manifests.fields import format_path
from olm_upgrade.manifests.normalization import get_crd_schema
from olm_upgrade.manifests.summaries import format_truncated_list
from olm_upgrade.olm_v0.execution.crd_writes import rewrite_stored_objects
from olm_upgrade.operators.state.conversion import (
    get_request_version,
    has_conversion_webhook,
    list_conversion_crds,
    list_stale_versions,
)
from olm_upgrade.operators.state.readers.stored_objects import list_served_versions

_RETRY_HINT = "No object has lost data. Fix that cause, then run the same command again."


class _SpecChanged(OlmUpgradeError):
    """The CRD's spec changed during the rewrite, so objects may have been stored in another version."""


class _UnsafeMigration(OlmUpgradeError):
    """The objects cannot be read, or a rewrite would prune their fields."""


def list_crds_to_migrate(client: Client, csv: Obj) -> list[str]:
    """Return the CRDs that lose their conversion webhook with `csv` while objects may be stored in a stale version.

    A CRD that the user cannot read is included, and `check_migration` reports the missing permission.
    """

    def needs_migration(crd_name: str) -> bool:
        try:
            crd = client.get(kinds.CRD.to_ref(crd_name))
        except Forbidden:
            return True
        return bool(crd and has_conversion_webhook(crd) and list_stale_versions(crd))

    return list(filter(needs_migration, list_conversion_crds(csv)))


def check_migration(client: Client, crd_name: str) -> str | None:
    """Return why `migrate_stored_objects` would fail for `crd_name`, or None. Sends only reads and dry runs."""
    try:
        crd = client.get(kinds.CRD.to_ref(crd_name))
        if not (crd and list_stale_versions(crd)):
            return None
        kind = kinds.get_crd_kind(crd, _require_request_version(crd))
        patch_status = Permission(kinds.CRD.plural, Ref.from_object(crd).group, "", "patch", crd_name, "status")
        if missing := find_missing_permissions(client, [*build_permissions(kind, "list patch"), patch_status]):
            return f"missing permission to {', '.join(map(str, missing))}"
        _require_lossless_rewrite(client, crd)
        for page in client.list_pages(Query(kind, metadata_only=True)):
            parallel_map(lambda obj: _dry_run_rewrite(client, Ref.from_object(obj)), page["items"])
    except (ApiError, _UnsafeMigration) as error:
        return error.message
    return None


def migrate_stored_objects(client: Client, reporter: Reporter, crd_name: str) -> None:
    """Rewrite every object of `crd_name` in its storage version, then reduce `status.storedVersions` to that version.

    The status is written last, so an interrupted migration is detected and repeated by the next run.
    """

    def migrate_once() -> None:
        crd = client.get(kinds.CRD.to_ref(crd_name))
        if not (crd and list_stale_versions(crd)):
            return
        reporter.log_waiting(f"Rewriting the objects of {crd_name} in {get_storage_version(crd)}")
        _require_lossless_rewrite(client, crd)
        rewrite_stored_objects(client, crd, _require_request_version(crd))
        client.build_retry(Conflict)(_set_stored_versions, client, crd)
        reporter.log_step(f"Rewrote the objects of {crd_name} in {get_storage_version(crd)}")

    try:
        client.build_retry(_SpecChanged)(migrate_once)
    except (ApiError, _UnsafeMigration) as error:
        raise OlmUpgradeError(f"cannot migrate the objects of {crd_name}: {error.message}", _RETRY_HINT) from None


def _set_stored_versions(client: Client, crd: Obj) -> None:
    """Raise _SpecChanged unless the live spec equals that of `crd`, under which the objects were rewritten."""
    if not (live := client.get(Ref.from_object(crd))):
        return
    if live["spec"] != crd["spec"]:
        raise _SpecChanged(f"{Ref.from_object(crd)} changed during the migration of its objects", _RETRY_HINT)
    if list_stale_versions(live):
        precondition = {"metadata": {"resourceVersion": live["metadata"]["resourceVersion"]}}
        client.patch(
            Ref.from_object(crd), precondition | {"status": {"storedVersions": [get_storage_version(crd)]}}, "status"
        )


def _dry_run_rewrite(client: Client, ref: Ref) -> None:
    with suppress(NotFound):
        client.patch(ref, {}, dry_run=True)


def _require_request_version(crd: Obj) -> str:
    if version := get_request_version(crd):
        return version
    raise _UnsafeMigration(f"{get_name(crd)} serves no version, so its objects cannot be read")


def _require_lossless_rewrite(client: Client, crd: Obj) -> None:
    """Raise _UnsafeMigration if `crd` has no conversion webhook and a rewrite would prune fields of its objects."""
    if not has_conversion_webhook(crd) and (fields := list(dict.fromkeys(_find_pruned_fields(client, crd)))):
        raise _UnsafeMigration(
            f"{get_name(crd)} has no conversion webhook, so a rewrite in {get_storage_version(crd)} would prune"
            f" {format_truncated_list(fields)}"
        )


def _find_pruned_fields(client: Client, crd: Obj) -> Iterator[str]:
    storage_schema = get_crd_schema(crd, get_storage_version(crd))
    for version in list_stale_versions(crd):
        if version in list_served_versions(crd):
            for obj in client.list_objects(Query(kinds.get_crd_kind(crd, version))):
                yield from (
                    f"{format_path(path)} of {Ref.from_object(obj)}" for path in find_pruned_paths(obj, storage_schema)
                )
        elif may_reject_stored_objects(_wrap_schema(get_crd_schema(crd, version)), _wrap_schema(storage_schema)):
            query = Query(kinds.get_crd_kind(crd, _require_request_version(crd)), metadata_only=True)
            if any(client.list_objects(query)):
                yield f"any field that only {version} defines ({version} is not served, so this cannot be checked)"


def _wrap_schema(schema: Obj) -> Obj:
    """Return a single-version CRD with `schema`, to compare the schemas of two differently named versions."""
    return {"spec": {"versions": [{"name": "v1", "storage": True, "schema": {"openAPIV3Schema": schema}}]}}
