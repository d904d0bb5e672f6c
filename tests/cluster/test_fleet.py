import itertools
import os
import pty
import signal
from contextlib import ExitStack

from harness import command
from harness.cluster import LOCK, Cluster
from harness.control_plane import ControlPlane, write_kubeconfig
from harness.kubelet import build_crash_status
from harness.releases import MIDDLE, OLD


def test_a_fleet_of_three_runs_the_canary_first_and_stops_at_a_failure(cluster, tmp_path_factory):
    with ExitStack() as stack:
        control_planes = [stack.enter_context(ControlPlane(tmp_path_factory.mktemp("plane"))) for _ in range(2)]
        other_clusters = [
            stack.enter_context(Cluster(control_plane, control_plane.directory)) for control_plane in control_planes
        ]
        fleet = dict(zip(("prod-a", "prod-b", "prod-c"), (cluster, *other_clusters), strict=True))
        contexts = {name: (member.build_cluster_entry(name), {}) for name, member in reversed(fleet.items())}
        cluster.kubeconfig = write_kubeconfig(cluster.directory / "fleet", contexts)
        writers = []
        for member in fleet.values():
            member.proxy.fault = lambda request: writers.append(request.client) if request.is_write else None

        def get_outcomes(*arguments, code):
            return [
                (entry["context"], entry["outcome"], entry["changed"])
                for entry in cluster.run(*arguments, "-o", "json", code=code).json["clusters"]
            ]

        assert "no context matches 'typo'" in cluster.apply(OLD, "--context=prod-a", "--context=typo", code=2).err
        assert get_outcomes("plan", OLD, "--check", "--context=prod-*", code=4) == [
            (name, "changes", False) for name in fleet
        ]

        # The first context runs alone, and the others run in parallel.
        controller, terminal = pty.openpty()
        os.write(controller, b"y\n")
        arguments = ["apply", OLD, "--context=prod-c", "--context=prod-*", "--parallel=2"]
        result = command.wait_for_exit(
            command.start_process(arguments, cluster.build_environment(), stdin=terminal)
        ).expect(0)
        os.close(controller)
        os.close(terminal)
        assert "prod-c goes first, alone, as the canary" in result.err and result.err.count("Install OLM v0.90.0") == 3
        writer_sequence = [name for name, _ in itertools.groupby(writers)]
        assert writer_sequence[0] == "prod-c" and "prod-c" not in writer_sequence[1:] and len(writer_sequence) > 3

        # After a failure, no further cluster is started.
        def crash_after_the_probe(pod, container, age):
            return (
                build_crash_status(age)
                if MIDDLE in container["image"] and pod["spec"]["restartPolicy"] != "Never"
                else None
            )

        fleet["prod-b"].simulation.kubelet.script = crash_after_the_probe
        writers.clear()
        assert get_outcomes("apply", MIDDLE, "--yes", "--context=prod-*", code=1) == [
            ("prod-a", "ok", True),
            ("prod-b", "failed", True),
            ("prod-c", "not started", False),
        ]
        assert [name for name, _ in itertools.groupby(writers)] == ["prod-a", "prod-b"]
        table = cluster.run("status", "--context=prod-*").out.splitlines()
        assert [row.split()[-2:] for row in table[1:]] == [["healthy,", tag] for tag in (MIDDLE, OLD, OLD)]

        # Ctrl-C reaches the cluster that is running, which releases its lock.
        fleet["prod-b"].simulation.kubelet.script = lambda pod, container, age: (
            {"state": {"running": {}}} if MIDDLE in container["image"] else None
        )
        process = cluster.start("apply", MIDDLE, "--yes", "--context=prod-b", "--context=prod-c")
        assert any("short-lived pod" in line for line in process.stderr)
        process.send_signal(signal.SIGINT)
        assert "not started" in command.wait_for_exit(process).expect(1).out
        assert (
            fleet["prod-b"].api.get(*LOCK) is None and fleet["prod-b"].api.list("Pod", "olm", "olm-upgrade/probe") == []
        )
