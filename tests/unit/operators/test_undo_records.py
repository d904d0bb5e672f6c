"""Undo records, on objects that a merge patch is applied to in memory."""

import random

import pytest

from olm_upgrade.operators.actions.undoable_writes import commit_change, undo_change, update_undoably
from olm_upgrade.operators.state.undo import UNDO_ANNOTATION, read_undo_record


def apply_merge_patch(value, patch):
    if not isinstance(patch, dict):
        return patch
    merged = dict(value) if isinstance(value, dict) else {}
    for key, child in patch.items():
        merged[key] = apply_merge_patch(merged.get(key), child)
    return {key: child for key, child in merged.items() if child is not None}


class InMemoryClient:
    def __init__(self, spec):
        metadata = {"name": "etcd", "namespace": "db", "annotations": {}}
        self.obj = {"apiVersion": "operators.coreos.com/v1alpha1", "kind": "Subscription", "metadata": metadata}
        self.obj["spec"] = spec

    def patch(self, ref, patch, dry_run=False):
        self.obj = apply_merge_patch(self.obj, patch)
        return self.obj


def generate_spec(generator):
    selector = {key: generator.choice(["", "a", "b"]) for key in generator.sample("xyz", generator.randint(1, 3))}
    configs = [None, {"nodeSelector": selector}, {"nodeSelector": selector, "affinity": {}}]
    spec = {"channel": generator.choice([None, "stable", "fast"]), "config": generator.choice(configs)}
    return {key: spec[key] for key in generator.sample(sorted(spec), generator.randint(1, 2))}


@pytest.mark.parametrize("seed", range(3))
def test_undo_restores_the_last_committed_spec_after_any_sequence_of_writes(seed):
    generator = random.Random(seed)
    for _ in range(100):
        client = InMemoryClient(apply_merge_patch({"name": "etcd"}, generate_spec(generator)))
        expected = client.obj["spec"]
        for _ in range(generator.randint(1, 5)):
            spec = generate_spec(generator)
            update_undoably(client, client.obj, spec)
            assert {key: client.obj["spec"].get(key) for key in spec} == spec
            if generator.random() < 0.2:
                commit_change(client, client.obj)
                expected = client.obj["spec"]
        undo_change(client, client.obj)
        assert (client.obj["spec"], client.obj["metadata"]["annotations"]) == (expected, {})


def test_undo_keeps_a_value_that_another_writer_has_set_since():
    client = InMemoryClient({"channel": "stable", "source": "old"})
    update_undoably(client, client.obj, {"channel": "fast", "source": "new"})
    client.patch(None, {"spec": {"channel": "edited"}})
    undo_change(client, client.obj)
    assert client.obj["spec"] == {"channel": "edited", "source": "old"}


@pytest.mark.parametrize("text", ["", "[]", '{"created": "yes"}', '{"fields": {"channel": 1}}'])
def test_a_malformed_record_undoes_nothing(text):
    client = InMemoryClient({"channel": "fast"})
    client.obj["metadata"]["annotations"][UNDO_ANNOTATION] = text
    undo_change(client, client.obj)
    assert (client.obj["spec"], read_undo_record(client.obj)) == ({"channel": "fast"}, None)
