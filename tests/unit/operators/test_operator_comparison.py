"""What an upgrade changes, on real operators' bundles and on synthetic rules."""

import random
from fnmatch import fnmatchcase

import pytest

from harness.releases import REAL_RELEASES_DIRECTORY, REAL_RELEASES_VARIABLE
from olm_upgrade.core.documents import parse_documents
from olm_upgrade.operators.decisions.blockers import find_blockers, get_required_install_modes
from olm_upgrade.operators.decisions.comparison import compare_manifests
from olm_upgrade.operators.decisions.rbac_permissions import RbacPermission, subtract_permissions
from olm_upgrade.operators.state.bundles import parse_csv_bundle
from olm_upgrade.operators.state.candidates import Candidate, Manifests
from olm_upgrade.operators.state.readers.stored_objects import find_schema_violations

BUNDLES = REAL_RELEASES_DIRECTORY.parent / "bundles" if REAL_RELEASES_DIRECTORY else None


def load_manifests(path):
    return Manifests(tuple(parse_documents(path.read_bytes(), path.name)))


def collect_findings(before, after):
    changes = compare_manifests(before, after)
    gained = [c for c in changes if (c.topic, c.action) == ("rights", "added") and c.text.startswith("cluster-wide")]
    conditions = {
        "selector": any("downtime" in change.dangers for change in changes),
        "cluster rights": gained,
        "sensitive": any(change.dangers for change in gained),
        "install mode": any((change.topic, change.action) == ("install modes", "removed") for change in changes),
        "disowns": any("unmanaged" in change.dangers for change in changes),
    }
    live = [
        crd | {"status": {"storedVersions": [v["name"] for v in crd["spec"]["versions"] if v["storage"]]}}
        for crd in before.crds.values()
    ]
    candidate = Candidate(parse_csv_bundle(after.csv), None, before=Manifests((before.csv, *live)), after=after)
    return {name for name, is_met in conditions.items() if is_met} | {
        b.check for b in find_blockers(candidate, "team", None)
    }


@pytest.mark.parametrize(
    ("package", "old", "new", "expected"),
    [
        ("cert-utils-operator", "1.0.5", "1.0.6", {"selector", "cluster rights"}),
        ("cert-utils-operator", "0.2.2", "1.0.0", {"install mode"}),
        ("cert-utils-operator", "1.3.9", "1.3.10", set()),
        ("eclipse-amlen-operator", "0.0.1", "1.0.0", {"stored-version"}),
        ("codeflare-operator", "1.3.1", "1.4.0", {"cluster rights", "sensitive"}),
        ("istio-workspace-operator", "0.4.0", "0.5.0", {"disowns", "cluster rights"}),
    ],
)
def test_real_upgrades_give_the_findings_that_are_known_of_them(package, old, new, expected):
    if not (BUNDLES and BUNDLES.is_dir()):
        pytest.skip(f"needs real operators' bundles, in a directory `bundles` beside that of {REAL_RELEASES_VARIABLE}")
    before, after = (load_manifests(BUNDLES / package / f"{version}.yaml") for version in (old, new))
    actual = collect_findings(before, after)
    print(actual)
    assert actual >= expected and (expected or not actual)
    assert compare_manifests(after, after) == []


def build_manifests(*rules, section="clusterPermissions", others=()):
    spec = {"install": {"spec": {section: [{"rules": list(rules)}]}}}
    return Manifests(({"kind": "ClusterServiceVersion", "metadata": {"name": "x"}, "spec": spec}, *others))


def build_rule(groups, resources, verbs, **fields):
    return {"apiGroups": groups.split(","), "resources": resources.split(","), "verbs": verbs.split(","), **fields}


