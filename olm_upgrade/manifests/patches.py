"""Apply a patch in the record's storage format, which docs/formats.md describes."""

from collections.abc import Sequence
from copy import deepcopy
from pathlib import PurePosixPath
from typing import Any

lazy import jsonpatch
lazy from jsonpointer import JsonPointer, JsonPointerException

from olm_upgrade.core.errors import Refused
from olm_upgrade.core.kinds import CRD
from olm_upgrade.core.object_schemas import find_object_error
from olm_upgrade.core.objects import Obj, Ref, get_nested, list_containers
from olm_upgrade.core.schema_validation import drop_nulls
from olm_upgrade.manifests.patch_targets import escape_pattern, is_selected
from olm_upgrade.manifests.strategic_merge import PatchApplyError, apply_strategic_merge
from olm_upgrade.manifests.transformers import apply_transformer

_OLM_PROGRAMS = ("olm", "catalog", "package-server")


def get_patch_name(patch: Obj) -> str:
    return str(PurePosixPath(patch.get("folder", ""), patch["file"]))


def apply_patch(objects: list[Obj], patch: Obj) -> list[Obj]:
    if "transformer" in patch:
        return [apply_transformer(obj, patch["transformer"], patch["settings"]) for obj in objects]
    patched = (_patch_object(obj, patch) if is_selected(patch["target"], obj) else obj for obj in objects)
    return [obj for obj in patched if obj is not None]


def require_patch_match(objects: Sequence[Obj], crds: Sequence[Obj], patch: Obj) -> None:
    """Raise Refused if `patch` matches nothing in `objects` or `crds`.

    Kustomize ignores such a patch, so a misspelled name would drop it silently.
    """
    target = patch.get("target")
    if patch.get("transformer") == "replicas":
        target = {"kind": "Deployment", "name": escape_pattern(patch["settings"]["name"])}
    if target is None or any(is_selected(target, obj) for obj in objects):
        return
    selected = [crd for crd in crds if is_selected(target, crd)]
    if not selected:
        target_text = ", ".join(f"{key} {value}" for key, value in target.items())
        raise _build_patch_error(patch, f"matches nothing in the release ({target_text})")
    for crd in selected:
        _patch_crd(crd, patch)


def _build_patch_error(patch: Obj, problem: str, hint: str = "") -> Refused:
    next_step = "Correct it and give it with --patch, or forget remembered patches with --reset-options."
    return Refused(f"a patch in {get_patch_name(patch)} {problem}", f"{hint} {next_step}".strip())


def _patch_object(obj: Obj, patch: Obj) -> Obj | None:
    if obj["kind"] != CRD.name:
        return _validate_patched_object(obj, _apply_patch_body(obj, patch), patch)
    try:
        return _patch_crd(obj, patch)
    except Refused:
        return obj  # The patch passed `require_patch_match`, so it is for the other objects that it selects.


def _patch_crd(crd: Obj, patch: Obj) -> Obj:
    patched = _apply_patch_body(crd, patch)
    if patched is None or Ref.from_object(patched) != Ref.from_object(crd) or patched["spec"] != crd["spec"]:
        raise _build_patch_error(patch, f"changes more of {Ref.from_object(crd)} than its labels and annotations")
    return patched


def _apply_patch_body(obj: Obj, patch: Obj) -> Obj | None:
    body = deepcopy(patch["patch"])
    try:
        if isinstance(body, list):
            patched: Obj | None = _apply_operations(obj, body)
        else:
            patched = apply_strategic_merge(obj, body, patched_items_first=patch.get("kustomize", False))
    except PatchApplyError as error:
        raise _build_patch_error(patch, f"does not fit {Ref.from_object(obj)}: {error}") from None
    if patched is not None and (schema_error := find_object_error(patched)):
        if schema_error.problem == "needs `image`":
            container: Any = patched
            for segment in schema_error.location:
                container = container[segment]
            name = container["name"]
            raise _build_patch_error(
                patch, f"matches no container named {name} in {Ref.from_object(obj)}", "A new one needs an image."
            )
        raise _build_patch_error(patch, f"does not fit {Ref.from_object(obj)}: {schema_error}", schema_error.hint)
    return patched


def _apply_operations(obj: Obj, operations: list[Obj]) -> Obj:
    """Apply RFC 6902 `operations` to a copy of `obj`. As in kustomize, `replace` may add a key.

    `metadata.annotations` always exists for the operations, also as in kustomize.
    """

    obj = deepcopy(obj)
    had_annotations = bool(obj["metadata"].get("annotations"))
    obj["metadata"]["annotations"] = obj["metadata"].get("annotations") or {}
    for number, operation in enumerate(operations, 1):
        try:
            if not operation["path"]:
                raise PatchApplyError(f"operation {number} has an empty path")
            if operation["op"] == "replace" and isinstance(JsonPointer(operation["path"]).to_last(obj)[0], dict):
                operation = operation | {"op": "add"}
            jsonpatch.apply_patch(obj, [operation], in_place=True)
        except (jsonpatch.JsonPatchException, JsonPointerException, TypeError, LookupError) as error:
            # The library's own message can quote the whole object.
            cause = "its test fails" if isinstance(error, jsonpatch.JsonPatchTestFailed) else "the path does not exist"
            raise PatchApplyError(f"operation {number}, {operation['op']} {operation['path']}: {cause}") from None
    if not had_annotations and get_nested(obj, "metadata", "annotations") == {}:
        del obj["metadata"]["annotations"]
    # The server treats null as absent, so remove nulls: later code does not expect them.
    return drop_nulls(obj) if any(_contains_null(operation) for operation in operations) else obj


def _contains_null(operation: Obj) -> bool:
    return bool(drop_nulls(operation) != operation)


def _validate_patched_object(original: Obj, patched: Obj | None, patch: Obj) -> Obj | None:
    ref = Ref.from_object(original)
    if programs := _get_olm_programs(original):
        if patched is None or Ref.from_object(patched) != ref:
            raise _build_patch_error(patch, f"removes {ref}, which OLM cannot work without")
        if missing := programs - _get_olm_programs(patched):
            raise _build_patch_error(patch, f"leaves {ref} with no container whose command is {min(missing)}")
        if get_nested(original, "spec", "apiservicedefinitions", "owned") and not get_nested(
            patched, "spec", "apiservicedefinitions", "owned"
        ):
            raise _build_patch_error(patch, f"takes the packages API out of {ref}")
    return patched


def _get_olm_programs(obj: Obj) -> set[str]:
    names = (
        container["command"][0].rpartition("/")[2] for container in list_containers(obj) if container.get("command")
    )
    return {name for name in names if name in _OLM_PROGRAMS}
