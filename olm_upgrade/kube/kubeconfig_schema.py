"""The schema of a kubeconfig. Numbers are accepted in string fields where users commonly omit the quotes."""

from typing import Any, Literal

from olm_upgrade.core.schema_validation import Schema

Scalar = str | int | float


class _Extension(Schema):
    name: str
    extension: Any = None


class _ClusterSettings(Schema, rename="kebab"):
    server: str | None = None
    certificate_authority: str | None = None
    certificate_authority_data: str | None = None
    insecure_skip_tls_verify: bool | None = None
    tls_server_name: str | None = None
    proxy_url: str | None = None
    disable_compression: bool | None = None
    extensions: list[_Extension] | None = None


class _PluginVariable(Schema):
    name: str
    value: Scalar | bool = ""


class _Plugin(Schema):
    command: str
    api_version: str | None = None
    args: list[Scalar] | None = None
    env: list[_PluginVariable] | None = None
    install_hint: str | None = None
    provide_cluster_info: bool | None = None
    interactive_mode: Literal["Never", "IfAvailable", "Always", ""] | None = None


class _AuthProvider(Schema):
    name: str | None = None
    config: dict[str, Scalar] | None = None


def _to_user_key(name: str) -> str:
    return {"token_file": "tokenFile", "as_user": "as"}.get(name, name.replace("_", "-"))


class _UserSettings(Schema, rename=_to_user_key):
    client_certificate: str | None = None
    client_certificate_data: str | None = None
    client_key: str | None = None
    client_key_data: str | None = None
    token: Scalar | None = None
    token_file: str | None = None
    username: Scalar | None = None
    password: Scalar | None = None
    as_user: Scalar | None = None
    as_uid: Scalar | None = None
    as_groups: list[Scalar] | None = None
    as_user_extra: dict[str, list[Scalar]] | None = None
    exec: _Plugin | None = None
    auth_provider: _AuthProvider | None = None


class _ContextSettings(Schema):
    cluster: Scalar | None = None
    user: Scalar | None = None
    namespace: Scalar | None = None


class _ClusterEntry(Schema):
    name: Scalar
    cluster: _ClusterSettings | None = None


class _UserEntry(Schema):
    name: Scalar
    user: _UserSettings | None = None


class _ContextEntry(Schema):
    name: Scalar
    context: _ContextSettings | None = None


class KubeconfigSchema(Schema, rename="kebab"):
    current_context: Scalar | None = None
    clusters: list[_ClusterEntry] | None = None
    users: list[_UserEntry] | None = None
    contexts: list[_ContextEntry] | None = None
