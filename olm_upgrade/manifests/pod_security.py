"""Evaluate the Pod Security Standards locally. The API server checks only the namespace's current level."""

from collections.abc import Iterator

from olm_upgrade.core.objects import Obj, get_nested

ENFORCE_LABEL = "pod-security.kubernetes.io/enforce"

_BASELINE_CAPABILITIES = {
    *("AUDIT_WRITE", "CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "MKNOD", "NET_BIND_SERVICE"),
    *("SETFCAP", "SETGID", "SETPCAP", "SETUID", "SYS_CHROOT"),
}
_SAFE_SYSCTLS = {
    *("kernel.shm_rmid_forced", "net.ipv4.ping_group_range", "net.ipv4.tcp_syncookies"),
    *(f"net.ipv4.ip_{name}" for name in ("local_port_range", "unprivileged_port_start", "local_reserved_ports")),
    *(
        f"net.ipv4.tcp_{name}"
        for name in ("keepalive_time", "keepalive_intvl", "keepalive_probes", "fin_timeout", "rmem", "wmem")
    ),
}
_SELINUX_TYPES = {"", "container_t", "container_init_t", "container_kvm_t", "container_engine_t"}
_RESTRICTED_VOLUMES = {
    *("name", "configMap", "csi", "downwardAPI", "emptyDir", "ephemeral", "image", "persistentVolumeClaim"),
    *("projected", "secret"),
}


def list_violations(pod: Obj, level: str) -> list[str]:
    """Return the names of the rules of `level` that the pod spec `pod` violates."""
    rules = {"baseline": [_check_baseline], "restricted": [_check_baseline, _check_restricted]}.get(level, [])
    containers = [*pod.get("containers", []), *pod.get("initContainers", [])]
    return list(dict.fromkeys(name for rule in rules for name, is_violated in rule(pod, containers) if is_violated))


def _check_baseline(pod: Obj, containers: list[Obj]) -> Iterator[tuple[str, object]]:
    yield "host namespaces", any(pod.get(field) for field in ("hostNetwork", "hostPID", "hostIPC"))
    yield "hostPath volume", any("hostPath" in volume for volume in pod.get("volumes", []))
    yield "hostPort", any(port.get("hostPort") for container in containers for port in container.get("ports", []))
    for context in (spec.get("securityContext") or {} for spec in (pod, *containers)):
        selinux = context.get("seLinuxOptions", {})
        yield "privileged", context.get("privileged") or get_nested(context, "windowsOptions", "hostProcess")
        yield "added capabilities", set(get_nested(context, "capabilities", "add", default=[])) - _BASELINE_CAPABILITIES
        yield "sysctls", {sysctl["name"] for sysctl in context.get("sysctls", [])} - _SAFE_SYSCTLS
        yield "procMount", context.get("procMount", "Default") != "Default"
        yield "seccompProfile", get_nested(context, "seccompProfile", "type") == "Unconfined"
        yield "appArmorProfile", get_nested(context, "appArmorProfile", "type") == "Unconfined"
        yield (
            "seLinuxOptions",
            selinux.get("user") or selinux.get("role") or selinux.get("type", "") not in _SELINUX_TYPES,
        )


def _check_restricted(pod: Obj, containers: list[Obj]) -> Iterator[tuple[str, object]]:
    pod_context = pod.get("securityContext") or {}
    yield "volume types", any(volume.keys() - _RESTRICTED_VOLUMES for volume in pod.get("volumes", []))
    for container in containers:
        container_context = container.get("securityContext") or {}
        effective = pod_context | container_context
        yield "allowPrivilegeEscalation", container_context.get("allowPrivilegeEscalation") is not False
        yield "capabilities not dropped", "ALL" not in get_nested(container_context, "capabilities", "drop", default=[])
        yield (
            "added capabilities",
            set(get_nested(container_context, "capabilities", "add", default=[])) - {"NET_BIND_SERVICE"},
        )
        yield "runAsNonRoot", effective.get("runAsNonRoot") is not True or pod_context.get("runAsNonRoot") is False
        yield "runAsUser 0", 0 in (container_context.get("runAsUser"), pod_context.get("runAsUser"))
        yield "seccompProfile", "seccompProfile" not in effective
