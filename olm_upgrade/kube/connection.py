"""Build the connection pool for a cluster: TLS and proxies as kubectl sets them up."""

import ssl
import tempfile
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from kubernetes.client import Configuration
from kubernetes.client.rest import RESTClientObject
from urllib3 import make_headers

from olm_upgrade.core.errors import Refused
from olm_upgrade.core.objects import Obj
from olm_upgrade.core.redaction import mask_user_url
from olm_upgrade.kube.api_errors import ConfigError
from olm_upgrade.kube.credentials import read_file_or_data
from olm_upgrade.kube.kubeconfig import is_url
from olm_upgrade.kube.proxies import select_proxy
from olm_upgrade.kube.tls import SharedSslContext


def open_pool(cluster: Obj, certificate_and_key: bytes) -> Any:
    configuration = Configuration(host=cluster["server"])
    configuration.retries = False
    configuration.keep_alive = True
    configuration.connection_pool_maxsize = 64
    configuration.verify_ssl = not cluster.get("insecure-skip-tls-verify")
    configuration.tls_server_name = cluster.get("tls-server-name")
    _configure_proxy(configuration, cluster)
    pool = RESTClientObject(configuration)
    if cluster["server"].startswith("https://"):
        pool.pool_manager.connection_pool_kw["ssl_context"] = _build_ssl_context(cluster, certificate_and_key)
    return pool


def _configure_proxy(configuration: Any, cluster: Obj) -> None:
    configuration.proxy, configuration.no_proxy = None, ""
    proxy_url = cluster.get("proxy-url") or select_proxy(cluster["server"])
    if not proxy_url:
        return
    if "://" not in proxy_url:
        proxy_url = f"http://{proxy_url}"
    if not is_url(proxy_url, ("http", "https", "socks5", "socks5h")):
        raise Refused(
            f"the proxy {mask_user_url(proxy_url)} is not an http, https or socks5 URL",
            "Percent-encode any special characters in its login.",
        )
    proxy = urlsplit(proxy_url)
    if proxy.scheme == "socks5":
        proxy = proxy._replace(scheme="socks5h")  # Go lets a SOCKS proxy resolve the name.
    configuration.proxy = proxy.geturl()
    if proxy.username and proxy.scheme.startswith("http"):
        userinfo = f"{unquote(proxy.username)}:{unquote(proxy.password or '')}"
        configuration.proxy_headers = make_headers(proxy_basic_auth=userinfo)
    if proxy.scheme == "https":
        configuration.proxy_ssl_context = SharedSslContext()
        configuration.proxy_ssl_context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN | ssl.VERIFY_X509_STRICT
        configuration.proxy_ssl_context.load_default_certs()


def _build_ssl_context(cluster: Obj, certificate_and_key: bytes) -> ssl.SSLContext:
    # Not create_default_context: it rejects cluster CAs that kubectl accepts.
    context = SharedSslContext()
    try:
        if cluster.get("insecure-skip-tls-verify"):
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        elif authority := read_file_or_data(cluster, "certificate-authority"):
            context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
            context.load_verify_locations(cadata=authority.decode("ascii", "ignore"))
        else:
            context.load_default_certs()
        if certificate_and_key:
            # ssl reads keys from files only, so the key is on disk only while it is loaded.
            with tempfile.TemporaryDirectory() as directory:
                Path(directory, "client.pem").write_bytes(certificate_and_key)
                context.load_cert_chain(Path(directory, "client.pem"), password="")
    except (ssl.SSLError, ValueError) as error:
        reason = getattr(error, "strerror", None) or "they are not PEM"
        raise ConfigError(f"the kubeconfig's certificates or key cannot be used: {reason}") from None
    return context
