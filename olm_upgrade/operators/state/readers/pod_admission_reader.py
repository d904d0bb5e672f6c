"""Check whether the pods of a bundle's Deployment would be admitted once its InstallPlan has run."""

from dataclasses import replace
from functools import cached_property

from olm_upgrade.core import kinds
from olm_upgrade.core.objects import Obj, Ref, get_annotations, get_nested
from olm_upgrade.core.redaction import Masker
from olm_upgrade.kube.api_errors import ApiError, Forbidden
from olm_upgrade.kube.client import Client
from olm_upgrade.kube.dry_runs import describe_inconclusive, dry_run_create, is_inconclusive
from olm_upgrade.kube.transport import Request
from olm_upgrade.olm_v0.preflight.probe_runner import REQUIRED_SCC_ANNOTATION, build_dry_run_pod, is_quota_exceeded
from olm_upgrade.operators.state.candidates import Manifests, PodAdmission
from olm_upgrade.operators.state.pod_templates import render_pod_template
from olm_upgrade.operators.state.readers.manifests import PlanContents

_SECURITY_API = "security.openshift.io/v1"
_SCC_REVIEWS = "podsecuritypolicysubjectreviews"
_ADMITTED_SCC_ANNOTATION = "openshift.io/scc"
_PRIORITY_CLASS_ERROR = "no PriorityClass with name"
_SCC_ERROR = "unable to validate against any security context constraint"


class PodAdmissionReader:
    def __init__(self, client: Client, namespace: str, plan: PlanContents, manifests: Manifests, config: Obj) -> None:
        self._client, self._namespace, self._plan = client, namespace, plan
        self._manifests, self._config = manifests, config

    def read(self, name: str) -> PodAdmission:
        """Dry-run a pod of the Deployment `name`."""
        template = render_pod_template(self._manifests.csv, name, self._manifests.deployments[name], self._config)
        pod = template["spec"]
        account = pod.get("serviceAccountName") or pod.get("serviceAccount") or "default"
        self._remove_pending_references(pod, account)
        secret_names = [secret.get("name") for secret in pod.get("imagePullSecrets") or []]
        admission = PodAdmission(template, account, tuple(filter(self._is_pending_secret, filter(None, secret_names))))
        try:
            return self._dry_run(name, self._review_scc(admission) if self._has_scc_api else admission)
        except ApiError as error:
            return replace(admission, inconclusive=describe_inconclusive(error))

    def _remove_pending_references(self, pod: Obj, account: str) -> None:
        """Remove from `pod` a ServiceAccount or PriorityClass that the plan has yet to create: admission rejects it."""
        pod.pop("serviceAccount", None)
        pod.pop("serviceAccountName", None)
        if self._is_known_to_exist(kinds.SERVICE_ACCOUNT.to_ref(account, self._namespace)):
            pod["serviceAccountName"] = account
        planned_secrets = get_nested(self._manifests.get_objects_by_name("ServiceAccount"), account, "imagePullSecrets")
        if planned_secrets and not pod.get("imagePullSecrets"):
            pod["imagePullSecrets"] = planned_secrets
        if pod.get("priorityClassName") and self._plan.creates_object("PriorityClass", pod["priorityClassName"]):
            _remove_priority_class(pod)

    def _is_pending_secret(self, name: str) -> bool:
        ref = kinds.SECRET.to_ref(name, self._namespace)
        return self._plan.creates_object(ref.kind, name) and not self._is_known_to_exist(ref)

    def _is_known_to_exist(self, ref: Ref) -> bool:
        try:
            return self._client.get(ref) is not None
        except Forbidden:
            return False

    @cached_property
    def _has_scc_api(self) -> bool:
        return any(resource["name"] == _SCC_REVIEWS for resource in self._client.list_resources(_SECURITY_API))

    def _review_scc(self, admission: PodAdmission) -> PodAdmission:
        """Ask OpenShift which SCC admits the pod for its ServiceAccount. A dry run would add the caller's SCCs."""
        template, account = admission.template, admission.service_account
        review = {
            "apiVersion": _SECURITY_API,
            "kind": "PodSecurityPolicySubjectReview",
            "spec": {
                "template": {"spec": template["spec"] | {"serviceAccountName": account}},
                "user": f"system:serviceaccount:{self._namespace}:{account}",
                # The review does not add system:authenticated, to which the default SCC is granted.
                "groups": [
                    "system:authenticated",
                    "system:serviceaccounts",
                    f"system:serviceaccounts:{self._namespace}",
                ],
            },
        }
        path = f"/apis/{_SECURITY_API}/namespaces/{self._namespace}/{_SCC_REVIEWS}"
        response = self._client.send(Request("POST", path, "SCC review", {"dryRun": "All"}, review)).json()
        scc = get_nested(response, "status", "allowedBy", "name", default="")
        required_scc = get_annotations(template).get(REQUIRED_SCC_ANNOTATION)
        if scc and required_scc not in (None, scc):  # The review ignores the annotation.
            return replace(
                admission, inconclusive=f"OpenShift cannot review a pod that requires the SCC {required_scc}"
            )
        if scc:  # Otherwise a broader SCC of the caller's may win, which sets no defaults for Pod Security.
            annotations = get_annotations(template) | {REQUIRED_SCC_ANNOTATION: scc}
            template = template | {"metadata": (template.get("metadata") or {}) | {"annotations": annotations}}
        return replace(admission, template=template, scc=scc)

    def _dry_run(self, name: str, admission: PodAdmission) -> PodAdmission:
        if admission.inconclusive:
            return admission
        try:
            pod = dry_run_create(self._client, build_dry_run_pod(self._namespace, name, admission.template))
        except ApiError as error:
            if _PRIORITY_CLASS_ERROR in error.detail and (
                class_name := _remove_priority_class(admission.template["spec"])
            ):
                return self._dry_run(name, replace(admission, missing_priority_class=class_name))
            if admission.scc == "":
                return admission
            if is_inconclusive(error):
                raise
            if _SCC_ERROR in error.detail:  # The ServiceAccount passed its review, and the dry run did not use it.
                return replace(admission, inconclusive=f"missing permission to use the SCC {admission.scc}")
            mask = Masker([self._manifests.csv, {"spec": {"config": self._config}}])
            return admission if is_quota_exceeded(error) else replace(admission, refusal=mask(error.detail))
        # A namespace with an `openshift.io/run-level` label is exempt from SCCs.
        return admission if _ADMITTED_SCC_ANNOTATION in get_annotations(pod) else replace(admission, scc=None)


def _remove_priority_class(pod: Obj) -> str:
    """Remove the priority fields from the pod spec `pod`, and return the name of its PriorityClass."""
    pod.pop("priority", None)
    pod.pop("preemptionPolicy", None)
    return str(pod.pop("priorityClassName", ""))
