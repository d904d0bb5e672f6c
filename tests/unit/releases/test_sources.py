import json
import random
import shutil
import time
from email.utils import formatdate

import pytest
import yaml
from packaging.version import Version

from harness.api import build_object
from harness.fuzzer import generate_mutations
from harness.pki import CertificateAuthority
from harness.releases import MIDDLE, NEW, OLD, SAMPLES, list_real_tags, load_sample
from harness.servers import Server
from olm_upgrade.core.deadline import Deadline
from olm_upgrade.core.errors import OlmUpgradeError, Refused, UsageError
from olm_upgrade.manifests.crd_schemas import summarize_crd_change
from olm_upgrade.manifests.normalization import normalize_object
from olm_upgrade.releases import catalog
from olm_upgrade.releases.cache import get_cache_directory
from olm_upgrade.releases.images import find_image_version, list_images
from olm_upgrade.releases.release import RELEASE_FILES, parse_release, parse_rendered_release
from olm_upgrade.releases.source import ReleaseNotFound, open_source
from olm_upgrade.releases.versions import format_tag, parse_kubernetes_version, parse_version

MANIFEST = (SAMPLES / MIDDLE / "olm.yaml").read_bytes()


class Mirror(Server):
    def __init__(self):
        self.requests, self.overrides = [], {}
        super().__init__(self.handle_request)

    def handle_request(self, handler):
        self.requests.append((handler.path, handler.headers.get("Authorization")))
        name = handler.path.rpartition("/")[2]
        if name in self.overrides:
            return self.overrides[name](handler)
        file = SAMPLES.joinpath(*handler.path.split("/")[-2:])
        return handler.reply(200, file.read_bytes()) if file.is_file() else handler.reply(404, b"Not Found")


@pytest.fixture
def mirror():
    with Mirror() as server:
        yield server


def load_release(location, version=MIDDLE):
    return open_source(location, Deadline(30)).resolve_target(version)


def list_cached_files():
    return sorted(path.name for path in get_cache_directory().rglob("*.yaml"))


def test_a_release_is_downloaded_once_and_then_read_from_the_cache(mirror):
    first = load_release(mirror.url)
    mirror.requests.clear()
    assert load_release(mirror.url, "0.91.0") == first == load_release(SAMPLES)
    assert mirror.requests == []


def test_a_corrupted_cache_is_fetched_again(mirror):
    first = load_release(mirror.url)
    next(get_cache_directory().rglob("olm.yaml")).write_bytes(MANIFEST.replace(b"160Mi", b"16Mi"))
    assert load_release(mirror.url) == first


def test_parsed_crds_are_reused_only_if_intact_and_only_for_the_same_file():
    files = {name: (SAMPLES / MIDDLE / name).read_bytes() for name in RELEASE_FILES}
    first, rng = parse_release(files, "samples", None), random.Random(1)
    (entry,) = get_cache_directory().rglob("*.json.gz")
    content = entry.read_bytes()
    for offset in [0, *rng.sample(range(len(content)), 10)]:
        for corrupted in (content[:offset], content[:offset] + bytes([content[offset] ^ 4]) + content[offset + 1 :]):
            entry.write_bytes(corrupted)
            assert parse_release(files, "samples", None) == first
    edited = files | {"crds.yaml": files["crds.yaml"].replace(b"served: true", b"served: false")}
    assert parse_release(edited, "samples", None) != first


def test_a_cache_that_cannot_be_written_does_not_fail_the_run(mirror, tmp_path):
    (tmp_path / "cache").write_text("a file in the way")
    assert load_release(mirror.url).version == Version(MIDDLE)


def send_truncated_response(handler):
    handler.close_connection = True
    handler.reply(200, MANIFEST[:500], {"Content-Length": len(MANIFEST)})


