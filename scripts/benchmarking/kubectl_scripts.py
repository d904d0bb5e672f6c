"""Baseline kubectl scripts that an admin would run instead, including the waits that confirm success."""

import json
from pathlib import Path

import yaml

from olm_upgrade.core.objects import Obj

STATUS_SCRIPT = """
    kubectl get -n olm deployments,pods,csv,catalogsources
    kubectl get apiservice v1.packages.operators.coreos.com
    kubectl get --raw /apis/packages.operators.coreos.com/v1
"""
LIST_COMMAND = "kubectl get csv,subscriptions,installplans"


def build_apply_script(release: Path) -> str:
    return f"""
        kubectl apply --server-side --force-conflicts -f {release}/crds.yaml
        kubectl wait --for=condition=Established -f {release}/crds.yaml
        kubectl apply --server-side --force-conflicts -f {release}/olm.yaml
    """


def build_upgrade_script(release: Path) -> str:
    objects = yaml.safe_load_all((release / "olm.yaml").read_text())
    deployment = next(obj for obj in objects if obj and obj["kind"] == "Deployment")
    image = deployment["spec"]["template"]["spec"]["containers"][0]["image"]
    return f"""{build_apply_script(release)}
        kubectl rollout status -n olm deployment/olm-operator
        kubectl rollout status -n olm deployment/catalog-operator
        kubectl wait -n olm deployment/packageserver --timeout=5m \\
            --for='jsonpath={{.spec.template.spec.containers[0].image}}={image}'
        kubectl rollout status -n olm deployment/packageserver
        kubectl wait -n olm csv/packageserver --timeout=5m --for='jsonpath={{.status.phase}}=Succeeded'
        kubectl wait apiservice/v1.packages.operators.coreos.com --timeout=5m --for=condition=Available
    """


def build_diff_script(release: Path) -> str:
    """Return a `kubectl diff` command for `release` that accepts exit code 1, which means differences were found."""
    return f"kubectl diff --server-side --force-conflicts -f {release}/crds.yaml -f {release}/olm.yaml || [ $? = 1 ]"


def build_uninstall_script(release: Path) -> str:
    return f"""
        kubectl delete -n olm csv/packageserver
        kubectl delete --ignore-not-found apiservice/v1.packages.operators.coreos.com
        kubectl delete --ignore-not-found -f {release}/olm.yaml -f {release}/crds.yaml
    """


def _build_approve_pending_script(namespace: str) -> str:
    unapproved = "{.items[?(@.spec.approved==false)].metadata.name}"
    return f"""
        for plan in $(kubectl get -n {namespace} installplans -o 'jsonpath={unapproved}'); do
            phase=$(kubectl get -n {namespace} installplan/$plan -o 'jsonpath={{.status.phase}}')
            [ -z "$phase" ] ||
                kubectl patch -n {namespace} installplan/$plan --type=merge -p '{{"spec": {{"approved": true}}}}'
        done
    """


def build_approve_all_script(namespace: str, csvs: list[str], at_most_once: bool = False) -> str:
    """Return a script that approves all pending InstallPlans once a second until all `csvs` have succeeded."""
    approve_script = _build_approve_pending_script(namespace)
    phases = f"kubectl get -n {namespace} csv {' '.join(csvs)} -o 'jsonpath={{..status.phase}}' 2>/dev/null"
    return f"""{approve_script}
        until [ "$({phases} | grep -o Succeeded | wc -l)" = {len(csvs)} ]; do
            sleep 1
            {"" if at_most_once else approve_script}
        done
    """


def build_quota_blocked_upgrade_script(namespace: str, old_csv: str) -> str:
    """Return a script that starts an upgrade which a pod quota blocks, so that there is something to roll back."""
    return f"""
        kubectl create quota -n {namespace} full --hard=pods=1
        {_build_approve_pending_script(namespace)}
        kubectl wait -n {namespace} csv/{old_csv} --timeout=2m --for='jsonpath={{.status.phase}}=Replacing'
        sleep 3
    """


def build_subscribe_script(package: str) -> str:
    """Return a script that subscribes to `package` in the default catalog and waits until its CSV has succeeded."""
    return _build_create_command(_build_subscription(package, "operators")) + _build_operator_wait_script(
        package, "operators"
    )


def build_subscribe_per_namespace_script(packages: list[str]) -> str:
    """Return a script that installs each of `packages` in its own namespace."""
    objects: list[Obj] = []
    for package in packages:
        name = f"own-{package}"
        group = {"metadata": {"name": "own", "namespace": name}, "spec": {"targetNamespaces": [name]}}
        objects.append({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
        objects.append({"apiVersion": "operators.coreos.com/v1", "kind": "OperatorGroup", **group})
        objects.append(_build_subscription(package, name))
    return _build_create_command(*objects) + "".join(
        _build_operator_wait_script(package, f"own-{package}") for package in packages
    )


def _build_create_command(*objects: Obj) -> str:
    return f"echo '{json.dumps({'apiVersion': 'v1', 'kind': 'List', 'items': objects})}' | kubectl create -f -\n"


def _build_subscription(package: str, namespace: str) -> Obj:
    return {
        "apiVersion": "operators.coreos.com/v1alpha1",
        "kind": "Subscription",
        "metadata": {"name": package, "namespace": namespace},
        "spec": {"name": package, "source": "operatorhubio-catalog", "sourceNamespace": "olm"},
    }


def _build_operator_wait_script(package: str, namespace: str) -> str:
    return f"""
        kubectl wait -n {namespace} subscription/{package} --timeout=5m --for='jsonpath={{.status.currentCSV}}'
        csv=$(kubectl get -n {namespace} subscription/{package} -o 'jsonpath={{.status.currentCSV}}')
        kubectl wait -n {namespace} csv/$csv --timeout=5m --for=create
        kubectl wait -n {namespace} csv/$csv --timeout=5m --for='jsonpath={{.status.phase}}=Succeeded'
    """
