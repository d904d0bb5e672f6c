"""A record or a saved plan that was edited manually is used or refused, and never crashes a run."""

import base64
import json

import pytest

import olm_upgrade
from harness.cluster import RECORD
from harness.fuzzer import generate_mutations
from harness.releases import MIDDLE, NEW, OLD, ROOT, SAMPLES

STORED = ROOT / "tests" / "stored"
MUTATION_COUNTS = [6, pytest.param(150, marks=pytest.mark.exhaustive)]


def generate_balanced_mutations(document, count, large_parts):
    """Yield `count` mutations of `document`, half of them outside `large_parts`, which would otherwise get most."""
    yield from generate_mutations(document, count // 2)
    text = json.dumps(document)
    placeholders = {f'"part {index}"': json.dumps(part) for index, part in enumerate(large_parts)}
    for name, part in placeholders.items():
        text = text.replace(part, name)
    for skeleton in map(json.dumps, generate_mutations(json.loads(text), count // 2)):
        for name, part in placeholders.items():
            skeleton = skeleton.replace(name, part)
        yield json.loads(skeleton)


@pytest.mark.parametrize("count", MUTATION_COUNTS)
def test_a_corrupted_record(cluster, count):
    cluster.install(MIDDLE)
    record, refusals = json.loads((STORED / "customised" / "record-1.json").read_text()), []
    connection = olm_upgrade.Connection(cluster.kubeconfig)
    large_parts = [record["base"]["objects"], record["previous"]["objects"], record["previous"]["restore"]]
    for document in generate_balanced_mutations(record, count, large_parts):
        cluster.api.add(*RECORD, data={"record.json": base64.b64encode(json.dumps(document).encode()).decode()})
        try:
            olm_upgrade.plan(olm_upgrade.Target(NEW, SAMPLES, skip_checks=["dry-run"]), connection).to_dict(True)
            olm_upgrade.rollback(connection=connection, confirm=lambda plan: False)
        except olm_upgrade.Refused as error:
            refusals.append(error.message)
    assert sum("kube-system/olm-upgrade is not a record" in message for message in refusals) > count // 4


@pytest.mark.parametrize("count", MUTATION_COUNTS)
def test_a_corrupted_saved_plan(cluster, count):
    cluster.install(OLD)
    connection, path, refusals = olm_upgrade.Connection(cluster.kubeconfig), cluster.directory / "saved", []
    olm_upgrade.plan(olm_upgrade.Target(MIDDLE, SAMPLES), connection, out=path)
    saved = json.loads(path.read_text())
    large_parts = [
        saved["plan"]["changes"],
        *(part for release in saved["releases"].values() for part in release.values()),
    ]
    for document in (saved | {"fingerprints": None}, *generate_balanced_mutations(saved, count, large_parts)):
        path.write_text(json.dumps(document))
        with pytest.raises((olm_upgrade.Refused, olm_upgrade.UsageError)) as raised:
            olm_upgrade.apply(connection=connection, saved_plan=path, confirm=lambda plan: False)
        refusals.append(raised.value.message)
    assert refusals[0] == f"{path} is not a complete plan from `plan --out`: it needs `fingerprints`"
    assert sum(str(path) in message for message in refusals) > count // 4 and cluster.proxy.writes == []
