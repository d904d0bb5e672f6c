"""Release sources: GitHub, a mirror URL, a directory of `<tag>/crds.yaml` and `<tag>/olm.yaml`, or one file."""

import hashlib
import json
import os
import tempfile
from abc import ABC, abstractmethod
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from packaging.version import Version

from olm_upgrade.core.deadline import Deadline
from olm_upgrade.core.documents import read_file
from olm_upgrade.core.errors import OlmUpgradeError, Refused
from olm_upgrade.core.parallel import parallel_map
from olm_upgrade.core.redaction import mask_user_url
from olm_upgrade.releases import catalog
from olm_upgrade.releases.cache import get_cache_directory
from olm_upgrade.releases.checksums import CHECKSUMS_FILE, format_checksums, verify_checksums
from olm_upgrade.releases.release import RELEASE_FILES, Release, parse_release, parse_rendered_release
from olm_upgrade.releases.versions import find_version, format_tag, parse_version
lazy from olm_upgrade.releases.download import download_url

DEFAULT_SOURCE = "https://github.com/operator-framework/operator-lifecycle-manager/releases/download"
_BASE_DOWNLOAD_TIMEOUT = 30


class ReleaseNotFound(Refused):
    pass


class Source(ABC):
    name: str

    def __init__(self) -> None:
        self.loaded: dict[Version, Release] = {}
        self.rendered: Release | None = None  # The target, if it is a rendered file and not a published release.
        self._latest: Version | None = None

    def get_release(self, version: Version) -> Release:
        if version not in self.loaded:
            self.loaded[version] = self._load_release(version)
        return self.loaded[version]

    def resolve_target(self, requested_version: str | None) -> Release:
        """Return the release for the VERSION argument `requested_version`: a version, "latest" or None."""
        if self.rendered:
            return self.rendered
        if requested_version is None:
            version = self._get_default_version()
        elif requested_version == "latest":
            version = self.get_latest_version()
        else:
            version = parse_version(requested_version)
        if version < catalog.OLDEST_VERSION:
            raise Refused(
                f"{format_tag(version)} is older than {format_tag(catalog.OLDEST_VERSION)}, the oldest release"
                " supported"
            )
        try:
            return self.get_release(version)
        except Refused as error:
            if version == catalog.MISLABELED_VERSION:
                defect, replacement = catalog.list_defects(version)[0], catalog.find_next_defect_free_version(version)
                error.hint = f"Use {format_tag(replacement)}, since {format_tag(version)} {defect.description}."
            raise

    def get_latest_version(self) -> Version:
        self._latest = self._latest or max(self.list_versions(), default=None)
        if self._latest is None:
            raise ReleaseNotFound(f"{self.name} lists no releases", "Name a version.")
        return self._latest

    @abstractmethod
    def list_versions(self) -> list[Version]: ...

    @abstractmethod
    def _load_release(self, version: Version) -> Release: ...

    def _get_default_version(self) -> Version:
        return catalog.RECOMMENDED_VERSION


class DirectorySource(Source):
    def __init__(self, path: Path) -> None:
        super().__init__()
        self.name, self._path = str(path), path
        self._top_level_version: Version | None = None
        if (path / "olm.yaml").exists():
            release = parse_release(_read_release_directory(path), self.name, None)
            self._top_level_version, self.loaded[release.version] = release.version, release

    def list_versions(self) -> list[Version]:
        versions = (find_version(manifest.parent.name) for manifest in self._path.glob("*/olm.yaml"))
        return sorted(filter(None, {*versions, self._top_level_version}))

    def _load_release(self, version: Version) -> Release:
        directory = self._path / format_tag(version)
        if not directory.is_dir():
            available = ", ".join(map(format_tag, self.list_versions())) or "none"
            raise ReleaseNotFound(f"{self.name} has no release {format_tag(version)}", f"Choose from: {available}.")
        return parse_release(_read_release_directory(directory), str(directory), version)

    def _get_default_version(self) -> Version:
        return self._top_level_version or super()._get_default_version()


