import base64
import json
import os
import select
import signal
import socket
import sys

import pytest

import olm_upgrade
from harness import command
from harness.control_plane import find_free_port, write_kubeconfig
from harness.pki import CertificateAuthority
from harness.servers import Server
from olm_upgrade.kube import kubeconfig as kubeconfig_module


@pytest.fixture
def run_status(cluster):
    """Return a function that runs `status` as `user` directly against the API server, and returns its output."""

    def run_as_user(user, code=1, variables=None, **cluster_settings):
        entry = {key: value for key, value in (cluster.control_plane.cluster_entry | cluster_settings).items() if value}
        config = write_kubeconfig(cluster.directory / "direct", {"direct": (entry, user)})
        result = cluster.run("status", "-v", code=code, KUBECONFIG=config, **(variables or {}))
        assert cluster.control_plane.token not in result.text
        return result.text

    return run_as_user


def write_exec_plugin(directory, body, **settings):
    script = directory / "bin" / "login"
    script.parent.mkdir(exist_ok=True)
    script.write_text(f"#!{sys.executable}\nimport json, os, sys\n{body}\n")
    script.chmod(0o755)
    return {"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "bin/login", **settings}}


def build_print_statement(**status):
    return f"print(json.dumps({{'kind': 'ExecCredential', 'status': {status!r}}}))"


def test_the_first_kubeconfig_in_the_list_takes_precedence_as_with_kubectl(cluster):
    unreachable = {"server": f"http://127.0.0.1:{find_free_port()}"}
    second = write_kubeconfig(cluster.directory / "second", {"other": (unreachable, {}), "test": (unreachable, {})})
    (cluster.directory / "empty").touch()
    path_list = os.pathsep.join(
        map(str, [cluster.directory / "missing", cluster.directory / "empty", cluster.kubeconfig, second])
    )
    assert cluster.run("status", "-o", "json", code=1, KUBECONFIG=path_list).json["cluster"]["context"] == "test"
    assert "cannot reach" in cluster.run("status", "--context", "other", code=1, KUBECONFIG=path_list).err
    assert "cannot reach" in cluster.run("status", "--kubeconfig", second, code=1, KUBECONFIG=path_list).err
    assert "Choose from: other, test." in cluster.run("status", "--context", "typo", code=1, KUBECONFIG=path_list).err


def test_a_kubeconfig_saved_by_powershell_works_and_is_not_rewritten(cluster):
    saved = cluster.kubeconfig.read_text().replace("\n", "\r\n").encode("utf-16")
    cluster.kubeconfig.write_bytes(saved)
    assert "absent" in cluster.run("status", code=1).out
    assert cluster.kubeconfig.read_bytes() == saved


def test_a_broken_kubeconfig_is_reported_without_its_content(cluster):
    cluster.kubeconfig.write_text("users:\n- name: me\n  user: {token: hunter2secret: [}\n")
    output = cluster.run("status", code=3).err
    assert f"{cluster.kubeconfig}, line 3" in output and "hunter2" not in output


def test_a_token_file_may_be_relative_and_end_in_a_newline(cluster, run_status):
    (cluster.directory / "token").write_text(cluster.control_plane.token + "\n")
    assert "absent" in run_status({"tokenFile": "token"})


def test_a_missing_token_file_is_an_error_unless_there_is_a_token_too(cluster, run_status):
    assert "cannot read the kubeconfig's tokenFile" in run_status({"tokenFile": "gone"})
    assert "absent" in run_status({"tokenFile": "gone", "token": cluster.control_plane.token})


def test_a_plugins_prompt_is_printed_and_a_child_that_keeps_its_stderr_is_not_waited_for(cluster):
    body = "import subprocess\nprint('enter code ABCD', file=sys.stderr)\n"
    body += "child = subprocess.Popen(['sleep', '600'], stdout=subprocess.DEVNULL)\n"
    body += "open('child', 'w').write(str(child.pid))\n" + build_print_statement(token=cluster.control_plane.token)
    contexts = {"direct": (cluster.control_plane.cluster_entry, write_exec_plugin(cluster.directory, body))}
    variables = cluster.build_environment(KUBECONFIG=write_kubeconfig(cluster.directory / "direct", contexts))
    with (cluster.directory / "stderr").open("w") as stderr:
        try:
            result = command.wait_for_exit(
                command.start_process(["status"], variables, stderr=stderr, cwd=cluster.directory)
            )
        finally:
            os.kill(int((cluster.directory / "child").read_text()), signal.SIGKILL)
    assert "absent" in result.out and "enter code ABCD" in (cluster.directory / "stderr").read_text()


def test_an_invalid_token_is_not_printed(cluster, run_status):
    assert "holds spaces" in run_status({"token": f"{cluster.control_plane.token}\nmore"})


def test_a_wrong_token_is_reported_as_rejected_credentials(run_status):
    assert "rejected your credentials" in run_status({"token": "wrong"})


def test_a_client_certificate_works_embedded_and_leaves_no_key_on_disk(cluster, run_status):
    pair = cluster.control_plane.authority.issue("someone", "system:masters")
    certificate, key = (base64.b64encode(path.read_bytes()).decode() for path in pair)
    (temporary_directory := cluster.directory / "scratch").mkdir()
    assert "absent" in run_status(
        {"client-certificate-data": certificate, "client-key-data": key}, variables={"TMPDIR": temporary_directory}
    )
    assert list(temporary_directory.iterdir()) == []


def test_impersonation_reaches_the_server(cluster, run_status):
    user = {"token": cluster.control_plane.token, "as": "intern"}
    assert 'User "intern" cannot' in run_status(user)
    assert "absent" in run_status(user | {"as-groups": ["others", "system:masters"], "as-user-extra": {"a/b": ["c"]}})


def test_an_exec_plugin_is_run_once_with_its_arguments_variables_and_cluster(cluster, run_status):
    body = "info = json.loads(os.environ['KUBERNETES_EXEC_INFO'])\n"
    body += "open('calls', 'a').write(json.dumps([sys.argv[1], os.environ['A'], info]))\n"
    settings = {"args": ["get"], "env": [{"name": "A", "value": "b"}], "provideClusterInfo": True}
    assert "absent" in run_status(
        write_exec_plugin(
            cluster.directory, body + build_print_statement(token=cluster.control_plane.token), **settings
        )
    )
    argument, variable, info = json.loads((cluster.directory / "calls").read_text())
    assert (argument, variable, info["spec"]["cluster"]["server"]) == ("get", "b", cluster.control_plane.server)


def test_an_exec_plugin_may_return_a_certificate(cluster, run_status):
    certificate, key = (path.read_text() for path in cluster.control_plane.authority.issue("someone", "system:masters"))
    assert "absent" in run_status(
        write_exec_plugin(
            cluster.directory, build_print_statement(clientCertificateData=certificate, clientKeyData=key)
        )
    )


def test_an_exec_plugin_is_run_again_when_its_token_is_rejected(cluster, run_status):
    body = f"if os.path.exists('seen'): {build_print_statement(token=cluster.control_plane.token)}\n"
    body += f"else: open('seen', 'w'); {build_print_statement(token='stale')}"
    assert "absent" in run_status(write_exec_plugin(cluster.directory, body))


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("sys.exit('session expired')", "session expired\nError: the kubeconfig's credential plugin"),
        ("print('hunter2')", "did not print an ExecCredential"),
    ],
)
def test_a_failed_exec_plugin_is_an_error_and_no_anonymous_request_is_sent(cluster, run_status, body, cause):
    output = run_status(write_exec_plugin(cluster.directory, body))
    assert cause in output and "GET /" not in output and "hunter2" not in output


