"""Minimal operator CSVs, and namespace states captured from real OLM."""

import json
from pathlib import Path

from harness.api import build_object

CAPTURES_DIRECTORY = Path(__file__).resolve().parents[1] / "captured"


def build_operator_csv(package, version, image):
    labels = {"app": package}
    pod = {
        "terminationGracePeriodSeconds": 0,
        "containers": [{"name": "main", "image": image, "env": [{"name": "V", "value": version}]}],
    }
    deployment = {
        "name": package,
        "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}},
    }
    spec = {
        "displayName": package,
        "version": version,
        "install": {"strategy": "deployment", "spec": {"deployments": [deployment]}},
    }
    spec["installModes"] = [{"type": mode, "supported": True} for mode in ("OwnNamespace", "AllNamespaces")]
    return build_object("ClusterServiceVersion", f"{package}.v{version}", spec=spec)


def load_capture(olm, name):
    """Return the capture `name` of the OLM release `olm`: a dict with `now`, `namespace` and `objects`."""
    return json.loads((CAPTURES_DIRECTORY / olm / f"{name}.json").read_text())


def save_capture(olm, name, now, namespace, objects):
    for obj in objects:
        if obj["kind"] == "ClusterServiceVersion":
            obj.get("status", {}).pop("conditions", None)
    lines = ",\n".join(json.dumps(obj, separators=(",", ":")) for obj in objects)
    (CAPTURES_DIRECTORY / olm).mkdir(parents=True, exist_ok=True)
    (CAPTURES_DIRECTORY / olm / f"{name}.json").write_text(
        f'{{"now": "{now}", "namespace": "{namespace}", "objects": [\n{lines}\n]}}\n'
    )
