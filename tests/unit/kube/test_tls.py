import ssl

import pytest

from olm_upgrade.kube.tls import SharedSslContext


def test_a_shared_context_verifies_the_server_and_keeps_its_alpn_protocols():
    context, outgoing = SharedSslContext(), ssl.MemoryBIO()
    context.set_alpn_protocols(["replaced"])
    with pytest.raises(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), outgoing, server_hostname="localhost").do_handshake()
    client_hello = outgoing.read()
    assert b"http/1.1" in client_hello and b"replaced" not in client_hello
    assert context.check_hostname and context.verify_mode == ssl.CERT_REQUIRED
