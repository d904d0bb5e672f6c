"""HMAC fingerprints of the content that a saved plan must not store, because it may contain credentials."""

import hashlib
import hmac
import json
from collections.abc import Sequence
from dataclasses import dataclass, field

from olm_upgrade.core.kinds import NAMESPACE
from olm_upgrade.core.objects import Obj, get_nested
from olm_upgrade.kube.client import Client
from olm_upgrade.manifests.crd_schemas import normalize_crd_spec
from olm_upgrade.manifests.normalization import get_content_with_defaults
from olm_upgrade.manifests.ownership import strip_controller_fields
from olm_upgrade.olm_v0.planning.customization import get_patch_content
from olm_upgrade.olm_v0.planning.plan import Change
from olm_upgrade.releases.base import CustomizationOptions
from olm_upgrade.releases.release import Release


@dataclass(frozen=True)
class Fingerprints:
    key: bytes = field(repr=False)  # Not saved, so the plan file alone allows no offline password guessing.
    is_format_1: bool

    @classmethod
    def from_cluster(cls, client: Client, file_format: int | None = None) -> Fingerprints:
        uid = get_nested(client.get(NAMESPACE.to_ref("kube-system")), "metadata", "uid")
        return cls(str(uid).encode(), is_format_1=file_format == 1)

    def hash_cluster(self) -> str:
        return self._hash_value("cluster")

    def hash_release(self, release: Release) -> str:
        return self._hash_value([release.crds, release.objects])

    def hash_options(self, options: CustomizationOptions) -> str:
        """Hash `options` without the patch directories, which may differ where the plan is applied."""
        patches = [{"file": patch["file"], **get_patch_content(patch)} for patch in options.patches]
        return self._hash_value(
            {"patches": patches, "image_mirrors": options.image_mirrors, "default_catalog": options.default_catalog}
        )

    def hash_change(self, change: Change, crds: Sequence[Obj] = ()) -> tuple[str | None, str | None]:
        """Hash the object's content before and after `change`. Only format 1 uses `crds`."""
        before = change.before or change.live
        if self.is_format_1 and change.before and change.live:
            before = get_content_with_defaults(change.live, crds)
        after = change.live if change.only_annotates else change.after or change.desired
        return self._hash_object(before, change.is_crd), self._hash_object(after, change.is_crd)

    def _hash_object(self, obj: Obj | None, is_crd: bool) -> str | None:
        if obj is None:
            return None
        return self._hash_value(normalize_crd_spec(obj) if is_crd else strip_controller_fields(obj))

    def _hash_value(self, value: object) -> str:
        return hmac.new(self.key, json.dumps(value, sort_keys=True).encode(), hashlib.sha256).hexdigest()


def format_fingerprint_key(change: Change) -> str:
    return f"{change.ref.group}/{change.ref}"
