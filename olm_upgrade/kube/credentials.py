"""Request authentication: tokens, client certificates, exec plugins and impersonation.

The Python client ignores impersonation, continues anonymously when a plugin fails, and has no lock around a
refresh. Here, failure to load a credential is an error.
"""

import base64
import json
import os
import re
import shutil
import subprocess
import sys
import threading
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path
from urllib.parse import quote

from urllib3 import HTTPHeaderDict

from olm_upgrade.core.deadline import Deadline
from olm_upgrade.core.errors import Refused
from olm_upgrade.core.objects import Obj, get_nested
from olm_upgrade.core.timestamps import parse_time
from olm_upgrade.kube.api_errors import ConfigError
from olm_upgrade.kube.kubeconfig import Context


@dataclass(frozen=True)
class Credential:
    authorization: str = field(default="", repr=False)
    certificate_and_key: bytes = field(default=b"", repr=False)
    expiry_time: datetime | None = None


class CredentialProvider:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._lock = threading.Lock()
        self._cached_credential: Credential | None = None

    def get_credential(self, deadline: Deadline) -> Credential:
        with self._lock:
            credential = self._cached_credential
            if credential is None or (credential.expiry_time and credential.expiry_time <= datetime.now(UTC)):
                credential = self._cached_credential = self._load_credential(deadline)
            return credential

    def renew_credential(self, rejected: Credential, deadline: Deadline) -> bool:
        """Reload the credential after a 401. Return True if it now differs from `rejected`."""
        with self._lock:
            if self._cached_credential is rejected:
                self._cached_credential = None
        return self.get_credential(deadline) != rejected

    def _load_credential(self, deadline: Deadline) -> Credential:
        user = self._context.user
        if not self._context.cluster["server"].startswith("https://"):
            return Credential()  # Like kubectl, never send credentials without TLS.
        certificate_and_key = b"\n".join(
            filter(None, (read_file_or_data(user, "client-certificate"), read_file_or_data(user, "client-key")))
        )
        if user.get("tokenFile"):
            # Projected tokens are rotated on disk.
            reload_time = datetime.now(UTC) + timedelta(minutes=1)
            try:
                return Credential(
                    _format_bearer(read_file_or_data(user, "tokenFile").decode(errors="replace")),
                    certificate_and_key,
                    reload_time,
                )
            except ConfigError:
                if not user.get("token"):
                    raise
                return Credential(_format_bearer(str(user["token"])), certificate_and_key, reload_time)
        if token := user.get("token") or get_nested(user, "auth-provider", "config", "id-token"):
            return Credential(_format_bearer(str(token)), certificate_and_key)
        if user.get("username"):
            login = f"{user['username']}:{user.get('password', '')}"
            return Credential(f"Basic {base64.b64encode(login.encode()).decode()}", certificate_and_key)
        if user.get("exec") and not certificate_and_key:
            return _run_plugin(user["exec"], self._context.cluster, deadline)
        if user.get("auth-provider"):
            raise ConfigError(
                f"the kubeconfig's auth-provider {get_nested(user, 'auth-provider', 'name')!r} has no id-token",
                "For oidc, run any kubectl command to get one. Other providers need their exec plugin.",
            )
        return Credential("", certificate_and_key)


def build_impersonation_headers(user: Obj) -> HTTPHeaderDict:
    headers = HTTPHeaderDict()
    pairs = [("User", user.get("as")), ("Uid", user.get("as-uid"))]
    pairs += [("Group", group) for group in user.get("as-groups") or []]
    for key, values in (user.get("as-user-extra") or {}).items():
        pairs += [(f"Extra-{quote(key, safe='')}", value) for value in values]
    for name, value in pairs:
        if not str(value).isprintable():
            raise Refused(f"the kubeconfig's impersonated {name.lower()} holds a control character")
        if value:
            headers.add(f"Impersonate-{name}", str(value).encode().decode("latin-1"))
    return headers


def read_file_or_data(settings: Obj, key: str) -> bytes:
    try:
        if key != "tokenFile" and settings.get(f"{key}-data"):
            return base64.b64decode(settings[f"{key}-data"])
        return Path(settings[key]).read_bytes() if settings.get(key) else b""
    except OSError as error:
        raise ConfigError(f"cannot read the kubeconfig's {key} {error.filename}: {error.strerror}") from None
    except ValueError:
        raise Refused(f"the kubeconfig's {key} is not a path, or its {key}-data is not base64") from None


def _format_bearer(token: str) -> str:
    # Checked here because http.client's own error would quote the token.
    if not re.fullmatch(r"[!-~]+", token.strip()):
        raise ConfigError("the kubeconfig's token is empty, or holds spaces or other characters that no token has")
    return f"Bearer {token.strip()}"


def _run_plugin(plugin: Obj, cluster: Obj, deadline: Deadline) -> Credential:
    command = str(plugin.get("command", ""))
    subject = f"the kubeconfig's credential plugin {command}"
    interactive = plugin.get("interactiveMode") != "Never" and sys.stdin is not None and sys.stdin.isatty()
    if plugin.get("interactiveMode") == "Always" and not interactive:
        raise ConfigError(f"{subject} needs a terminal")
    spec: Obj = {"interactive": interactive}
    if plugin.get("provideClusterInfo"):
        spec["cluster"] = _build_cluster_info(cluster)
    request = {"apiVersion": plugin.get("apiVersion"), "kind": "ExecCredential", "spec": spec}
    variables = {variable["name"]: str(variable.get("value", "")) for variable in plugin.get("env") or []}
    try:
        process = subprocess.run(
            [shutil.which(command) or command, *map(str, plugin.get("args") or [])],
            env={**os.environ, **variables, "KUBERNETES_EXEC_INFO": json.dumps(request)},
            stdin=None if interactive else subprocess.DEVNULL,
            stdout=subprocess.PIPE,  # stderr is inherited, as with kubectl: the plugin prompts for a login there.
            timeout=deadline.remaining,
        )
    except OSError as error:
        raise ConfigError(f"cannot run {subject}: {error.strerror}", plugin.get("installHint", "")) from None
    except ValueError:
        raise Refused(f"{subject} has a null character, or a variable with `=` in its name") from None
    except subprocess.TimeoutExpired:
        raise ConfigError(f"{subject} did not finish in time") from None
    if process.returncode:
        raise ConfigError(f"{subject} failed with exit code {process.returncode}", "Log in again.")
    try:
        status = json.loads(process.stdout)["status"]
        token, expiry = status.get("token"), status.get("expirationTimestamp")
        certificate_and_key = ""
        if status.get("clientCertificateData") or not token:
            certificate_and_key = f"{status['clientCertificateData']}\n{status['clientKeyData']}"
        return Credential(
            _format_bearer(token) if token else "", certificate_and_key.encode(), parse_time(expiry) if expiry else None
        )
    except ValueError, KeyError, TypeError, AttributeError:
        raise ConfigError(f"{subject} did not print an ExecCredential with a token or a certificate") from None


def _build_cluster_info(cluster: Obj) -> Obj:
    info = {key: cluster.get(key) for key in ("server", "tls-server-name", "insecure-skip-tls-verify", "proxy-url")}
    info["certificate-authority-data"] = base64.b64encode(read_file_or_data(cluster, "certificate-authority")).decode()
    for extension in cluster.get("extensions") or []:
        if extension["name"] == "client.authentication.k8s.io/exec":
            info["config"] = extension.get("extension")
    return {key: value for key, value in info.items() if value}
