"""Apply CRDs server-side, and wait until they are Established."""

import base64
import hashlib
from contextlib import suppress

from olm_upgrade.core.errors import OlmUpgradeError
from olm_upgrade.core.kinds import CRD, Kind, get_crd_kind
from olm_upgrade.core.objects import Obj, Ref, get_condition, is_condition_true
from olm_upgrade.core.parallel import parallel_map
from olm_upgrade.kube.api_errors import NotFound
from olm_upgrade.kube.client import Client, Query
from olm_upgrade.kube.watch import View, Watch
from olm_upgrade.manifests.crd_schemas import get_storage_version, list_dropped_stored_versions
from olm_upgrade.olm_v0.planning.plan import Change


class _StorageVersionPending(OlmUpgradeError):
    pass


def get_first_definition(change: Change) -> Obj:
    """Return the CRD that the first write of `change` applies."""
    return _build_interim_crd(change) or change.manifest


def write_crd(client: Client, change: Change) -> Obj:
    if change.only_annotates:
        # Not server-side apply, which would remove the fields that this field manager applied before.
        return client.patch(change.ref, change.manifest)
    if interim := _build_interim_crd(change):
        client.apply(interim, force=True)
        version = get_storage_version(change.manifest)
        rewrite_stored_objects(client, change.manifest, version)
        client.patch(change.ref, {"status": {"storedVersions": [version]}}, "status")
    return client.apply(change.manifest, force=True).json()


def wait_for_established(client: Client, crds: list[Obj]) -> None:
    pending = [Ref.from_object(crd) for crd in crds if not is_condition_true(crd, "Established")]

    def are_established(view: View) -> bool:
        for ref in pending:
            names = get_condition(view.get(ref), "NamesAccepted")
            if names.get("status") == "False":
                raise OlmUpgradeError(f"{ref}: {names.get('message')}", "Remove the CRD that holds that name.")
        return all(is_condition_true(view.get(ref), "Established") for ref in pending)

    if pending:
        with Watch(client, [Query(CRD, name=ref.name) for ref in pending]) as watch:
            watch.wait_until(are_established, "the CRDs to be Established")


def list_kinds_to_rewrite(changes: list[Change]) -> list[Kind]:
    """Return the kinds whose objects must be rewritten, because `changes` remove a stored version of their CRD."""
    rewritten = (change.manifest for change in changes if change.redefines_crd and _build_interim_crd(change))
    return [get_crd_kind(crd, get_storage_version(crd)) for crd in rewritten]


def _build_interim_crd(change: Change) -> Obj | None:
    """Return the target CRD plus the stored versions that `change` removes, or None if it removes none.

    The server rejects the removal of a version that is still in `status.storedVersions`.
    """
    dropped = list_dropped_stored_versions(change.live, change.manifest) if change.live else []
    if not (change.live and dropped):
        return None
    removed_versions = [
        version | {"storage": False} for version in change.live["spec"]["versions"] if version["name"] in dropped
    ]
    spec = change.manifest["spec"]
    return change.manifest | {"spec": spec | {"versions": [*spec["versions"], *removed_versions]}}


def rewrite_stored_objects(client: Client, crd: Obj, request_version: str) -> None:
    """Store every object of `crd` in its storage version. `request_version` is the served version to write through."""
    version = get_storage_version(crd)
    kind = get_crd_kind(crd, request_version)
    stored_type = f"{crd['spec']['group']}/{version}/{kind.name}"
    expected = base64.b64encode(hashlib.sha256(stored_type.encode()).digest()[:8]).decode()

    def confirm_new_storage() -> None:
        hashes = [
            resource.get("storageVersionHash", expected)
            for resource in client.list_resources(kind.api_version)
            if resource["kind"] == kind.name
        ]
        if hashes != [expected]:
            raise _StorageVersionPending(
                f"{Ref.from_object(crd)}: the server has not begun to store {version}", "Run the same command again."
            )

    def rewrite_object(obj: Obj) -> None:
        # The server re-encodes the object even for an empty patch, which cannot conflict with a concurrent writer.
        with suppress(NotFound):
            client.patch(Ref.from_object(obj), {})

    client.build_retry(_StorageVersionPending)(confirm_new_storage)
    for page in client.list_pages(Query(kind, metadata_only=True)):
        parallel_map(rewrite_object, page["items"])
