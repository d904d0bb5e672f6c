"""Read a cluster file. Every error has the line number, the cause and, if any, the closest valid value."""

import os
import re
from dataclasses import replace
from pathlib import Path

from olm_upgrade.cluster_file.file_schema import PATTERN_DESCRIPTIONS, ClusterFileSchema
from olm_upgrade.cluster_file.model import PATCHES_NAME, ClusterFile, DeclaredOlm
from olm_upgrade.core.documents import SourcePositions, parse_documents, read_file
from olm_upgrade.core.errors import Refused, UsageError
from olm_upgrade.core.objects import Obj
from olm_upgrade.core.schema_validation import Location, SchemaError, drop_nulls, find_schema_error
from olm_upgrade.olm_v0.customization.options import validate_mirrors
from olm_upgrade.olm_v0.customization.patch_entries import read_patch_entry
from olm_upgrade.operators.declarations import DeclaredCatalog, DeclaredOperator


def load_cluster_file(path: str | os.PathLike[str]) -> ClusterFile:
    return _ClusterFileReader(Path(path)).read()


class _ClusterFileReader:
    def __init__(self, path: Path) -> None:
        self._path = path
        data = read_file(path)
        self._documents = parse_documents(data, str(path))
        self._positions = SourcePositions(data)

    def read(self) -> ClusterFile:
        if len(self._documents) > 1:
            raise Refused(f"{self._path} holds {len(self._documents)} documents, and a cluster file is one")
        if duplicate := self._positions.find_duplicate_key():
            key, first_line, second_line = duplicate
            raise Refused(
                f"{self._path}, line {second_line}: `{key}` is given twice; the first is on line {first_line}",
                "Keep one.",
            )
        document = self._documents[0] if self._documents else {}
        if isinstance(document, dict) and {"apiVersion", "kind"} <= document.keys():
            raise Refused(
                f"{self._path} is a Kubernetes object, not a cluster file", "Did you mean --patch or --source?"
            )
        if error := find_schema_error(document, ClusterFileSchema):
            raise self._build_refusal(self._refine_schema_error(error))
        content = drop_nulls(document)
        if not content.keys() & {"olm", "catalogs", "operators"}:
            raise Refused(f"{self._path} declares nothing", "Give it `olm`, `catalogs` or `operators`.")
        self._require_no_blank_version(document)
        self._require_no_duplicates(content, "catalogs", "name")
        self._require_no_duplicates(content, "operators", "package")
        return ClusterFile(
            olm=self._parse_olm_section(document["olm"]) if "olm" in content else None,
            catalogs=[DeclaredCatalog(**entry) for entry in content.get("catalogs", [])],
            operators=[
                self._parse_operator_entry(index, entry) for index, entry in enumerate(content.get("operators", []))
            ],
        )

    def _parse_olm_section(self, section: Obj) -> DeclaredOlm:
        try:
            mirrors = validate_mirrors(drop_nulls(section.get("imageMirrors") or {}))
        except UsageError:
            problem = "must map registries or paths to others, with no scheme or login"
            raise self._build_refusal(
                SchemaError(("olm", "imageMirrors"), problem, "Such as `quay.io: registry.example.com`.")
            ) from None
        patches = [
            {"file": PATCHES_NAME, **patch}
            for index, entry in enumerate(section.get("patches") or [])
            for patch in read_patch_entry(
                entry, self._path.parent, self._format_source_location(("olm", "patches", index))
            )
        ]
        return DeclaredOlm(
            version=section.get("version"),
            default_catalog=section.get("defaultCatalog"),
            image_mirrors=mirrors,
            patches=patches,
        )

    def _parse_operator_entry(self, index: int, entry: Obj) -> DeclaredOperator:
        if "version" in entry:
            entry = entry | {"version": entry["version"].removeprefix("v")}
        operator = DeclaredOperator(
            **entry, source_location=self._format_source_location(("operators", index)), validate=False
        )
        # Keep the nulls, since `nodeSelector: {role: }` must not validate as an empty selector.
        raw_config = self._documents[0]["operators"][index].get("config")
        if error := replace(operator, config=raw_config, validate=False).find_validation_error():
            raise self._build_refusal(replace(error, location=("operators", index, *error.location)))
        return operator

    def _require_no_blank_version(self, document: Obj) -> None:
        """Raise Refused if a `version` is null, so that an unset template variable cannot select the newest version."""
        sections: dict[Location, Obj] = {("olm",): document.get("olm") or {}}
        sections |= {("operators", index): entry for index, entry in enumerate(document.get("operators") or [])}
        for location, section in sections.items():
            if section.get("version", "") is None:
                raise self._build_refusal(
                    SchemaError((*location, "version"), "is empty", "Give one, or leave the key out.")
                )

    def _require_no_duplicates(self, content: Obj, section: str, key: str) -> None:
        first_indexes: dict[tuple[str, str | None], int] = {}
        for index, entry in enumerate(content.get(section, [])):
            first_index = first_indexes.setdefault((entry[key], entry.get("namespace")), index)
            if first_index != index:
                problem = (
                    f"names {entry[key]} again; the first is on line"
                    f" {self._positions.get_line_number((section, first_index))}"
                )
                raise self._build_refusal(SchemaError((section, index), problem, "Keep one."))

    def _refine_schema_error(self, error: SchemaError) -> SchemaError:
        """Return `error` with a more specific message and hint, which may quote a non-secret name or version."""
        source_text, key = self._positions.get_source_text(error.location), ("", *error.location)[-1]
        problem, hint = error.problem, error.hint
        if error.pattern:
            problem = f"must be {PATTERN_DESCRIPTIONS[error.pattern]}"
        if source_text is None or not re.fullmatch(r"[\w.+-]{1,63}", source_text):
            return SchemaError(error.location, problem, hint)
        if problem.startswith("must be text") and key in ("version", "channel", "package", "namespace", "name"):
            problem = f"is read as {problem.rpartition('not ')[2]}, since {source_text} has no quotes"
            hint = f'Write `{key}: "{source_text}"`.'
        if key == "version" and (version_match := re.fullmatch(r"[vV]?(\d+(\.\d+){0,2})", source_text)):
            full_version = ".".join([*version_match[1].split("."), "0", "0"][:3])
            hint = f"Did you mean `version: {'v' if error.location[0] == 'olm' else ''}{full_version}`?"
        if (
            key in ("namespace", "name")
            and error.pattern
            and (valid_name := re.sub(r"[_.]", "-", source_text.lower())) != source_text
        ):
            hint = f"Did you mean `{valid_name}`?"
        return SchemaError(error.location, problem, hint)

    def _build_refusal(self, error: SchemaError) -> Refused:
        return Refused(f"{self._format_source_location(error.location)}: {error}", error.hint)

    def _format_source_location(self, location: Location) -> str:
        return f"{self._path}, line {self._positions.get_line_number(location)}"
