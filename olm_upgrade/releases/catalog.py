"""Metadata of each published release: its date, image digest and known defects."""

from dataclasses import dataclass
from typing import Literal

from packaging.version import Version

# Version: (release date, image digest prefix). The prefix is empty unless it was read from a published asset.
_RELEASES = {
    "0.15.1": ("2020-05-21", "2c389d2e380c842c"),
    "0.16.1": ("2020-09-03", "b9d011c0fbfb65b3"),
    "0.17.0": ("2020-10-30", "de396b540b822198"),
    "0.18.0": ("2021-04-26", "e9de77ac5c086432"),
    "0.18.1": ("2021-05-04", "b706ee6583c4c3cf"),
    "0.18.2": ("2021-06-08", "4cbf3c7fe8cded49"),
    "0.18.3": ("2021-07-08", "e74b2ac57963c7f3"),
    "0.19.1": ("2021-09-24", "7df4e1f16bfd107a"),
    "0.20.0": ("2022-01-07", "057da4d3534f9198"),
    "0.21.0": ("2022-04-29", ""),
    "0.21.1": ("2022-04-29", ""),
    "0.21.2": ("2022-05-11", "32db73274863b08c"),
    "0.22.0": ("2022-08-16", "2b4fee73c05069d9"),
    "0.23.0": ("2023-01-10", ""),
    "0.23.1": ("2023-01-12", "3cfc40fa4b779fe1"),
    "0.24.0": ("2023-03-14", "f9ea8cef95ac9b31"),
    "0.25.0": ("2023-06-13", "163bacd69001fea0"),
    "0.26.0": ("2023-10-31", "30481639e89a0cb2"),
    "0.27.0": ("2024-02-21", "1b6002156f568d72"),
    "0.28.0": ("2024-05-16", "40d0363f4aa68431"),
    "0.29.0": ("2024-10-10", ""),
    "0.30.0": ("2024-11-11", "661791b83dbef326"),
    "0.31.0": ("2025-01-14", "f41fcb25b37a6f28"),
    "0.32.0": ("2025-05-21", ""),
    "0.33.0": ("2025-08-15", ""),
    "0.34.0": ("2025-08-29", ""),
    "0.35.0": ("2025-09-06", ""),
    "0.36.0": ("2025-10-13", ""),
    "0.37.0": ("2025-11-11", ""),
    "0.38.0": ("2025-11-11", ""),
    "0.39.0": ("2026-01-23", ""),
    "0.40.0": ("2026-02-05", ""),
    "0.41.0": ("2026-03-04", ""),
    "0.42.0": ("2026-04-09", ""),
    "0.43.0": ("2026-05-26", ""),
    "0.44.0": ("2026-06-05", ""),
    "0.45.0": ("2026-06-11", ""),
    "0.46.0": ("2026-07-23", ""),
}

# Every CRD that any release has shipped.
CRD_NAMES = {
    f"{plural}.operators.coreos.com"
    for plural in (
        *("catalogsources", "clusterserviceversions", "installplans", "olmconfigs"),
        *("operatorconditions", "operatorgroups", "operators", "subscriptions"),
    )
}
RELEASE_DATES = {Version(version): date for version, (date, _) in _RELEASES.items()}
OLDEST_VERSION = min(RELEASE_DATES)
NEWEST_VERSION = max(RELEASE_DATES)
MISLABELED_VERSION = Version("0.29.0")  # Its manifests declare v0.19.0, and its assets were withdrawn.
MISLABELED_AS = Version("0.19.0")
MISLABELED_EQUIVALENT = Version("0.30.0")  # Has the same manifests, except for images and version.
MISLABELED_OPM_IMAGE = "quay.io/operator-framework/opm:v1.47.0"


type DefectName = Literal["arm64", "no-cp", "catalog", "crash-loop", "wrong-image", "api-port", "cert-manager"]


@dataclass(frozen=True)
class Defect:
    name: DefectName
    first: str
    last: str
    description: str


DEFECTS = (
    Defect("arm64", "0.15.1", "0.24.0", "cannot unpack bundles on arm64 nodes"),
    Defect("no-cp", "0.18.0", "0.18.0", "has an image with no /bin/cp, so it cannot unpack bundles"),
    Defect("catalog", "0.23.0", "0.23.0", "has a default catalog that its own Pod Security level refuses"),
    Defect("crash-loop", "0.26.0", "0.27.0", "has controllers that can crash-loop after an upgrade"),
    Defect("wrong-image", "0.29.0", "0.29.0", "was published with the v0.19.0 image, which cannot start"),
    Defect("api-port", "0.32.0", "0.40.0", "lets its pods reach the API server on port 6443 only"),
    Defect("cert-manager", "0.36.0", "0.37.0", "needs cert-manager"),
)


def list_defects(version: Version) -> list[Defect]:
    return [defect for defect in DEFECTS if Version(defect.first) <= version <= Version(defect.last)]


DEFECT_FREE_VERSIONS = [version for version in RELEASE_DATES if not list_defects(version)]
RECOMMENDED_VERSION = max(DEFECT_FREE_VERSIONS)


def find_next_defect_free_version(version: Version) -> Version:
    return min((candidate for candidate in DEFECT_FREE_VERSIONS if candidate > version), default=RECOMMENDED_VERSION)


def get_minimum_kubernetes_version(version: Version) -> Version:
    """Return the oldest Kubernetes version that OLM `version` runs on.

    It is inferred from the APIs and fields in the manifests, because the CSV's minKubeVersion is wrong.
    """
    return Version("1.22" if version >= Version("0.26.0") else "1.19" if version >= Version("0.22.0") else "1.16")


def get_built_in_opm_image(version: Version) -> str | None:
    """Return catalog-operator's default image for unpacking bundles, or None if `version` has no implicit one."""
    if not Version("0.19.1") <= version < Version("0.29.0"):
        return None
    return f"quay.io/operator-framework/{'opm' if version >= Version('0.25.0') else 'upstream-opm-builder'}:latest"


def find_version_by_digest(digest: str) -> Version | None:
    matches = (
        version for version, (_, prefix) in _RELEASES.items() if prefix and digest.startswith(f"sha256:{prefix}")
    )
    return next(map(Version, matches), None)
