"""Select a cluster and a user from kubeconfig files by kubectl's rules.

The Python client's loader uses the last file's `current-context`, which would upgrade the wrong cluster.
"""

import os
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from olm_upgrade.core.documents import parse_documents, read_file
from olm_upgrade.core.errors import Refused
from olm_upgrade.core.objects import Obj
from olm_upgrade.core.redaction import mask_user_url
from olm_upgrade.core.schema_validation import drop_nulls, validate_schema
from olm_upgrade.kube.api_errors import ConfigError
from olm_upgrade.kube.kubeconfig_schema import KubeconfigSchema

SERVICE_ACCOUNT_DIR = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_SECTIONS = ("cluster", "user", "context")
_FILE_FIELDS = {"cluster": ("certificate-authority",), "user": ("client-certificate", "client-key", "tokenFile")}


@dataclass(frozen=True)
class Context:
    name: str
    namespace: str
    cluster: Obj = field(repr=False)
    user: Obj = field(repr=False)


class Kubeconfig:
    def __init__(self, explicit_path: str | os.PathLike[str] | None = None) -> None:
        env_paths = [Path(path) for path in os.environ.get("KUBECONFIG", "").split(os.pathsep) if path]
        self._paths = [Path(explicit_path)] if explicit_path else env_paths or [Path.home() / ".kube" / "config"]
        self._current_context = ""
        self._entries: dict[str, dict[str, Obj]] = {section: {} for section in _SECTIONS}
        for path in self._paths:
            if explicit_path or path.exists():
                self._merge_file(path)

    @property
    def context_names(self) -> list[str]:
        return sorted(self._entries["context"])

    def get_context(self, name: str | None = None) -> Context:
        name = name or self._current_context
        if not name:
            return self._get_in_cluster_context()
        context = self._get_entry("context", name)
        cluster = self._get_entry("cluster", str(context.get("cluster", "")))
        if not cluster.get("server"):
            raise ConfigError(f"the cluster of context {name!r} has no server in the kubeconfig")
        user = self._get_entry("user", str(context["user"])) if context.get("user") else {}
        cluster = cluster | {"server": _to_server_url(cluster["server"], name, cluster, user)}
        return Context(name, str(context.get("namespace") or "default"), cluster, user)

    def _get_entry(self, section: str, name: str) -> Obj:
        if name not in self._entries[section]:
            known_names = ", ".join(sorted(self._entries[section])) or "none"
            raise ConfigError(f"the kubeconfig has no {section} named {name!r}", f"Choose from: {known_names}.")
        return self._entries[section][name]

    def _merge_file(self, path: Path) -> None:
        """Merge the kubeconfig at `path`. Values from earlier files take precedence."""
        try:
            data = read_file(path)
        except Refused as error:
            raise ConfigError(f"kubeconfig: {error.message}") from None
        for config in parse_documents(data, f"kubeconfig {path}")[:1]:
            validate_schema(config, KubeconfigSchema, f"kubeconfig {path}")
            config = drop_nulls(config)
            self._current_context = self._current_context or str(config.get("current-context", ""))
            for section in _SECTIONS:
                for entry in config.get(f"{section}s", []):
                    settings = entry.get(section, {})
                    if section != "context":
                        _make_paths_absolute(settings, section, path.absolute().parent)
                    self._entries[section].setdefault(str(entry["name"]), settings)

    def _get_in_cluster_context(self) -> Context:
        host, port = os.environ.get("KUBERNETES_SERVICE_HOST"), os.environ.get("KUBERNETES_SERVICE_PORT")
        if not (host and port and (SERVICE_ACCOUNT_DIR / "token").exists()):
            raise ConfigError(
                f"no current context in {', '.join(map(str, self._paths))}",
                "Name a cluster with --kubeconfig, --context or KUBECONFIG.",
            )
        server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
        return Context(
            "in-cluster",
            (SERVICE_ACCOUNT_DIR / "namespace").read_text().strip(),
            {"server": server, "certificate-authority": str(SERVICE_ACCOUNT_DIR / "ca.crt")},
            {"tokenFile": str(SERVICE_ACCOUNT_DIR / "token")},
        )


def _make_paths_absolute(settings: Obj, section: str, directory: Path) -> None:
    for key in _FILE_FIELDS[section]:
        if settings.get(key):
            settings[key] = str(directory / settings[key])
    if section == "user" and "exec" in settings and os.path.dirname(settings["exec"]["command"]):
        settings["exec"]["command"] = str(directory / settings["exec"]["command"])


def _to_server_url(server: str, context_name: str, cluster: Obj, user: Obj) -> str:
    """Return `server` as a URL. As in kubectl, a bare HOST:PORT uses HTTPS if `user` or a TLS setting is present."""
    if "://" not in server:
        uses_tls = user or cluster.keys() & {
            "certificate-authority",
            "certificate-authority-data",
            "insecure-skip-tls-verify",
        }
        server = f"{'https' if uses_tls else 'http'}://{server}"
    if not is_url(server, ("http", "https")):
        raise Refused(
            f"kubeconfig: the server of context {context_name!r} is not an http(s) URL: {mask_user_url(server)}"
        )
    return server


def is_url(text: str, schemes: tuple[str, ...]) -> bool:
    try:
        url = urlsplit(text)
        return url.scheme in schemes and bool(url.hostname) and url.port != 0 and text.isprintable()
    except ValueError:
        return False
