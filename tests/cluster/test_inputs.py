"""What a fleet's confirmation covers, and what is detected about the platform."""

import os
import pty

import pytest
import yaml

import olm_upgrade
from harness import command
from harness.cluster import OLM_OPERATOR
from harness.control_plane import write_kubeconfig
from harness.releases import MIDDLE, OLD, ROOT, SAMPLES
from olm_upgrade.kube.session import connect
from olm_upgrade.operators.state.readers.catalog_contents import find_global_namespace


def run_interactively(cluster, answer, *arguments):
    """Run `apply` on `cluster` as a fleet of one, and type `answer` at the prompt."""
    cluster.kubeconfig = write_kubeconfig(
        cluster.directory / "fleet", {"prod-a": (cluster.build_cluster_entry("prod-a"), {})}
    )
    controller, terminal = pty.openpty()
    try:
        os.write(controller, f"{answer}\n".encode())
        arguments = ["apply", *arguments, "--context=prod-*"]
        return command.wait_for_exit(command.start_process(arguments, cluster.build_environment(), stdin=terminal))
    finally:
        os.close(controller)
        os.close(terminal)


@pytest.mark.parametrize("uses_file", [False, True])
def test_a_fleet_preview_uses_the_options_of_the_run(cluster, uses_file):
    cluster.install(OLD)
    (cluster.directory / "cluster.yaml").write_text(f"olm: {{version: {MIDDLE}}}")
    target = ["--file", cluster.directory / "cluster.yaml"] if uses_file else [MIDDLE]

    assert MIDDLE not in run_interactively(cluster, "y", *target, "--if-absent").expect(0).text
    assert "--no-rollback" in run_interactively(cluster, "y", *target, "--no-rollback").expect(0).err


def test_plans_with_equal_summaries_and_different_values_differ(cluster):
    cluster.install(OLD)

    def build_plan(mirror):
        target = olm_upgrade.Target(MIDDLE, source=SAMPLES, image_mirrors={"registry.example": mirror})
        return olm_upgrade.plan(target, olm_upgrade.Connection(cluster.kubeconfig))

    confirmed_plan = build_plan("a.example")
    cluster.api.patch(*OLM_OPERATOR, {"metadata": {"annotations": {"olm.unrelated": "written by a controller"}}})

    assert build_plan("a.example").does_the_same_as(confirmed_plan)
    assert not build_plan("b.example").does_the_same_as(confirmed_plan)
    assert [change.describe_effect() for change in build_plan("b.example").writes] != [
        change.describe_effect() for change in confirmed_plan.writes
    ]


def test_a_hosted_openshift_without_catalogs_has_its_global_namespace_detected(cluster):
    with connect(olm_upgrade.Connection(cluster.kubeconfig)) as session:
        assert find_global_namespace(session.client) == "olm"
        cluster.api.add("Namespace", "openshift-operator-lifecycle-manager")
        assert find_global_namespace(session.client) == "openshift-marketplace"


def test_the_job_leaves_its_uid_to_the_platform_or_the_image():
    job_text = (ROOT / "manifests" / "job" / "job.yaml").read_text()
    pod = yaml.safe_load(job_text)["spec"]["template"]["spec"]

    assert pod["securityContext"]["runAsNonRoot"] and "runAsUser" not in str(pod)
    assert "\nUSER 65532:" in (ROOT / "Containerfile").read_text()
