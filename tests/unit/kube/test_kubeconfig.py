import json

import pytest

from harness.fuzzer import generate_mutations
from olm_upgrade.core.deadline import Deadline
from olm_upgrade.core.errors import OlmUpgradeError, Refused
from olm_upgrade.kube.connection import open_pool
from olm_upgrade.kube.credentials import CredentialProvider, build_impersonation_headers
from olm_upgrade.kube.kubeconfig import Kubeconfig
from olm_upgrade.kube.proxies import select_proxy

CLUSTER = {
    "server": "https://127.0.0.1:1",
    "insecure-skip-tls-verify": True,
    "tls-server-name": "api.test",
    "proxy-url": "http://127.0.0.1:2",
    "extensions": [{"name": "client.authentication.k8s.io/exec", "extension": {"a": "b"}}],
}
PLUGIN = {"command": "bin/gone", "args": ["a"], "env": [{"name": "A", "value": "b"}], "provideClusterInfo": True}
USERS = [
    {"exec": PLUGIN, "as": "me", "as-groups": ["g"], "as-user-extra": {"k": ["v"]}},
    {"token": "hunter2", "tokenFile": "gone", "client-key-data": "", "auth-provider": {"name": "n", "config": {}}},
    {"username": "me", "password": "hunter2"},
]


def build_kubeconfig(cluster, user):
    return {
        "current-context": "c",
        "clusters": [{"name": "c", "cluster": cluster}],
        "users": [{"name": "u", "user": user}],
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u", "namespace": "n"}}],
    }


def load_context(directory, content):
    """Load `content` as a kubeconfig, build its pool and credentials without a request, and return its context."""
    (directory / "config").write_text(json.dumps(content))
    context = Kubeconfig(directory / "config").get_context()
    build_impersonation_headers(context.user)
    open_pool(context.cluster, b"").close()
    CredentialProvider(context).get_credential(Deadline(30))
    return context


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (build_kubeconfig({"server": 6443}, {}), "clusters[0].cluster.server must be text, not a whole number"),
        (
            build_kubeconfig(CLUSTER, {"exec": PLUGIN | {"env": {"A": "b"}}}),
            "users[0].user.exec.env must be a list, not a map",
        ),
        (build_kubeconfig(CLUSTER, {"as-user-extra": {"a": [], "b": "c"}}), "as-user-extra.b must be a list, not text"),
        (build_kubeconfig(CLUSTER | {"insecure-skip-tls-verify": "false"}, {}), "must be true or false, not text"),
        ({"clusters": [{"cluster": CLUSTER}]}, "clusters[0] needs `name`"),
        (["a"], "it must be a map, not a list"),
    ],
)
def test_a_schema_violation_is_refused_with_file_field_path_and_cause(tmp_path, content, cause):
    with pytest.raises(Refused) as raised:
        load_context(tmp_path, content)
    assert cause in raised.value.message and str(tmp_path / "config") in raised.value.message


def test_a_server_with_no_scheme_gets_https_where_there_is_a_credential(tmp_path):
    assert (
        load_context(tmp_path, build_kubeconfig({"server": "127.0.0.1:1"}, USERS[2])).cluster["server"]
        == "https://127.0.0.1:1"
    )
    assert (
        load_context(tmp_path, build_kubeconfig({"server": "127.0.0.1:1"}, {})).cluster["server"]
        == "http://127.0.0.1:1"
    )


@pytest.mark.parametrize("user", USERS)
def test_no_mutation_of_a_kubeconfig_crashes_or_leaks(tmp_path, user):
    errors = []
    for content in generate_mutations(build_kubeconfig(CLUSTER, user), 400):
        try:
            load_context(tmp_path, content)
        except OlmUpgradeError as error:
            errors.append(error.message + error.hint)
    assert len(errors) > 100 and "hunter2" not in str(errors)


@pytest.mark.parametrize(
    ("no_proxy", "direct", "proxied"),
    [
        ("*.corp.test", "api.corp.test", "corp.test"),
        (".corp.test", "a.b.corp.test:6443", "notcorp.test"),
        ("other, CORP.test", "corp.test", "corp.test.evil"),
        ("corp.test:443", "api.corp.test", "api.corp.test:6443"),
        ("10.0.0.0/8", "10.1.2.3:6443", "11.1.2.3"),
        ("fd00::1", "[fd00::1]:6443", "[fd00::2]"),
        ("[fd00::1]:6443", "[fd00::1]:6443", "[fd00::1]"),
        ("", "localhost:6443", "api.test"),
        ("", "127.0.0.1", "api.test."),
        ("corp.test., ,:443", "api.corp.test.", "api.test."),
    ],
)
def test_no_proxy_is_read_as_go_reads_it(monkeypatch, no_proxy, direct, proxied):
    for name, value in {"HTTPS_PROXY": "upper", "https_proxy": "lower", "NO_PROXY": no_proxy, "no_proxy": ""}.items():
        monkeypatch.setenv(name, value)
    assert (select_proxy(f"https://{direct}"), select_proxy(f"https://{proxied}")) == ("", "upper")


def test_all_proxy_is_ignored(monkeypatch):
    for name in ("HTTPS_PROXY", "https_proxy", "NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("ALL_PROXY", "socks5://127.0.0.1:2")
    pool = open_pool({"server": "https://api.test", "insecure-skip-tls-verify": True}, b"")
    assert type(pool.pool_manager).__name__ == "PoolManager"