@pytest.mark.parametrize(
    ("gained", "dangers"),
    [
        (build_rule("", "secrets", "get"), ("Secrets",)),
        (build_rule("example.com", "secrets", "get"), ()),
        (build_rule("apps", "*", "get"), ("wildcard",)),
        (build_rule("rbac.authorization.k8s.io", "clusterroles", "bind"), ("bind",)),
        (build_rule("rbac.authorization.k8s.io", "roles", "*"), ("wildcard", "escalate", "bind")),
        (build_rule("", "serviceaccounts", "impersonate"), ("impersonate",)),
    ],
)
def test_dangerous_permissions_are_flagged(gained, dangers):
    (change,) = compare_manifests(build_manifests(), build_manifests(gained))
    assert change.dangers == dangers


def test_permissions_are_compared_by_meaning():
    split = build_manifests(
        build_rule("", "pods", "get"), build_rule("", "pods,services", "list"), build_rule("", "services", "get")
    )
    assert compare_manifests(build_manifests(build_rule("", "services,pods", "list,get")), split) == []
    assert [c.action for c in compare_manifests(build_manifests(build_rule("*", "*", "*")), split)] == ["removed"]
    named = build_manifests(build_rule("", "secrets", "get", resourceNames=["own"]))
    assert [
        (c.action, c.dangers) for c in compare_manifests(named, build_manifests(build_rule("", "secrets", "get")))
    ] == [("added", ("Secrets",))]
    local = build_manifests(build_rule("", "pods", "get"), section="permissions")
    assert len(compare_manifests(local, build_manifests(build_rule("", "pods", "get")))) == 1
    assert compare_manifests(local, build_manifests(build_rule("", "pods", "get")), watches_all_namespaces=True) == []


def test_a_binding_in_the_bundle_counts_like_a_rule_in_the_csv():
    binding = {
        "kind": "ClusterRoleBinding",
        "metadata": {"name": "b"},
        "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
    }
    (change,) = compare_manifests(build_manifests(), build_manifests(others=[binding]))
    assert "cluster-admin" in change.text and change.dangers


def test_the_fast_search_for_added_permissions_matches_brute_force():
    rng = random.Random(7)

    def generate_permission():
        choices = (
            ("cluster", "namespace"),
            ("", "apps", "*"),
            ("pods", "pods/log", "*/log", "*"),
            ("get", "*"),
            ("", "a"),
        )
        return RbacPermission(*map(rng.choice, choices))

    def is_superset(outer, inner):
        return (
            outer.scope in ("cluster", inner.scope)
            and outer.name in ("", inner.name)
            and all(fnmatchcase(getattr(inner, key), getattr(outer, key)) for key in ("group", "resource", "verb"))
        )

    for _ in range(300):
        old, new = ({generate_permission() for _ in range(4)} for _ in range(2))
        assert subtract_permissions(new, old) == {
            permission for permission in new if not any(is_superset(granted, permission) for granted in old)
        }


@pytest.mark.parametrize(
    ("targets", "modes"),
    [([""], "All"), (["team"], "Own"), (["a"], "Single"), (["a", "b"], "Multi"), (["a", "team"], "Multi Own")],
)
def test_an_operator_group_asks_for_the_install_modes_that_olm_does(targets, modes):
    assert {mode.partition("Namespace")[0] for mode in get_required_install_modes("team", targets)} == set(
        modes.split()
    )


def test_a_stored_object_is_validated_as_kubernetes_would_and_its_values_are_never_shown():
    fields = {
        "port": {"x-kubernetes-int-or-string": True, "anyOf": [{"type": "integer"}, {"type": "string"}]},
        "note": {"type": "string", "nullable": True},
        "name": {"type": "string", "pattern": r"^\p{L}[[:alnum:]]*$"},
        "password": {"type": "string", "maxLength": 3},
    }
    schema = {"type": "object", "properties": {"spec": {"type": "object", "properties": fields, "required": ["port"]}}}
    assert list(find_schema_violations({"spec": {"port": "http", "note": None, "name": "é1"}}, schema)) == []
    messages = sorted(find_schema_violations({"spec": {"password": "hunter2"}}, schema))
    assert messages == ["spec.password breaks the rule maxLength: 3", "spec: 'port' is a required property"]
