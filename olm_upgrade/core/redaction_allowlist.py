"""The allowlist of field paths whose values are not credentials. All other strings in an object are redacted."""

import re

# Names, enumerations and quantities, under any parent field.
_FIELDS = frozenset(
    """
    apiVersion kind name namespace generateName finalizers group version displayName description publisher
    image imagePullPolicy pullPolicy reference terminationMessagePath terminationMessagePolicy workingDir
    restartPolicy dnsPolicy schedulerName priorityClassName runtimeClassName preemptionPolicy nodeName
    serviceAccount serviceAccountName hostname subdomain hostnames ip nameservers searches conditionType
    mountPath subPath mountPropagation devicePath medium sizeLimit secretName claimName storageClassName driver
    accessModes volumeMode audience fieldPath containerName resource resourceName divisor prefix signerName
    operator effect topologyKey whenUnsatisfiable matchLabelKeys mismatchLabelKeys namespaces
    nodeAffinityPolicy nodeTaintsPolicy type strategy maxSurge maxUnavailable
    add drop procMount localhostProfile fsGroupChangePolicy supplementalGroupsPolicy
    port targetPort protocol scheme host appProtocol policyTypes cidr except
    clusterIP clusterIPs ipFamilies ipFamilyPolicy internalTrafficPolicy externalTrafficPolicy sessionAffinity
    apiGroup apiGroups resources resourceNames nonResourceURLs verbs
    keywords email maturity minKubeVersion deploymentName replaces
    sourceType address configMap secrets interval securityContextConfig memoryTarget catalogDir cacheDir
    targetNamespaces upgradeStrategy packageServerSyncInterval channel source sourceNamespace installPlanApproval
    dnsNames ipAddresses usages commonName duration renewBefore
    """.split()  # noqa: SIM905
)
# Maps whose values the API server allows to be short names or quantities only.
_MAPS = ("labels", "matchLabels", "nodeSelector", "selector", "requests", "limits", "overhead")
# Fields that are allowlisted only under the listed parents. Elsewhere they could contain any value.
_PARENTS_BY_FIELD = {
    "key": ("secretKeyRef", "configMapKeyRef", "fileKeyRef", "items", "matchExpressions", "matchFields", "tolerations"),
    "values": ("matchExpressions", "matchFields"),
    "value": ("tolerations", "sysctls", "options"),
    "url": ("links", "provider"),
}
# OLM's flags and the patterns of their values. A token after a boolean flag is not its value, and is arbitrary.
_FLAGS = {
    **dict.fromkeys(("namespace", "global-namespace", "watchedNamespaces"), r"[a-z0-9,-]+|\$\(\w+\)"),
    **dict.fromkeys(("writeStatusName", "writePackageServerStatusName"), r"[a-z0-9.-]+"),
    **dict.fromkeys(("configmapServerImage", "opmImage", "util-image"), r"[\w./:@-]+"),
    **dict.fromkeys(("tls-cert", "tls-key", "client-ca"), r"/[\w./-]+"),
    **dict.fromkeys(("v", "secure-port"), r"\d{1,5}"),
    **dict.fromkeys(("interval", "bundle-unpack-timeout", "install-plan-retry-timeout"), r"[\d.hms]+"),
    **dict.fromkeys(("level", "log-level"), r"trace|debug|info|warn(ing)?|error"),
    **dict.fromkeys(("debug", "profiling", "set-workload-user-id"), r"true|false"),
}
_ENV_VAR_NAMES = re.compile(
    r"(?i)(https?|no|all)_proxy|operator_(name|namespace|condition_name)|go(gc|maxprocs|memlimit)|tz|log_level"
)
_ANNOTATIONS = re.compile(
    r"olm-upgrade/release|olm\.(operatorGroup|operatorNamespace|targetNamespaces|providedAPIs)"
    r"|controller-gen\.kubebuilder\.io/version|deployment\.kubernetes\.io/revision|kubectl\.kubernetes\.io/restartedAt"
    r"|meta\.helm\.sh/release-name(space)?|helm\.sh/resource-policy|prometheus\.io/(scrape|port|scheme)"
    r"|argocd\.argoproj\.io/(sync-options|sync-wave|compare-options|tracking-id)"
    r"|kustomize\.toolkit\.fluxcd\.io/(prune|reconcile|ssa|force)"
)
_SECRET_NAME = re.compile(r"(?i)pass|pwd|secret|token|credential|api.?key")
_PLAIN_PATH = re.compile(r"[\w./-]*")
_PROGRAM = re.compile(r"(/[\w.-]+)*/s?bin/[\w.-]+|(ba)?sh")


def is_known_flag(name: str) -> bool:
    return name in _FLAGS


def is_allowlisted_flag_value(name: str, value: str) -> bool:
    if value in ("true", "false") or (_is_too_short(value) and not _SECRET_NAME.search(name)):
        return True
    return name in _FLAGS and bool(re.fullmatch(_FLAGS[name], value))


def is_allowlisted_positional(argument: str) -> bool:
    """Return True if the positional `argument` is a program name. All others are redacted."""
    return bool(_PROGRAM.fullmatch(argument))


def is_allowlisted(path: tuple[str, ...], text: str) -> bool:
    """Return True if `text` at `path` may be shown. `path` includes the names of `env` items, but no list indexes."""
    grandparent, parent, field = ("", "", "", *path)[-3:]
    if text in ("", "true", "false"):
        return True
    if _is_too_short(text) and not _SECRET_NAME.search(f"{parent} {field}"):
        return True
    if parent == "annotations":
        return bool(_ANNOTATIONS.fullmatch(field))
    if parent in ("data", "stringData", "binaryData", "volumeAttributes") or "flexVolume" in path:
        return False
    if "=" in text and field != "value":
        return False  # No valid name contains `=`, so another value was pasted here.
    if parent in _MAPS:
        return not _SECRET_NAME.search(field)
    if field == "value" and grandparent == "env":
        return bool(_ENV_VAR_NAMES.fullmatch(parent))
    if field in _PARENTS_BY_FIELD:
        return parent in _PARENTS_BY_FIELD[field]
    if field == "path":
        return bool(_PLAIN_PATH.fullmatch(text))  # A probe's path can have a query.
    return field in _FIELDS


def _is_too_short(text: str) -> bool:
    """Return True if `text` has at most 3 characters, too few for a credential."""
    return len(text) <= 3
