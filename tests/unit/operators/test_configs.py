"""Normalization and comparison of a Subscription's config, and its detection in a Deployment."""

import pytest

from olm_upgrade.operators.state.configs import is_config_applied, list_changed_config_keys, normalize_config

POD = {
    "nodeSelector": {"pool": "infra"},
    "tolerations": [{"key": "own"}, {"key": "infra", "operator": "Exists"}],
    "volumes": [{"name": "ca", "configMap": {"name": "ca", "defaultMode": 420}}],
    "containers": [
        {"env": [{"name": "A", "value": "b"}, {"name": "EMPTY"}], "resources": {"limits": {"cpu": "1"}}},
    ],
}


@pytest.mark.parametrize(
    ("config", "is_shown"),
    [
        ({}, True),
        ({"resources": {}, "env": []}, True),
        ({"env": [{"name": "A", "value": "b"}, {"name": "EMPTY", "value": ""}]}, True),
        ({"volumes": [{"name": "ca", "configMap": {"name": "ca"}}]}, True),
        ({"tolerations": [{"key": "infra", "operator": "Exists"}], "nodeSelector": {"pool": "infra"}}, True),
        ({"resources": {"limits": {"cpu": "1000m"}}}, True),
        ({"env": [{"name": "A", "value": "other"}]}, False),
        ({"env": [{"name": "A", "value": ""}]}, False),
        ({"nodeSelector": {"node-role.kubernetes.io/infra": ""}}, False),
        ({"volumes": [{"name": "ca", "emptyDir": {}}]}, False),
        ({"volumes": [{"name": "ca", "configMap": {"name": "ca", "optional": False}}]}, False),
        ({"envFrom": [{"secretRef": {"name": "login"}}]}, False),
        ({"nodeSelector": {"pool": "gpu"}}, False),
        ({"resources": {"requests": {"memory": "1Gi"}}}, False),
    ],
)
def test_the_servers_defaults_and_canonical_forms_do_not_hide_a_config(config, is_shown):
    assert is_config_applied({"spec": {"template": {"spec": POD}}}, config) == is_shown


def build_env(**value_from):
    return {"env": [{"name": "A", "valueFrom": value_from}]}


def build_volumes(**source):
    return {"volumes": [{"name": "data", **source}]}


def build_claim(**spec):
    return build_volumes(ephemeral={"volumeClaimTemplate": {"spec": spec}})


def test_normalize_config_canonicalizes_quantities_and_keeps_empty_values():
    unchanged = {"nodeSelector": {"infra": "", "divisor": "0.5"}, "affinity": {}}
    config = {"resources": {"limits": {"cpu": 0.5, "memory": "1024Mi"}, "requests": {"cpu": 1}}, "env": None}

    assert normalize_config(config | unchanged | build_volumes(emptyDir={"sizeLimit": 1000})) == {
        "resources": {"limits": {"cpu": "500m", "memory": "1Gi"}, "requests": {"cpu": "1"}},
        **unchanged,
        **build_volumes(emptyDir={"sizeLimit": "1k"}),
    }


@pytest.mark.parametrize(
    ("desired", "rewritten"),
    [
        ({"env": [], "nodeSelector": {}}, {}),
        ({}, {"resources": {}}),
        ({"env": [{"name": "A", "value": ""}]}, {"env": [{"name": "A"}]}),
        ({"resources": {"limits": {"cpu": 0.5}, "requests": {}}}, {"resources": {"limits": {"cpu": "500m"}}}),
        (build_env(resourceFieldRef={"resource": "r"}), build_env(resourceFieldRef={"resource": "r", "divisor": "0"})),
        (build_env(fileKeyRef={"key": "k"}), build_env(fileKeyRef={"key": "k", "optional": False})),
        (build_volumes(nfs={"path": "/", "readOnly": False}), build_volumes(nfs={"path": "/"})),
        (build_volumes(iscsi={"lun": 0}), build_volumes(iscsi={"lun": 0, "iscsiInterface": "default"})),
        (
            build_claim(),
            build_volumes(ephemeral={"volumeClaimTemplate": {"metadata": {}, "spec": {"resources": {}}}}),
        ),
    ],
)
def test_olms_typed_rewrite_is_no_config_change(desired, rewritten):
    assert list_changed_config_keys(rewritten, desired) == []


@pytest.mark.parametrize(
    ("live", "desired"),
    [
        ({}, {"nodeSelector": {"node-role.kubernetes.io/infra": ""}}),
        ({"annotations": {"readOnly": ""}}, {}),
        ({}, {"affinity": {}}),
        ({}, {"resources": {}}),
        ({"affinity": {}}, {"affinity": {"nodeAffinity": {}}}),
        ({"tolerations": [{"key": "a"}]}, {"tolerations": [{"key": "a", "tolerationSeconds": 0}]}),
        (build_volumes(), build_volumes(emptyDir={})),
        (build_volumes(secret={}), build_volumes(secret={"optional": False})),
        (build_claim(), build_claim(storageClassName="")),
    ],
)
def test_an_empty_value_with_a_meaning_is_a_config_change(live, desired):
    assert list_changed_config_keys(live, desired) == list(live | desired)