class HttpSource(Source):
    def __init__(self, url: str, deadline: Deadline) -> None:
        super().__init__()
        self._url, self._deadline = url.rstrip("/"), deadline
        self.name = mask_user_url(self._url)

    def list_versions(self) -> list[Version]:

        if self._url.endswith("/releases/download"):
            # GitHub redirects this page to the newest tag, and unlike its API has no tight rate limit.
            page = download_url(self._url.removesuffix("download") + "latest", self._deadline)
            tags = [page.final_url.rpartition("/")[2]] if page else []
        else:
            index = download_url(f"{self._url}/index.json", self._deadline)
            try:
                tags = list(json.loads(index.data)) if index else []
            except ValueError, TypeError:
                raise Refused(f"{self.name}/index.json is not a JSON list of tags") from None
        return sorted(filter(None, map(find_version, tags)))

    def _download_files(self, version: Version) -> dict[str, bytes]:

        names = RELEASE_FILES if self._url == DEFAULT_SOURCE else (*RELEASE_FILES, CHECKSUMS_FILE)

        def download_file(name: str) -> bytes | None:
            response = download_url(
                f"{self._url}/{format_tag(version)}/{name}", self._deadline, optional=name == CHECKSUMS_FILE
            )
            return response.data if response else None

        files = {
            name: data for name, data in zip(names, parallel_map(download_file, names), strict=True) if data is not None
        }
        if missing := [name for name in RELEASE_FILES if name not in files]:
            raise ReleaseNotFound(
                f"{self.name} has no release {format_tag(version)}: {missing[0]} was not found",
                "Some upstream tags have no files, and new ones can get theirs late. See `olm-upgrade versions`.",
            )
        return verify_checksums(files, f"{self.name}/{format_tag(version)}")

    def _load_release(self, version: Version) -> Release:
        origin = f"{self.name}/{format_tag(version)}"
        cache_path = get_cache_directory() / hashlib.sha256(self.name.encode()).hexdigest()[:16] / format_tag(version)
        with suppress(Refused):  # Not cached, or the cache entry is corrupt.
            return parse_release(_read_release_directory(cache_path), origin, version)
        files = self._download_files(version)
        release = parse_release(files, origin, version)
        with suppress(OSError):  # The cache directory may be read-only.
            cache_path.parent.mkdir(0o700, parents=True, exist_ok=True)  # A mirror's manifests can hold credentials.
            write_release_directory(cache_path, files)
        return release


class RenderedFileSource(Source):
    """One rendered manifest, used only as the target. As a base, its changes would be mistaken for local changes."""

    def __init__(self, path: Path, deadline: Deadline) -> None:
        super().__init__()
        self.name, self._data, self._deadline = str(path), read_file(path), deadline

    def resolve_target(self, requested_version: str | None) -> Release:
        if not self.rendered:
            expected = parse_version(requested_version) if requested_version and requested_version != "latest" else None
            self.rendered = parse_rendered_release(self._data, self.name, expected)
        return self.rendered

    def list_versions(self) -> list[Version]:
        return []  # A rendered file has no published releases.

    def _load_release(self, version: Version) -> Release:
        not_found_error = ReleaseNotFound(
            f"{self.name} holds only the target, and the published {format_tag(version)} could not be loaded",
            "Set OLM_UPGRADE_SOURCE to a mirror that has it.",
        )
        try:
            published = open_source(None, self._deadline.create_child(_BASE_DOWNLOAD_TIMEOUT))
            if isinstance(published, RenderedFileSource):
                raise not_found_error
            return published.get_release(version)
        except OlmUpgradeError:
            raise not_found_error from None


def open_source(location: str | os.PathLike[str] | None, deadline: Deadline) -> Source:
    location = os.fspath(location or os.environ.get("OLM_UPGRADE_SOURCE") or DEFAULT_SOURCE)
    if location.lower().startswith(("http://", "https://")):
        return HttpSource(location, deadline)
    path = Path(url2pathname(urlsplit(location).path) if location.startswith("file://") else location)
    if os.path.isdir(path):
        return DirectorySource(path)
    if os.path.exists(path):
        return RenderedFileSource(path, deadline)
    raise Refused(f"the source {mask_user_url(location)} is not a file, a directory or an http(s) URL")


def write_release_directory(directory: Path, files: dict[str, bytes]) -> None:
    """Write `files` to `directory`. SHA256SUMS is written first, so that an interrupted write is detected."""
    directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=directory) as temp_directory:
        for name, data in {CHECKSUMS_FILE: format_checksums(files), **files}.items():
            Path(temp_directory, name).write_bytes(data)
            Path(temp_directory, name).replace(directory / name)


def _read_release_directory(directory: Path) -> dict[str, bytes]:
    names = (*RELEASE_FILES, CHECKSUMS_FILE) if os.path.exists(directory / CHECKSUMS_FILE) else RELEASE_FILES
    return verify_checksums({name: read_file(directory / name) for name in names}, str(directory))