@pytest.mark.parametrize(
    ("respond", "cause"),
    [
        (lambda h: h.reply(404, b"Not Found"), "has no release v0.91.0: olm.yaml was not found"),
        (lambda h: h.reply(200, b"Not Found"), "holds only 'Not Found'"),
        (lambda h: h.reply(200, b"<!DOCTYPE html><html>Sign in</html>"), "is an HTML page"),
        (lambda h: h.reply(200, b""), "is empty"),
        (lambda h: h.reply(200, MANIFEST[: len(MANIFEST) // 2]), "truncated"),
        (lambda h: h.reply(200, (SAMPLES / OLD / "olm.yaml").read_bytes()), "says that it is v0.90.0, not v0.91.0"),
        (lambda h: h.reply(401, b""), "401 Unauthorized"),
        (send_truncated_response, "the transfer was interrupted"),
    ],
)
def test_a_bad_download_names_its_cause_and_never_enters_the_cache(mirror, respond, cause):
    mirror.overrides["olm.yaml"] = respond
    with pytest.raises(OlmUpgradeError) as raised:
        load_release(mirror.url)
    assert cause in f"{raised.value.message} {raised.value.hint}"
    assert list_cached_files() == []


def test_a_transient_server_error_is_retried(mirror):
    def fail_once(handler):
        del mirror.overrides["olm.yaml"]
        handler.reply(503, b"")

    mirror.overrides["olm.yaml"] = fail_once
    assert load_release(mirror.url).version == Version(MIDDLE)


def test_a_download_waits_as_long_as_the_server_asks_but_not_past_the_deadline(mirror):
    def fail_once(handler):
        del mirror.overrides["olm.yaml"]
        handler.reply(429, b"", {"Retry-After": 1})

    mirror.overrides["olm.yaml"], started = fail_once, time.monotonic()
    assert load_release(mirror.url).version == Version(MIDDLE) and time.monotonic() - started >= 1
    mirror.overrides["olm.yaml"] = lambda h: h.reply(
        503, b"", {"Retry-After": formatdate(time.time() + 999, usegmt=True)}
    )
    with pytest.raises(OlmUpgradeError, match="asks to wait 9"):
        load_release(mirror.url, OLD)


def test_a_mistyped_source_is_named_without_its_credentials():
    with pytest.raises(Refused, match=r"htp://\*\*\*@mirror.test/olm is not a file, a directory or"):
        load_release("htp://reader:hunter2@mirror.test/olm")


def write_single_file(directory, manifests):
    (directory / "all.yaml").write_text(yaml.dump_all(manifests.objects + manifests.crds, Dumper=yaml.CSafeDumper))
    return directory / "all.yaml"


def test_one_file_with_everything_is_a_source_but_its_removal_hooks_are_no_part_of_it(tmp_path):
    manifests = load_sample(MIDDLE)
    manifests.objects.append(build_object("Job", "olm/remove-olm", annotations={"helm.sh/hook": "pre-delete"}))
    assert load_release(write_single_file(tmp_path, manifests), None) == load_release(SAMPLES)
    with pytest.raises(Refused, match=r"runs the image of v0\.91\.0, not of v0\.92\.0"):
        load_release(tmp_path / "all.yaml", NEW)
    manifests.crds = []
    with pytest.raises(Refused, match="it has no CRD") as raised:
        load_release(write_single_file(tmp_path, manifests))
    assert "--include-crds" in raised.value.hint


def test_a_charts_own_version_is_not_taken_for_the_release(tmp_path):
    manifests = load_sample(MIDDLE).replace_text(f'"{MIDDLE}"', '"1.0.0"')
    assert load_release(write_single_file(tmp_path, manifests), None).version == Version(MIDDLE)
    untagged = write_single_file(tmp_path, manifests.replace_text(MIDDLE, "master"))
    with pytest.raises(Refused, match="does not say which release"):
        load_release(untagged, None)
    assert load_release(untagged, NEW).version == Version(NEW)


def test_the_base_for_one_file_is_the_published_release(tmp_path, monkeypatch):
    source = open_source(write_single_file(tmp_path, load_sample(MIDDLE).replace_text("160Mi", "1Gi")), Deadline(30))
    with pytest.raises(ReleaseNotFound):
        source.get_release(Version(MIDDLE))
    monkeypatch.setenv("OLM_UPGRADE_SOURCE", str(SAMPLES))
    assert source.get_release(Version(MIDDLE)) == load_release(SAMPLES) != source.resolve_target(None)


def test_credentials_in_the_url_are_sent_but_never_shown_or_stored(mirror):
    url = mirror.url.replace("//", "//reader:hunter2@")
    load_release(url)
    assert {authorization for _, authorization in mirror.requests} == {"Basic cmVhZGVyOmh1bnRlcjI="}
    assert [path.stat().st_mode & 0o077 for path in get_cache_directory().iterdir()] == [0, 0]
    assert not any("hunter2" in str(path) for path in get_cache_directory().rglob("*"))
    with pytest.raises(ReleaseNotFound) as raised:
        load_release(url, "v0.99.0")
    assert "hunter2" not in raised.value.message and "***@127.0.0.1" in raised.value.message


def test_latest_queries_a_directory_a_mirror_index_or_githubs_redirect(mirror):
    assert load_release(SAMPLES, "latest").version == Version(NEW)
    mirror.overrides["index.json"] = lambda h: h.reply(200, json.dumps([OLD, MIDDLE]).encode())
    assert load_release(mirror.url, "latest").version == Version(MIDDLE)
    mirror.overrides["latest"] = lambda h: h.reply(302, b"", {"Location": f"/releases/tag/{OLD}"})
    mirror.overrides[OLD] = lambda h: h.reply(200, b"<html>")
    assert load_release(f"{mirror.url}/releases/download", "latest").version == Version(OLD)


def test_a_directory_that_lacks_the_release_lists_what_it_has():
    with pytest.raises(ReleaseNotFound) as raised:
        load_release(SAMPLES, "v0.46.0")
    assert raised.value.hint == "Choose from: v0.90.0, v0.91.0, v0.92.0."


def test_a_directory_may_contain_the_two_files_directly():
    assert load_release(SAMPLES / OLD, None).version == load_release(SAMPLES / OLD, OLD).version == Version(OLD)
    with pytest.raises(ReleaseNotFound):
        load_release(SAMPLES / OLD, NEW)


def dump_as_list(text):
    return yaml.safe_dump({"apiVersion": "v1", "kind": "List", "items": list(yaml.safe_load_all(text))}).encode()


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.replace("---\n", "---\n# nothing\n---\n").encode() + b"---\n",
        lambda text: text.rstrip().encode(),
        dump_as_list,
    ],
    ids=["bom", "crlf", "powershell", "empty-documents", "no-final-newline", "list"],
)
def test_equivalent_encodings_and_formats_give_the_same_release(tmp_path, save):
    for name in RELEASE_FILES:
        (tmp_path / name).write_bytes(save((SAMPLES / MIDDLE / name).read_text()))
    assert load_release(tmp_path) == load_release(SAMPLES)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"[" * 101 + b"]" * 101, "nested more than 100 levels"),
        (b"[" * 200_000, "nest"),
        (b"a: &a [*a]", "nested more than 100 levels"),
        (
            b"a0: &a0 [x]\n" + b"".join(b"a%d: &a%d [*a%d, *a%d]\n" % (n + 1, n + 1, n, n) for n in range(60)),
            "500,000 values",
        ),
        (
            b"a0: &a0 {x: y}\n" + b"".join(b"a%d: &a%d {<<: [*a%d, *a%d]}\n" % (n + 1, n + 1, n, n) for n in range(40)),
            "500,000",
        ),
        (b"a: &a " + b"x" * 2**20 + b"\nb: [" + b"*a," * 100 + b"]", "larger than 16 MiB"),
        (b"#" * (16 * 2**20 + 1), "larger than 16 MiB"),
        (b"a: caf\xe9", "not UTF-8 or UTF-16"),
        (b"a: !!python/object:os.system x", "not valid YAML"),
        (b"a: !!bool maybe", "that JSON cannot express"),
        *((f"\ufeffa: &a {'x' * 2**20}\nb: [{'*a,' * 100}]".encode(f"utf-16-{end}"), "larger") for end in ("le", "be")),
    ],
    ids=[
        "deep",
        "endless",
        "cycle",
        "aliases",
        "merges",
        "long-aliases",
        "large",
        "latin-1",
        "tag",
        "bool",
        "le",
        "be",
    ],
)
def test_unbounded_or_undecodable_input_is_refused(tmp_path, content, cause):
    shutil.copytree(SAMPLES / MIDDLE, tmp_path / MIDDLE)
    (tmp_path / MIDDLE / "olm.yaml").write_bytes(content)
    with pytest.raises(Refused, match=cause):
        load_release(tmp_path)


