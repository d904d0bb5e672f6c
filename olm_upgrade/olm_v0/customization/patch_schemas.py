"""Schemas of patches and kustomizations. An unknown key is rejected, since it would otherwise be ignored."""

from typing import Annotated, Any, Literal

from msgspec import Meta, field

from olm_upgrade.core.schema_validation import Schema, StrictSchema


class PatchTarget(StrictSchema):
    """Which objects to patch. All but the selectors are regular expressions."""

    group: str | None = None
    version: str | None = None
    kind: str | None = None
    name: str | None = None
    namespace: str | None = None
    label_selector: str | None = None
    annotation_selector: str | None = None


class PatchEntry(StrictSchema):
    """A strategic merge patch or a JSON patch, as in a kustomization's `patches`."""

    target: PatchTarget | None = None
    patch: Annotated[str | dict[str, Any] | list[Any], Meta(description="The patch itself.")] | None = None
    path: Annotated[str, Meta(description="A file that holds the patch, relative to this one.")] | None = None


class JsonOperation(Schema):
    op: Literal["add", "remove", "replace", "move", "copy", "test"]
    path: str
    source: str | None = field(default=None, name="from")


class ImageEntry(StrictSchema):
    name: str
    new_name: str | None = None
    new_tag: str | None = None
    digest: str | None = None


class LabelsEntry(StrictSchema):
    pairs: dict[str, str] | None = None
    include_selectors: bool = False
    include_templates: bool = False


class ReplicasEntry(StrictSchema):
    name: str
    count: Annotated[int, Meta(ge=0)]


class Kustomization(StrictSchema):
    api_version: str | None = None
    kind: Literal["Kustomization", "Component"] | None = None
    metadata: dict[str, Any] | None = None
    sort_options: dict[str, Any] | None = None  # The order of the output changes no object.
    resources: list[str] | None = None
    bases: list[str] | None = None
    components: list[str] | None = None
    patches: list[PatchEntry] | None = None
    patches_strategic_merge: list[str] | None = None
    patches_json6902: list[PatchEntry] | None = field(default=None, name="patchesJson6902")
    labels: list[LabelsEntry] | None = None
    common_labels: dict[str, str] | None = None
    common_annotations: dict[str, str] | None = None
    replicas: list[ReplicasEntry] | None = None
    images: list[ImageEntry] | None = None


class StoredPatch(Schema):
    """A patch in the record: a `target` and a `patch`, or a kustomization's `transformer` with its `settings`."""

    file: str
    folder: str = ""
    target: PatchTarget | None = None
    transformer: Literal["labels", "commonAnnotations", "replicas", "images"] | None = None


class StoredPairs(Schema):
    pairs: dict[str, str]


TRANSFORMER_SCHEMAS = {
    "labels": StoredPairs,
    "commonAnnotations": StoredPairs,
    "replicas": ReplicasEntry,
    "images": ImageEntry,
}
