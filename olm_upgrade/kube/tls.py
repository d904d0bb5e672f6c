"""A TLS client context that threads can share."""

import ssl
from collections.abc import Iterable
from typing import Self, override


class SharedSslContext(ssl.SSLContext):
    """Set the ALPN protocols once.

    urllib3 sets them again for each connection. That frees the list while another thread copies it, and the server
    rejects the corrupted handshake with a fatal alert.
    """

    def __new__(cls) -> Self:
        context = super().__new__(cls, ssl.PROTOCOL_TLS_CLIENT)
        ssl.SSLContext.set_alpn_protocols(context, ["http/1.1"])
        return context

    @override
    def set_alpn_protocols(self, alpn_protocols: Iterable[str]) -> None:
        return