@pytest.mark.parametrize("name", RELEASE_FILES)
def test_a_real_file_truncated_anywhere_is_refused(real_releases, name):
    files = {file: (real_releases / "v0.28.0" / file).read_bytes() for file in RELEASE_FILES}
    if name == "olm.yaml":
        files["crds.yaml"] = (SAMPLES / MIDDLE / "crds.yaml").read_bytes()  # Far quicker to parse.
    content, rng = files[name], random.Random(1)
    # The last object of olm.yaml is the default catalog, which an admin may shorten or leave out.
    end = content.rindex(b"---") - 3 if name == "olm.yaml" else len(content) - 2
    for length in [*rng.sample(range(end), 300 if name == "olm.yaml" else 10), *range(end - 40, end, 7)]:
        with pytest.raises(Refused):
            parse_release(files | {name: content[:length]}, "here", Version("0.28.0"))


def test_the_catalog_agrees_with_the_real_releases(real_releases):
    assert list(map(format_tag, catalog.RELEASE_DATES)) == list_real_tags()
    for name in list_real_tags():
        if name == "v0.29.0":
            with pytest.raises(Refused, match=r"says that it is v0\.19\.0") as raised:
                load_release(real_releases, name)
            assert "Use v0.30.0" in raised.value.hint
            continue
        release = load_release(real_releases, name)
        named = {find_image_version(image) for image in list_images(release.objects) if "/olm" in image}
        assert named <= {release.version, None}


