"""Simulate latency to the API server with a loopback TCP relay that delays every chunk."""

import json
import queue
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from olm_upgrade.core.parallel import spawn


@contextmanager
def start_latency_relay(config: dict[str, Any], path: Path, round_trip: float) -> Iterator[Path]:
    """Start a relay that adds `round_trip` seconds, and yield `path`: a copy of the kubeconfig that uses it."""
    cluster = config["clusters"][0]["cluster"]
    server = urlsplit(cluster["server"])

    def relay_connection(client_socket: socket.socket) -> None:
        time.sleep(round_trip)  # Simulates the TCP handshake.
        server_socket = socket.create_connection((server.hostname, server.port or 443))
        for source, sink in ((client_socket, server_socket), (server_socket, client_socket)):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            _forward_with_delay(source, sink, round_trip / 2)

    def accept_connections() -> None:
        while True:
            spawn(relay_connection, listener.accept()[0])

    with socket.create_server(("127.0.0.1", 0), backlog=128) as listener:
        spawn(accept_connections)
        cluster.setdefault("tls-server-name", server.hostname)
        cluster["server"] = f"https://127.0.0.1:{listener.getsockname()[1]}"
        path.write_text(json.dumps(config))
        yield path


def _forward_with_delay(source: socket.socket, sink: socket.socket, delay: float) -> None:
    chunks: queue.SimpleQueue[tuple[float, bytes]] = queue.SimpleQueue()

    def read_chunks() -> None:
        with suppress(OSError):
            while data := source.recv(2**20):
                chunks.put((time.monotonic() + delay, data))
        chunks.put((0, b""))

    def write_chunks() -> None:
        with suppress(OSError):
            while (chunk := chunks.get())[1]:
                time.sleep(max(0, chunk[0] - time.monotonic()))
                sink.sendall(chunk[1])
            sink.shutdown(socket.SHUT_WR)

    spawn(read_chunks)
    spawn(write_chunks)
