"""The cluster file wherever `plan` and `apply` run unattended: the Action, the Job and fleets."""

from contextlib import ExitStack

import pytest
import yaml

from harness import command
from harness.api import build_object
from harness.control_plane import ControlPlane, write_kubeconfig
from harness.environments import SimulatedEnvironment
from harness.releases import MIDDLE, ROOT

PACKAGES = {"alpha": ["1.0.0", "1.1.0", "1.2.0"]}


@pytest.fixture
def empty_environment(control_plane, tmp_path):
    with SimulatedEnvironment(control_plane, tmp_path) as environment:
        yield environment


def write_file(environment, version, name="cluster.yaml"):
    file = {
        "olm": {"version": MIDDLE, "defaultCatalog": False},
        "catalogs": [{"name": "corp", "image": environment.publish(PACKAGES)}],
        "operators": [{"package": "alpha", "namespace": "team", "version": version}],
    }
    (environment.directory / name).write_text(yaml.safe_dump(file))
    return environment.directory / name


def list_succeeded_csvs(environment):
    csvs = environment.api.list("ClusterServiceVersion", "team", "!olm-upgrade/pin")
    return [csv["metadata"]["name"] for csv in csvs if csv["status"]["phase"] == "Succeeded"]


def test_the_action_and_the_jobs_account_apply_the_cluster_file(empty_environment):
    environment, overlay = empty_environment, empty_environment.directory / "overlay"
    overlay.mkdir()
    (overlay / "base").symlink_to(ROOT / "manifests")
    kustomization = {
        "resources": ["base/job-from-file"],
        "configMapGenerator": [{"name": "cluster-file", "namespace": "olm-upgrade", "files": ["cluster.yaml"]}],
    }
    (overlay / "kustomization.yaml").write_text(yaml.safe_dump(kustomization))
    write_file(environment, "1.0.0", "overlay/cluster.yaml")
    objects = {obj["kind"]: obj for obj in yaml.safe_load_all(environment.cluster.kubectl("kustomize", overlay))}
    for obj in objects.values():
        environment.api.apply(obj)
    pod = objects["Job"]["spec"]["template"]["spec"]
    assert pod["volumes"][-1]["configMap"]["name"] == objects["ConfigMap"]["metadata"]["name"]
    environment.api.apply(build_object("Pod", "olm-upgrade/as-the-job-makes-it", spec=pod))
    arguments = [argument.replace("/cluster-file", str(overlay)) for argument in pod["containers"][0]["args"]]
    account = environment.write_client_kubeconfig("job", **{"as": "system:serviceaccount:olm-upgrade:olm-upgrade"})
    assert "not checked" not in environment.run(*arguments, KUBECONFIG=account).text
    assert list_succeeded_csvs(environment) == ["alpha.v1.0.0"]

    summary, outputs = environment.directory / "summary", environment.directory / "outputs"
    file = write_file(environment, "1.1.0", "my cluster.yaml")
    variables = environment.build_env_variables(
        FILE=file, GITHUB_STEP_SUMMARY=summary, GITHUB_OUTPUT=outputs, KUBECONFIG=account
    )
    command.wait_for_exit(command.start_process([], variables, [ROOT / "scripts" / "action.sh"]), 200).expect(0)
    assert "alpha" in summary.read_text() and outputs.read_text() == f"version={MIDDLE}\nchanged=true\n"
    assert list_succeeded_csvs(environment) == ["alpha.v1.1.0"]


@pytest.mark.exhaustive
def test_in_a_fleet_a_canary_whose_operator_is_unavailable_stops_the_others(empty_environment, tmp_path_factory):
    with ExitStack() as stack:
        control_plane = stack.enter_context(ControlPlane(tmp_path_factory.mktemp("plane")))
        fleet = {
            "canary": empty_environment,
            "second": stack.enter_context(SimulatedEnvironment(control_plane, control_plane.directory)),
        }
        contexts = {name: (member.cluster.build_cluster_entry(name), {}) for name, member in fleet.items()}
        kubeconfig = write_kubeconfig(empty_environment.directory / "fleet", contexts)
        fleet["second"].publish(PACKAGES)

        def run_fleet(verb, version, flag, code):
            arguments = (verb, "-f", write_file(empty_environment, version), flag, "--context=*", "-o", "json")
            clusters = empty_environment.run(*arguments, code=code, KUBECONFIG=kubeconfig).json["clusters"]
            return [cluster["outcome"] for cluster in clusters]

        assert run_fleet("apply", "9.0.0", "--yes", code=1) == ["failed", "not started"]
        assert fleet["second"].proxy.writes == []
        assert run_fleet("apply", "1.1.0", "--yes", code=0) == ["ok", "ok"]
        assert [list_succeeded_csvs(member) for member in fleet.values()] == [["alpha.v1.1.0"]] * 2
        assert run_fleet("plan", "1.2.0", "--check", code=4) == ["changes", "changes"]