def test_a_release_with_v1beta1_crds_is_refused(real_releases):
    with pytest.raises(Refused, match=r"before 0\.15\.1 are not supported"):
        load_release(real_releases.parent / "other-installs" / "published-0.14.1", None)


@pytest.mark.parametrize(("text", "expected"), [("0.46.0", "v0.46.0"), ("v0.46.0", "v0.46.0"), ("v0.16.1", "0.16.1")])
def test_either_version_format_gives_upstreams_tag(text, expected):
    assert format_tag(parse_version(text)) == expected


@pytest.mark.parametrize("text", ["0.46", "../etc", "", "v0.46.0/.."])
def test_anything_else_is_no_version(text):
    with pytest.raises(UsageError):
        parse_version(text)


@pytest.mark.parametrize(
    ("reported", "expected"),
    [
        ("v1.30.4-eks-a737599", "1.30.4"),
        ("v1.29.1+k3s1", "1.29.1"),
        ("v1.22.0-alpha.1", "1.22.0"),
        ("v1.27.3-gke.100", "1.27.3"),
    ],
)
def test_vendors_kubernetes_versions_are_read(reported, expected):
    assert parse_kubernetes_version(reported) == Version(expected)


def test_downloads_honour_the_proxy_variable_and_a_ca_bundle(mirror, tmp_path, monkeypatch):
    authority = CertificateAuthority(tmp_path)
    with Server(mirror.handle_request, authority.issue("mirror")) as secure:
        with pytest.raises(OlmUpgradeError, match="certificate verify failed"):
            load_release(secure.url)
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(authority.certificate))
        assert load_release(secure.url).version == Version(MIDDLE)
    monkeypatch.setenv("http_proxy", mirror.url)
    monkeypatch.setenv("no_proxy", "")
    load_release("http://127.0.0.1:1/behind-the-proxy")
    assert mirror.requests[-1][0].startswith("http://127.0.0.1:1/behind-the-proxy/")


def test_no_mutation_of_a_release_crashes_its_reading_or_the_comparison_of_its_crds():
    original, refusal_count = load_sample(MIDDLE), 0
    for documents in generate_mutations(original.crds + original.objects, 400):
        try:
            release = parse_rendered_release(json.dumps({"kind": "List", "items": documents}).encode(), "file", None)
        except Refused:
            refusal_count += 1
            continue
        for before, after in zip(original.crds, release.crds, strict=False):
            summarize_crd_change(before, after)
        list_images(normalize_object(obj, release.crds) for obj in release.objects)
    assert 100 < refusal_count < 400
