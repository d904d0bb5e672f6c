"""The schema of a cluster file, used both for validation and to generate the JSON Schema for editors."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta

from olm_upgrade.core.objects import Obj
from olm_upgrade.core.schema_validation import StrictSchema
from olm_upgrade.olm_v0.customization.patch_schemas import PatchEntry
from olm_upgrade.operators.config_schema import build_config_type

_LABEL = "[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"
_NAME = "[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?"
_NUMBER = "(0|[1-9][0-9]*)"
_IDENTIFIERS = r"[0-9A-Za-z-]+(\.[0-9A-Za-z-]+)*"

# Maps each regular expression to its description in error messages.
PATTERN_DESCRIPTIONS: dict[str, str] = {}


def _build_pattern_meta(pattern: str, description: str) -> Meta:
    PATTERN_DESCRIPTIONS[f"^({pattern})$"] = description
    return Meta(pattern=f"^({pattern})$")


def _describe_field(description: str) -> Meta:
    return Meta(description=description)


Token = Annotated[str, _build_pattern_meta(r"\S+", "one word")]
Namespace = Annotated[str, _build_pattern_meta(_LABEL, "a namespace's name: lower-case letters, digits and hyphens")]
CatalogName = Annotated[
    str,
    _build_pattern_meta(
        r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?", "lower-case letters, digits and hyphens, starting with a letter"
    ),
]
CatalogReference = Annotated[str, _build_pattern_meta(f"({_LABEL}/)?{_NAME}", "a catalog's NAME or NAMESPACE/NAME")]
WatchedNamespace = Annotated[str, _build_pattern_meta(rf"\*|{_LABEL}", 'a namespace\'s name, or "*"')]
OlmVersion = Annotated[
    str, _build_pattern_meta(r"latest|v?[0-9]+\.[0-9]+\.[0-9]+(-rc\.[0-9]+)?", "a release such as v0.46.0, or `latest`")
]
OperatorVersion = Annotated[
    str,
    _build_pattern_meta(
        rf"v?{_NUMBER}\.{_NUMBER}\.{_NUMBER}(-{_IDENTIFIERS})?(\+{_IDENTIFIERS})?", "an exact version such as 1.10.0"
    ),
]


class OlmSection(StrictSchema):
    """The release of OLM and its options, which replace the remembered ones."""

    version: Annotated[OlmVersion | None, _describe_field("Left out, the newest release known to be good.")] = None
    default_catalog: Annotated[bool | None, _describe_field("Whether to have the OperatorHub.io catalog.")] = None
    image_mirrors: Annotated[
        dict[str, Token] | None, _describe_field("FROM: TO, such as quay.io: registry.example.com")
    ] = None
    patches: list[PatchEntry] | None = None


class CatalogEntry(StrictSchema):
    """A CatalogSource that serves an image."""

    name: CatalogName
    image: Token
    namespace: Annotated[Namespace | None, _describe_field("Left out, OLM's global catalog namespace.")] = None


class OperatorEntry(StrictSchema):
    """An operator, installed by a Subscription."""

    package: Token
    namespace: Annotated[
        Namespace, _describe_field("Made if it is missing, with an OperatorGroup that the operator supports.")
    ]
    version: Annotated[OperatorVersion | None, _describe_field("Exactly this. Left out, it follows its channel.")] = (
        None
    )
    channel: Annotated[str | None, _describe_field("Left out, the one that it has, or else the package's default.")] = (
        None
    )
    catalog: Annotated[
        CatalogReference | None, _describe_field("Needed only if several catalogs have the package.")
    ] = None
    watch: Annotated[
        list[WatchedNamespace] | None, _describe_field('The namespaces that it watches. ["*"] is all of them.')
    ] = None
    config: Any = None  # Validated separately, since its schema is slow to build.


class ClusterFileSchema(StrictSchema):
    """What a cluster should run. What the file does not name is left alone."""

    schema: str | None = msgspec.field(default=None, name="$schema")  # A JSON file's schema reference, for editors.
    olm: OlmSection | None = None
    catalogs: list[CatalogEntry] | None = None
    operators: list[OperatorEntry] | None = None


def build_json_schema() -> Obj:
    (file_schema, config_schema), definitions = msgspec.json.schema_components(
        [ClusterFileSchema, build_config_type() | None]
    )
    properties = definitions[OperatorEntry.__name__]["properties"]
    properties["config"] |= {"description": "The Subscription's `spec.config`.", **config_schema}
    properties["watch"]["minItems"] = properties["channel"]["minLength"] = 1
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **file_schema, "$defs": definitions}
