"""One namespace of a scenario: set it up as an admin, run olm-upgrade on it, and inspect the result."""

import secrets
import time
from contextlib import suppress

import yaml

from harness import command
from harness.api import ApiStatusError, build_api_path, build_object, get_object_key, wait_until
from harness.bundles import format_csv_name
from harness.proxy import match_nth_write
from harness.releases import ROOT

CATALOG = "olm/test"
NON_COPIED_SELECTOR = "!olm.copiedFrom"


class Tenant:
    def __init__(self, environment):
        self.environment, self.api, self.namespace = environment, environment.api, f"team-{secrets.token_hex(3)}"

    def create(self, watches_all=False, **labels):
        self.api.add("Namespace", self.namespace, labels=labels)
        spec = {} if watches_all else {"targetNamespaces": [self.namespace]}
        self.api.add("OperatorGroup", f"{self.namespace}/own", spec=spec)
        return self

    def remove(self):
        for kind in (
            "Subscription",
            "InstallPlan",
            "ClusterServiceVersion",
            "Deployment",
            "OperatorGroup",
            "CatalogSource",
        ):
            for obj in self.list(kind):
                with suppress(ApiStatusError):
                    self.api.delete(*get_object_key(obj))
        if self.environment.is_real:
            self.api.delete("Namespace", self.namespace)

    def list(self, kind, labels=NON_COPIED_SELECTOR):
        return self.api.list(kind, self.namespace, labels)

    def build_arguments(self, *arguments):
        return "operators", *arguments, "-n", self.namespace, f"--timeout={self.environment.timeout * 2}s"

    def run(self, *arguments, code=0, **variables):
        return self.environment.run(*self.build_arguments(*arguments), code=code, **variables)

    def kill_at_write(self, write_index, after, *arguments):
        """Kill a run before or `after` its write number `write_index`. Return True if it reached that write."""
        was_killed = self.environment.proxy.kill_at_write(
            match_nth_write(write_index), after, lambda: self.environment.start(*self.build_arguments(*arguments))
        )
        self.delete_lease()
        return was_killed

    def kill_after_every_write(self, *arguments):
        """Kill successive runs, each one write later, until one completes. Return the writes that caused a kill."""
        return self.environment.proxy.kill_after_every_write(
            lambda: self.environment.start(*self.build_arguments(*arguments)), self.expire_lease
        )

    def delete_lease(self):
        """Delete the namespace's Lease, so that the next run does not wait for it to expire."""
        self.api.delete("Lease", f"{self.namespace}/olm-upgrade-operators")

    def impersonate_role_user(self, in_catalog_namespace=False):
        """Bind manifests/operators-role.yaml to a user, and return the environment variables that impersonate it."""
        roles = yaml.safe_load_all((ROOT / "manifests" / "operators-role.yaml").read_text())
        for role, namespace in zip(roles, [self.namespace, *(["olm"] if in_catalog_namespace else [])], strict=False):
            role["metadata"]["namespace"] = namespace
            self.api.apply(role)
            reference = {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": role["metadata"]["name"]}
            user = {"kind": "User", "name": self.namespace}
            self.api.add("RoleBinding", f"{namespace}/{self.namespace}", roleRef=reference, subjects=[user])
        return {"KUBECONFIG": self.environment.write_client_kubeconfig(self.namespace, **{"as": self.namespace})}

    def wait_until(self, condition, description):
        return wait_until(
            lambda: condition() or time.sleep(self.environment.poll_interval), self.environment.timeout, description
        )

    def subscribe(self, package, start=None, approval="Manual", catalog=CATALOG, **spec):
        namespace, name = catalog.split("/")
        spec = {"name": package, "channel": "stable", "source": name, "sourceNamespace": namespace, **spec}
        spec |= {"installPlanApproval": approval, "startingCSV": start and format_csv_name(package, start)}
        self.api.add("Subscription", f"{self.namespace}/{package}", spec={k: v for k, v in spec.items() if v})

    def edit_subscription(self, package, **spec):
        self.api.patch("Subscription", f"{self.namespace}/{package}", {"spec": spec})

    def install(self, package, version, **spec):
        """Install `package` without olm-upgrade. The namespace's other operators must have no pending upgrade."""
        self.subscribe(package, version, **spec)
        self.approve_manually(package, version)
        self.wait_until(
            lambda: self.get_csv_phases().get(format_csv_name(package, version)) == "Succeeded", f"{package} to run"
        )
        # The CSV can succeed before its plan is Complete. Until then, `approve` treats that plan as a step to resume.
        self.wait_until(lambda: not self.list_installing_plans(), "its plan to complete")
        self._repair_status(package, format_csv_name(package, version))

    def _repair_status(self, package, csv):
        """Restore `currentCSV`: after a fast approval, real OLM may write a stale status and then offer no upgrade."""
        subscription = self.get_subscription(package)
        if not subscription.get("status", {}).get("currentCSV"):
            self.api.patch(
                *get_object_key(subscription), {"status": {"currentCSV": csv, "installedCSV": csv}}, "/status"
            )

    def install_together(self, **versions):
        for package, version in versions.items():
            self.subscribe(package, version)
        self._approve_plan(self.wait_for_plan(**versions))
        self.wait_for_csvs(**versions)

    def approve_manually(self, package, version):
        self._approve_plan(self.wait_for_plan(**{package: version}))

    def _approve_plan(self, plan):
        self.api.patch(*get_object_key(plan), {"spec": {"approved": True}})

    def list_installing_plans(self):
        return [plan for plan in self.list("InstallPlan") if plan.get("status", {}).get("phase") == "Installing"]

    def list_pending_plans(self):
        plans = (plan for plan in self.list("InstallPlan") if plan.get("status", {}).get("phase") == "RequiresApproval")
        return [plan for plan in plans if not plan["spec"]["approved"]]

    def wait_for_plan(self, **versions):
        """Return the pending plan for exactly `versions`, once one of their Subscriptions has InstallPlanPending."""
        names = sorted(format_csv_name(*pair) for pair in versions.items())

        def find_plan():
            pending_csvs = {
                s["status"].get("currentCSV")
                for s in self.list("Subscription")
                if "InstallPlanPending" in str(s.get("status"))
            }
            matching = (
                plan
                for plan in self.list_pending_plans()
                if sorted(plan["spec"]["clusterServiceVersionNames"]) == names
            )
            return pending_csvs & set(names) and next(matching, None)

        return self.wait_until(find_plan, f"a plan for {names}")

    def get_csv_phases(self):
        csvs = self.list("ClusterServiceVersion", f"{NON_COPIED_SELECTOR},!olm-upgrade/pin")
        return {csv["metadata"]["name"]: csv.get("status", {}).get("phase") for csv in csvs}

    def wait_for_csvs(self, **versions):
        expected = {format_csv_name(*pair): "Succeeded" for pair in versions.items()}
        try:
            self.wait_until(lambda: self.get_csv_phases() == expected, "")
        except AssertionError:
            assert self.get_csv_phases() == expected

    def list_pins(self):
        return sorted(
            pin["spec"]["displayName"]
            for pin in self.list("ClusterServiceVersion", f"{NON_COPIED_SELECTOR},olm-upgrade/pin")
        )

    def get_subscription(self, package):
        return next(
            subscription for subscription in self.list("Subscription") if subscription["spec"]["name"] == package
        )

    def get_annotation_keys(self, package):
        return {
            key
            for key in self.get_subscription(package)["metadata"].get("annotations", {})
            if key.startswith("olm-upgrade/")
        }

    def list_leftovers(self):
        """Return the temporary annotations and objects that must not remain after a run."""
        kinds = ("Subscription", "OperatorGroup", "CatalogSource")
        objects = [self.api.get("Namespace", self.namespace), *(obj for kind in kinds for obj in self.list(kind))]
        annotations = [
            f"{obj['kind']} {key}"
            for obj in objects
            for key in obj["metadata"].get("annotations", {})
            if key.startswith("olm-upgrade/") and key != "olm-upgrade/failed"
        ]
        selectors = {"Lease": "", "Pod": "olm-upgrade/probe", "ClusterServiceVersion": "olm-upgrade/pin=temporary"}
        return annotations + [
            get_object_key(obj) for kind, labels in selectors.items() for obj in self.list(kind, labels)
        ]

    def expire_lease(self):
        """Backdate the Lease that a killed run left, so that the next run does not wait for it to expire."""
        with suppress(ApiStatusError):
            expired = {"spec": {"renewTime": "2020-01-01T00:00:00.000000Z"}}
            self.api.patch("Lease", f"{self.namespace}/olm-upgrade-operators", expired)

    def get_pod_versions(self, package):
        """Return the version of each pod by (UID, restart count), so that a restart or replacement changes it."""
        return {
            (
                pod["metadata"]["uid"],
                sum(status["restartCount"] for status in pod["status"].get("containerStatuses", [])),
            ): (pod["spec"]["containers"][0]["env"][0]["value"])
            for pod in self.list("Pod", f"app={package}")
            if "deletionTimestamp" not in pod["metadata"]
        }

    def get_cluster_object_owners(self):
        """Return (kind, owner CSV name) for the cluster-scoped objects that OLM created for this namespace."""
        kinds = ("ClusterRole", "ClusterRoleBinding", "ValidatingWebhookConfiguration")
        selector = f"olm.owner.kind=ClusterServiceVersion,olm.owner.namespace={self.namespace}"
        return {
            (kind, obj["metadata"]["labels"]["olm.owner"])
            for kind in kinds
            for obj in self.api.list(kind, labels=selector)
        }

    def add_object(self, package, kind, name, version="v1", **fields):
        obj = build_object(kind, f"{self.namespace}/{name}", **fields) | {
            "apiVersion": f"{package}.example.com/{version}"
        }
        self.api.apply(obj)
        return build_api_path(*get_object_key(obj), obj["apiVersion"])

    def get_explanation(self, *arguments):
        """Return the JSON output of `explain`, and assert that the exit code matches it."""
        result = command.wait_for_exit(
            self.environment.start(*self.build_arguments("explain", "-o", "json", *arguments))
        )
        return result.expect(3 if result.json["notUpgradeable"] else int(result.json["broken"])).json

    def wait_for_cause(self, code, package=None):
        """Wait until `explain` reports a cause with `code`, and return that cause."""

        def find_cause():
            explanation = self.get_explanation()
            causes = next(
                (operator["causes"] for operator in explanation["operators"] if operator["package"] == package),
                explanation["causes"],
            )
            return next((cause for cause in causes if cause["code"] == code), None)

        return self.wait_until(find_cause, f"explain to find {code}")

    def get_row(self, package):
        return next(row for row in self.run("list", "-o", "json").json["operators"] if row["package"] == package)
