"""Read and write objects, as plain dicts."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import quote

import tenacity

from olm_upgrade.core.deadline import Deadline
from olm_upgrade.core.kinds import KNOWN_KINDS, Kind
from olm_upgrade.core.objects import Obj, Ref, contains_fields, get_nested
from olm_upgrade.kube.api_errors import Conflict, Forbidden, NotFound
from olm_upgrade.kube.transport import Request, Response, Transport

FIELD_MANAGER = "olm-upgrade"

# Called with the object and the writer's deadline before every write attempt. It raises to block the write.
type WriteGuard = Callable[[Ref, Deadline], None]


def _build_accept_header(metadata_only: bool, suffix: str = "") -> str:
    partial = f"application/json;as=PartialObjectMetadata{suffix};g=meta.k8s.io;v=v1," if metadata_only else ""
    return f"{partial}application/json"


@dataclass(frozen=True)
class Query:
    """A set of objects to list or watch. An empty `namespace` selects all namespaces."""

    kind: Kind
    namespace: str = ""
    labels: str = ""
    name: str = ""
    metadata_only: bool = False
    page_size: int = 250
    # Read from the API server's cache, which may be stale. Otherwise a selector can make it decode every object.
    cached: bool = False
    fields: str = ""  # A field selector. Ignored if `name` is set.

    def to_request(self, **parameters: str) -> Request:
        fields = f"metadata.name={self.name}" if self.name else self.fields
        parameters |= {"labelSelector": self.labels, "fieldSelector": fields}
        return Request(
            "GET",
            _get_collection_path(self.kind, self.namespace),
            f"{self.kind.plural} in {self.namespace or 'the cluster'}",
            {key: value for key, value in parameters.items() if value},
            accept=_build_accept_header(self.metadata_only, "List"),
        )


@dataclass(frozen=True)
class Client:
    transport: Transport
    deadline: Deadline
    write_guards: tuple[WriteGuard, ...] = ()
    _discovered_kinds: dict[tuple[str, str], Kind] = field(default_factory=lambda: dict(KNOWN_KINDS))
    _version_info: Obj = field(default_factory=dict)

    def with_timeout(self, seconds: float) -> Client:
        """Return a client on the same transport with a timeout of `seconds`. It is canceled with the run."""
        return replace(self, deadline=self.deadline.create_child(seconds))

    def with_renewed_timeout(self, minimum_seconds: float) -> Client:
        """Return a client for a rollback or a final step. It gets the run's whole --timeout again."""
        return self.with_timeout(max(minimum_seconds, self.deadline.run_seconds))

    def with_cleanup_timeout(self, seconds: float) -> Client:
        """Return a client that ignores cancellation for `seconds`, for deleting the run's temporary objects."""
        return replace(self, deadline=Deadline(seconds))

    def with_write_guard(self, guard: WriteGuard) -> Client:
        return replace(self, write_guards=(*self.write_guards, guard))

    def send(self, request: Request) -> Response:
        return self.transport.send(request, self.deadline)

    def _send_write(self, ref: Ref, request: Request) -> Response:
        def run_guards() -> None:
            for check in self.write_guards:
                check(ref, self.deadline)

        return self.transport.send(request, self.deadline, None if "dryRun" in request.query else run_guards)

    def _write_idempotently(self, ref: Ref, request: Request) -> Obj:
        """Send a create or a patch. If its retry conflicts with its own first attempt, return the written object."""
        try:
            return self._send_write(ref, request).json()
        except Conflict as conflict:
            if conflict.follows_lost_response:
                expected = request.body | {"metadata": dict(request.body.get("metadata", {}))}
                expected["metadata"].pop("resourceVersion", None)
                with suppress(Forbidden):  # The shipped roles grant `list` on more kinds than `get`.
                    for live in self.list_objects(Query(self.get_kind(ref), ref.namespace, name=ref.name)):
                        if contains_fields(live, expected):
                            return live
            raise

    def get_path(self, path: str, retry: bool = True, quiet: bool = False) -> Obj:
        return self.send(Request("GET", path, path, retry=retry, quiet=quiet)).json()

    def get_kubernetes_version(self) -> str:
        """Return the server's `gitVersion`, cached for the run."""
        if not self._version_info:
            self._version_info.update(self.get_path("/version"))
        return str(self._version_info.get("gitVersion", ""))

    def list_resources(self, api_version: str) -> list[Obj]:
        """Return the API resources served under `api_version`. Not cached, since CRDs change during a run."""
        try:
            return [
                resource
                for resource in self.get_path(_get_root_path(api_version))["resources"]
                if "/" not in resource["name"]
            ]
        except NotFound:
            return []

    def get_kind(self, ref: Ref) -> Kind:
        key = ref.api_version, ref.kind
        if key not in self._discovered_kinds:
            for resource in self.list_resources(ref.api_version):
                kind = Kind(ref.api_version, resource["kind"], resource["name"], resource["namespaced"])
                self._discovered_kinds[ref.api_version, kind.name] = kind
        if key not in self._discovered_kinds:
            raise NotFound(str(ref), 404, f"the cluster does not serve {ref.kind} in {ref.api_version}")
        return self._discovered_kinds[key]

    def get_object_path(self, ref: Ref) -> str:
        return f"{_get_collection_path(self.get_kind(ref), ref.namespace)}/{quote(ref.name, safe=':')}"

    def get(self, ref: Ref) -> Obj | None:
        try:
            return self.send(Request("GET", self.get_object_path(ref), str(ref))).json()
        except NotFound:
            return None

    def list_pages(self, query: Query) -> Iterator[Obj]:
        token = ""
        while True:
            page_parameters = {"continue": token} if token else {"resourceVersion": "0" if query.cached else ""}
            page = self.send(query.to_request(limit=str(query.page_size), **page_parameters)).json()
            page["items"] = page.get("items") or []
            for item in page["items"]:
                item.update(apiVersion=query.kind.api_version, kind=query.kind.name)
            yield page
            if not (token := get_nested(page, "metadata", "continue", default="")):
                return

    def list_objects(self, query: Query) -> Iterator[Obj]:
        """Yield the objects of `query`, one page in memory at a time. Yields nothing if the kind is not served."""
        try:
            for page in self.list_pages(query):
                yield from page["items"]
        except NotFound:
            return

    def create(self, obj: Obj, dry_run: bool = False, strict: bool = True) -> Obj:
        """Create `obj`. Unless `strict`, the server drops unknown fields instead of rejecting them."""
        ref = Ref.from_object(obj)
        path = _get_collection_path(self.get_kind(ref), ref.namespace)
        options = _build_write_options(dry_run) | ({} if strict else {"fieldValidation": "Ignore"})
        return self._write_idempotently(ref, Request("POST", path, str(ref), options, obj))

    def apply(self, obj: Obj, force: bool = False, dry_run: bool = False, metadata_only: bool = False) -> Response:
        """Write `obj` with server-side apply."""
        ref = Ref.from_object(obj)
        options = _build_write_options(dry_run) | ({"force": "true"} if force else {})
        formats = "application/apply-patch+yaml", _build_accept_header(metadata_only)
        return self._send_write(ref, Request("PATCH", self.get_object_path(ref), str(ref), options, obj, *formats))

    def update(self, obj: Obj, dry_run: bool = False) -> Response:
        """Replace the live object with `obj`. Raises Conflict if the resourceVersion of `obj` is stale."""
        ref = Ref.from_object(obj)
        return self._send_write(
            ref, Request("PUT", self.get_object_path(ref), str(ref), _build_write_options(dry_run), obj)
        )

    def patch(self, ref: Ref, patch: Obj, subresource: str = "", dry_run: bool = False) -> Obj:
        path = f"{self.get_object_path(ref)}/{subresource}".rstrip("/")
        options = {"fieldManager": FIELD_MANAGER} | ({"dryRun": "All"} if dry_run else {})
        request = Request("PATCH", path, str(ref), options, patch, "application/merge-patch+json")
        return self._write_idempotently(ref, request)

    def delete(self, obj: Obj, dry_run: bool = False, only_if_unchanged: bool = False, **options: Any) -> bool:
        """Delete the object with the UID of `obj`. Return False, deleting nothing, if the live UID differs."""
        ref = Ref.from_object(obj)
        precondition_keys = ("uid", "resourceVersion") if only_if_unchanged else ("uid",)
        body = {
            "preconditions": {key: obj["metadata"][key] for key in precondition_keys},
            "propagationPolicy": "Background",
            **options,
        }
        query = {"dryRun": "All"} if dry_run else {}
        if dry_run:
            body["dryRun"] = ["All"]  # With a body, the server does not read the query.
        try:
            self._send_write(ref, Request("DELETE", self.get_object_path(ref), str(ref), query, body))
        except NotFound:
            pass
        except Conflict as error:
            if "UID" not in error.detail:
                raise
            return False
        return True

    def build_retry(self, *errors: type[Exception]) -> tenacity.Retrying:
        """Return a retry policy for `errors`, for read-modify-write steps and for eventually consistent reads."""
        return tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(errors),
            stop=tenacity.stop_after_attempt(20),
            wait=tenacity.wait_random_exponential(multiplier=0.01, max=1),
            sleep=self.deadline.sleep,
            reraise=True,
        )

    def edit_object(self, ref: Ref, build_patch: Callable[[Obj], Obj | None]) -> bool:
        """Merge-patch `ref` with `build_patch(live)`, reading it again after a conflict.

        Return False if the object does not exist or `build_patch` returns None.
        """

        def try_patch() -> bool:
            live = self.get(ref)
            if not live or (patch := build_patch(live)) is None:
                return False
            patch.setdefault("metadata", {})["resourceVersion"] = live["metadata"]["resourceVersion"]
            self.patch(ref, patch)
            return True

        return self.build_retry(Conflict, NotFound)(try_patch)


def _build_write_options(dry_run: bool = False) -> dict[str, str]:
    return {"fieldManager": FIELD_MANAGER, "fieldValidation": "Strict"} | ({"dryRun": "All"} if dry_run else {})


def _get_root_path(api_version: str) -> str:
    return f"/apis/{api_version}" if "/" in api_version else f"/api/{api_version}"


def _get_collection_path(kind: Kind, namespace: str) -> str:
    scope = f"/namespaces/{quote(namespace, safe='')}" if namespace and kind.namespaced else ""
    return f"{_get_root_path(kind.api_version)}{scope}/{kind.plural}"
