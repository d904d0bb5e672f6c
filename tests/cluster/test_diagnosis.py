from harness import command
from harness.api import wait_until
from harness.cluster import CATALOG_OPERATOR, CSV, OLM_OPERATOR
from harness.control_plane import find_free_port
from harness.kubelet import build_crash_status
from harness.packages_api import PackagesApi
from harness.releases import MIDDLE, OLD, get_main_container, get_pod_spec, load_sample
from harness.simulation import SERVICE_HOSTS


def assert_reported_while_waiting(cluster, cause, remediate):
    """Assert that `apply` and `status` report `cause`, and that `apply` succeeds after `remediate` is called."""
    process = cluster.start("apply", OLD, "--yes", "--timeout=60s")
    assert any(cause in line for line in process.stderr)
    assert cause in cluster.run("status", code=1).out
    remediate()
    command.wait_for_exit(process).expect(0)


def test_a_failed_pull_fails_a_first_install_immediately_and_it_can_be_resumed(cluster):
    cluster.publish(OLD, load_sample(OLD).replace_text(f"olm:{OLD}", "olm:missing"))
    failed = cluster.apply(OLD, "-o", "json", code=1).json
    assert "cannot pull registry.example/sample/olm:missing" in failed["error"]["message"] and not failed["rolledBack"]
    assert "timed out" not in failed["error"]["message"] and len(failed["written"]) == 20
    status = cluster.run("status", "-o", "json", code=1).json
    assert status["state"] == "half upgraded" and "cannot pull" in status["diagnoses"][0]["cause"]
    headline, cause, *rest = cluster.run("status", code=1).out.splitlines()
    assert "is partly installed" in headline and "cannot pull" in cause and "Next step: " in rest[0]
    assert any(line.startswith(f"! the install of {OLD}") for line in rest)
    cluster.publish(OLD, load_sample(OLD))
    cluster.apply(OLD)
    assert cluster.is_healthy()


def test_a_crash_loop_is_reported_with_its_last_log_lines_and_without_its_secrets(cluster):
    old = load_sample(OLD)
    get_main_container(old[OLM_OPERATOR])["env"].append({"name": "UPSTREAM", "value": "hunter2pass"})
    cluster.publish(OLD, old)
    log = "starting\nlogin with hunter2pass failed\npanic: no upstream"
    cluster.simulation.kubelet.script = lambda pod, container, age: (
        build_crash_status(age, log) if container["name"] == "olm-operator" else None
    )
    output = (
        cluster.apply(OLD, code=1).text + cluster.run("status", code=1).text + cluster.run("history", "-o", "json").text
    )
    assert "container olm-operator crashed with exit code 1" in output and "login with *** failed" in output
    assert "hunter2" not in output and "timed out" not in output


def test_deliberate_restarts_and_a_single_crash_do_not_fail_the_run(cluster):
    def build_container_status(pod, container, age):
        if container["name"] == "olm-operator" and age < 2:
            return build_crash_status(age, exit_code=0)
        return build_crash_status(0) if container["name"] == "catalog-operator" and age < 1 else None

    cluster.simulation.kubelet.script = build_container_status
    assert "olm-operator crashed" not in cluster.apply(OLD).err


def test_a_missing_secret_is_reported(cluster):
    old = load_sample(OLD)
    get_main_container(old[CATALOG_OPERATOR])["envFrom"] = [{"secretRef": {"name": "proxy"}}]
    cluster.publish(OLD, old)
    assert_reported_while_waiting(
        cluster, 'CreateContainerConfigError: secret "proxy" not found', lambda: cluster.api.add("Secret", "olm/proxy")
    )


def test_an_unschedulable_pod_is_reported_and_the_run_waits_for_a_matching_node(cluster):
    old = load_sample(OLD)
    get_pod_spec(old[OLM_OPERATOR])["nodeSelector"]["pool"] = "gpu"
    cluster.publish(OLD, old)
    assert_reported_while_waiting(
        cluster, "cannot be scheduled", lambda: cluster.simulation.kubelet.node_labels.update(pool="gpu")
    )


def test_pods_refused_by_a_quota_are_reported(cluster):
    cluster.api.add("Namespace", "olm")
    cluster.api.add("ResourceQuota", "olm/tight", spec={"hard": {"pods": "1"}})
    wait_until(lambda: cluster.api.get("ResourceQuota", "olm/tight")["status"].get("used"))
    assert_reported_while_waiting(
        cluster, "exceeded quota: tight", lambda: cluster.api.delete("ResourceQuota", "olm/tight")
    )


def test_pods_refused_by_admission_end_the_run_early(cluster):
    cluster.api.add("Namespace", "olm", labels={"pod-security.kubernetes.io/enforce": "restricted"})
    output = cluster.apply(OLD, "--skip-check", "pod-security", code=1).err.split("Error:")[1]
    assert "its pods are refused" in output and "violates PodSecurity" in output and "timed out" not in output


def test_a_csvs_unmet_requirements_are_reported(cluster):
    unmet = [
        {
            "kind": "ServiceAccount",
            "name": "olm",
            "status": "PresentNotSatisfied",
            "message": "Policy rule not satisfied",
        }
    ]
    cluster.simulation.olm.forced_status = {
        "phase": "Pending",
        "reason": "RequirementsNotMet",
        "requirementStatus": unmet,
    }
    assert_reported_while_waiting(
        cluster,
        "ServiceAccount olm: Policy rule not satisfied",
        lambda: setattr(cluster.simulation.olm, "forced_status", None),
    )


def test_an_api_service_that_the_control_plane_cannot_reach_is_reported(cluster):
    cluster.simulation.olm.packages_port = find_free_port()
    output = cluster.force_timeout_at("cannot reach packageserver", OLD)
    assert "the control plane cannot reach packageserver" in output and "5443" in output
    assert "5443" in cluster.run("status", code=1).out


def test_status_reports_an_expired_certificate(cluster):
    cluster.install(MIDDLE)
    with PackagesApi(cluster.control_plane.authority.issue("expired", hosts=SERVICE_HOSTS, expired=True)) as expired:
        cluster.simulation.olm.packages_port = expired.port
        cluster.simulation.olm.publish(cluster.api.get(*CSV))
        output = wait_until(lambda: (out := cluster.finish("status").out) and "expired" in out and out)
    assert "is unhealthy" in output and "certificate has expired" in output and "packageserver-service-cert" in output
