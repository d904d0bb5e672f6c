"""Run the fake controllers against a control plane.

As with real OLM, a controller's pod can be Ready and do nothing: when its ServiceAccount was deleted after it started,
or when a test's `is_idle` returns True for it. A Terminating pod reconciles until its containers have stopped.
"""

import threading
from contextlib import suppress

import urllib3

from harness.api import ApiStatusError, get_object_key
from harness.kubelet import Kubelet
from harness.list_cache import ListCache
from harness.olm_operator import OlmOperator
from harness.packages_api import PackagesApi

_NAMESPACES = ("olm", "operator-lifecycle-manager", "platform", "everest-olm")
SERVICE_HOSTS = [f"packageserver-service.{namespace}.svc" for namespace in _NAMESPACES]
_WATCHED_SELECTORS = {
    "Pod": "",
    "Deployment": "",
    "ClusterServiceVersion": "!olm.copiedFrom",
    "ServiceAccount": "",
    "CatalogSource": "olm-upgrade/probe",
}


class Simulation:
    def __init__(self, control_plane):
        self._api = control_plane.api
        self.packages = PackagesApi(control_plane.authority.issue("packageserver", hosts=SERVICE_HOSTS))
        self.kubelet = Kubelet(control_plane.api)
        self.olm = OlmOperator(control_plane.api, control_plane.authority, self.packages.port)
        self.is_idle = lambda pod: False
        self._account_uid_by_pod, self._pods_with_invalid_token = {}, set()
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self):
        self.kubelet.register()
        self._list_caches = [ListCache(self._api, kind, labels) for kind, labels in _WATCHED_SELECTORS.items()]
        self._thread.start()
        return self

    def __exit__(self, *_):
        self.stop()
        self.packages.__exit__()

    def stop(self):
        self._stopped.set()
        self._thread.join()
        for list_cache in self._list_caches:
            list_cache.stop()

    def _run(self):
        while not self._stopped.wait(0.04):
            # As with a real controller, a failed write is retried in the next iteration.
            with suppress(ApiStatusError, urllib3.exceptions.HTTPError):
                pods, deployments, csvs, accounts, catalogs = (
                    list_cache.get_objects() for list_cache in self._list_caches
                )
                self._invalidate_tokens(pods, accounts)
                self.kubelet.reconcile(pods)
                if self._is_reconciling("/bin/catalog", pods):
                    self._reject_catalogs_without_source(catalogs)
                self.olm.reconcile(csvs, deployments, self._is_reconciling("/bin/olm", pods))

    def _is_reconciling(self, program, pods):
        return any(
            pod["metadata"]["uid"] not in self._pods_with_invalid_token
            and any(container.get("command", [""])[0] == program for container in pod["spec"]["containers"])
            and any(status["ready"] for status in pod["status"].get("containerStatuses", []))
            and not self.is_idle(pod)
            for pod in pods
        )

    def _invalidate_tokens(self, pods, accounts):
        uids = {get_object_key(account)[1]: account["metadata"]["uid"] for account in accounts}
        for pod in pods:
            account = uids.get(f"{pod['metadata']['namespace']}/{pod['spec'].get('serviceAccountName')}")
            if self._account_uid_by_pod.get(pod["metadata"]["uid"]) is None:
                self._account_uid_by_pod[pod["metadata"]["uid"]] = account
            elif self._account_uid_by_pod[pod["metadata"]["uid"]] != account:
                self._pods_with_invalid_token.add(pod["metadata"]["uid"])

    def _reject_catalogs_without_source(self, catalogs):
        for catalog in catalogs:
            if "status" not in catalog:
                self._api.patch(*get_object_key(catalog), {"status": {"reason": "SpecInvalidError"}}, "/status")
