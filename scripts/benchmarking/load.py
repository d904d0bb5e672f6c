"""Create the benchmark's cluster objects, and measure OLM's downtime."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from olm_upgrade import Connection
from olm_upgrade.core import kinds
from olm_upgrade.core.objects import Obj, get_name, get_nested
from olm_upgrade.core.parallel import parallel_map, spawn
from olm_upgrade.kube.client import Client, Query
from olm_upgrade.kube.session import connect
from olm_upgrade.kube.watch import Watch

COPIED_CSV_COUNT = 10  # Per namespace. Every fourth namespace also has an operator of its own.
_DEFAULT_CATALOG = {"source": "operatorhubio-catalog", "sourceNamespace": "olm"}


def _build_object(kind: kinds.Kind, namespace: str, name: str, metadata: Obj | None = None, **fields: object) -> Obj:
    identity = {"name": name, "namespace": namespace, **(metadata or {})}
    return {"apiVersion": kind.api_version, "kind": kind.name, "metadata": identity, **fields}


def _build_csv(namespace: str, package: str, labels: Obj) -> Obj:
    """Return a CSV of about 20 KB: mostly examples, a description, an icon and rules, like those on OperatorHub."""
    examples = json.dumps([{"kind": f"Thing{n}", "spec": {"size": n, "note": "example " * 20}} for n in range(20)])
    rules = [
        {"apiGroups": [f"g{n}.example.com"], "resources": ["things", "things/status"], "verbs": ["get", "list"]}
        for n in range(40)
    ]
    spec = {"displayName": package, "version": "1.0.0", "description": "What it does. " * 400}
    spec |= {"icon": [{"base64data": "iVBORw0K" * 800, "mediatype": "image/png"}]}
    spec |= {
        "install": {
            "strategy": "deployment",
            "spec": {"deployments": [], "permissions": [{"serviceAccountName": "x", "rules": rules}]},
        }
    }
    return _build_object(
        kinds.CSV,
        namespace,
        f"{package}.v1.0.0",
        {"labels": labels, "annotations": {"alm-examples": examples}},
        spec=spec,
    )


def _add_operator(client: Client, namespace: str, package: str) -> None:
    name = get_name(client.create(_build_csv(namespace, package, {})))
    client.patch(kinds.CSV.to_ref(name, namespace), {"status": {"phase": "Succeeded"}}, "status")
    client.create(_build_object(kinds.OPERATOR_GROUP, namespace, "own", spec={"targetNamespaces": [namespace]}))
    plan = {"approval": "Automatic", "approved": True, "clusterServiceVersionNames": [name]}
    client.create(_build_object(kinds.INSTALL_PLAN, namespace, "install-1", spec=plan))
    client.patch(
        kinds.INSTALL_PLAN.to_ref("install-1", namespace),
        {"status": {"phase": "Complete", "catalogSources": []}},
        "status",
    )
    client.create(_build_object(kinds.SUBSCRIPTION, namespace, package, spec={"name": package, **_DEFAULT_CATALOG}))
    status = {"installedCSV": name, "currentCSV": name, "lastUpdated": "2026-01-01T00:00:00Z"}
    client.patch(kinds.SUBSCRIPTION.to_ref(package, namespace), {"status": status}, "status")


def populate_namespaces(kubeconfig: Path, indexes: range) -> None:
    with connect(Connection(kubeconfig, timeout=7200)) as session:
        client = session.client

        packages = sorted(get_name(package) for package in client.list_objects(Query(kinds.PACKAGE_MANIFEST, "olm")))

        def populate_namespace(index: int) -> None:
            namespace = f"load-{index}"
            client.create(_build_object(kinds.NAMESPACE, "", namespace))
            for copy in range(COPIED_CSV_COUNT):
                client.create(_build_csv(namespace, f"global-{copy}", {kinds.COPIED_FROM: "operators"}))
            if index % 4 == 0:
                _add_operator(client, namespace, packages[index // 4 % len(packages)])

        parallel_map(populate_namespace, indexes)


def create_manual_subscriptions(kubeconfig: Path, namespace: str, starting_csvs: dict[str, str]) -> None:
    with connect(Connection(kubeconfig)) as session:
        session.client.create(_build_object(kinds.NAMESPACE, "", namespace))
        session.client.create(
            _build_object(kinds.OPERATOR_GROUP, namespace, "own", spec={"targetNamespaces": [namespace]})
        )
        for package, csv in starting_csvs.items():
            spec = {"name": package, **_DEFAULT_CATALOG, "installPlanApproval": "Manual", "startingCSV": csv}
            session.client.create(_build_object(kinds.SUBSCRIPTION, namespace, package, spec=spec))


@contextmanager
def measure_downtime(kubeconfig: Path) -> Iterator[list[float]]:
    """Yield a one-item list with the running total of seconds in which olm-operator had no ready pod."""
    total = [0.0]

    def accumulate_downtime(watch: Watch) -> None:
        previous_time, was_down = time.monotonic(), False
        for view in watch.iter_views(lambda: "the benchmark"):
            now = time.monotonic()
            total[0] += (now - previous_time) * was_down
            previous_time, was_down = now, not any(get_nested(obj, "status", "readyReplicas") for obj in view.values())

    with (
        connect(Connection(kubeconfig, timeout=3600)) as session,
        Watch(session.client, [Query(kinds.DEPLOYMENT, "olm", name="olm-operator")]) as watch,
    ):
        spawn(accumulate_downtime, watch)
        yield total