def test_the_servers_certificate_is_verified_unless_the_kubeconfig_disables_verification(cluster, run_status):
    user, untrusted_ca = (
        {"token": cluster.control_plane.token},
        {"certificate-authority": str(CertificateAuthority(cluster.directory).certificate)},
    )
    assert "certificate verify failed" in run_status(user, **untrusted_ca)
    assert "TLS with" in run_status(user, **{"tls-server-name": "wrong.test"})
    assert "absent" in run_status(user, **{"tls-server-name": "api.test"})
    assert "absent" in run_status(user, **{"certificate-authority": None, "insecure-skip-tls-verify": True})


@pytest.fixture
def tunnel(cluster):
    """Yield a CONNECT proxy that routes every host name to the test's API server."""

    def relay(handler):
        server.logins.append(handler.headers.get("Proxy-Authorization"))
        with socket.create_connection(("127.0.0.1", cluster.control_plane.port)) as upstream:
            handler.send_response(200)
            handler.end_headers()
            peers = {handler.connection: upstream, upstream: handler.connection}
            while data := (source := select.select(list(peers), [], [])[0][0]).recv(65536):
                peers[source].sendall(data)
        handler.close_connection = True

    with Server(relay) as server:
        server.logins = []
        yield server


def test_proxy_url_is_used_with_its_credentials_regardless_of_no_proxy(cluster, run_status, tunnel):
    output = run_status(
        {"token": cluster.control_plane.token},
        variables={"NO_PROXY": "*"},
        **{"proxy-url": tunnel.url.replace("//", "//me:p%40ss@")},
    )
    assert "absent" in output and set(tunnel.logins) == {"Basic " + base64.b64encode(b"me:p@ss").decode()}


def test_the_proxy_variable_is_used_except_for_loopback(cluster, run_status, tunnel):
    user, variables = {"token": cluster.control_plane.token}, {"HTTPS_PROXY": tunnel.url}
    assert "absent" in run_status(user, variables=variables) and tunnel.logins == []
    assert (
        "absent" in run_status(user, variables=variables, server=f"https://api.test:{cluster.control_plane.port}")
        and tunnel.logins
    )


def test_in_a_pod_the_service_account_is_used(cluster, monkeypatch):
    for name, text in {
        "token": cluster.control_plane.token,
        "namespace": "ci",
        "ca.crt": cluster.control_plane.authority.certificate.read_text(),
    }.items():
        (cluster.directory / name).write_text(text)
    monkeypatch.setattr(kubeconfig_module, "SERVICE_ACCOUNT_DIR", cluster.directory)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(cluster.control_plane.port))
    status = olm_upgrade.status()
    assert (status.cluster.context, status.state) == ("in-cluster", "absent")


def test_a_suggested_command_includes_the_flags_that_selected_the_cluster(cluster):
    assert cluster.run("status", code=1).err == ""
    output = cluster.run("status", "--context=test", "--kubeconfig", cluster.kubeconfig, code=1)
    assert "olm-upgrade apply" in output.out and f"Add `--kubeconfig {cluster.kubeconfig} --context test`" in output.err
