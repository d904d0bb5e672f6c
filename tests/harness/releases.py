"""Release directories for tests: the samples, the real releases, and modified copies of either."""

import json
import os
import re
from functools import cache
from pathlib import Path

import yaml

from harness.api import get_object_key

ROOT = Path(__file__).resolve().parents[2]
SAMPLES = ROOT / "manifests" / "samples"
OLD, MIDDLE, NEW = "v0.90.0", "v0.91.0", "v0.92.0"
REAL_RELEASES_VARIABLE = "OLM_UPGRADE_TEST_RELEASES"
REAL_RELEASES_DIRECTORY = (
    Path(os.environ[REAL_RELEASES_VARIABLE]).resolve() if os.environ.get(REAL_RELEASES_VARIABLE) else None
)


def list_real_tags():
    tags = [path.parent.name for path in REAL_RELEASES_DIRECTORY.glob("*/olm.yaml")] if REAL_RELEASES_DIRECTORY else []
    return sorted(tags, key=lambda tag: list(map(int, re.findall(r"\d+", tag))))


@cache
def _convert_yaml_to_json(content):
    return json.dumps([document for document in yaml.load_all(content, yaml.CSafeLoader) if document])


def read_yaml_documents(path):
    return json.loads(_convert_yaml_to_json(Path(path).read_bytes()))


class Manifests:
    """A release's objects, to be edited and saved."""

    def __init__(self, directory):
        self.crds, self.objects = (
            read_yaml_documents(directory / "crds.yaml"),
            read_yaml_documents(directory / "olm.yaml"),
        )

    def __getitem__(self, key):
        return next(obj for obj in self.crds + self.objects if get_object_key(obj) == key)

    def remove(self, key):
        self.crds, self.objects = (
            [obj for obj in group if get_object_key(obj) != key] for group in (self.crds, self.objects)
        )

    def replace_text(self, old, new):
        self.objects = json.loads(re.sub(old, new, json.dumps(self.objects)))
        return self

    def save(self, directory):
        directory.mkdir(parents=True, exist_ok=True)
        for name, documents in (("crds.yaml", self.crds), ("olm.yaml", self.objects)):
            (directory / name).write_text(yaml.dump_all(documents, Dumper=yaml.CSafeDumper, sort_keys=False))
        return directory


def load_sample(tag, new_tag=None):
    """Load the sample release `tag`, with its version replaced by `new_tag` if that is given."""
    manifests = Manifests(SAMPLES / tag).replace_text(re.escape(tag), new_tag or tag)
    if new_tag and int(new_tag.split(".")[1]) < 80:  # A real release's controllers need all permissions.
        wildcard_rule = {"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}
        manifests["ClusterRole", "sample-olm"]["rules"].append(wildcard_rule)
    return manifests


def get_deployment_spec(obj):
    return obj["spec"] if obj["kind"] == "Deployment" else obj["spec"]["install"]["spec"]["deployments"][0]["spec"]


def get_pod_spec(obj):
    return get_deployment_spec(obj)["template"]["spec"]


def get_main_container(obj):
    return next(
        container
        for container in get_pod_spec(obj)["containers"]
        if container.get("command", [""])[0].startswith("/bin/")
    )
