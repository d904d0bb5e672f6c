"""A cached object list that a watch invalidates, which reduces the CPU usage of the fake controllers."""

import copy
import threading
from contextlib import suppress

import urllib3

from harness.api import build_api_path


class ListCache:
    def __init__(self, api, kind, labels=""):
        self._api, self._kind, self._labels = api, kind, labels
        self._objects, self._response = [], None
        self._changed, self._stopped = threading.Event(), threading.Event()
        self._changed.set()
        threading.Thread(target=self._watch, daemon=True).start()

    def get_objects(self):
        if self._changed.is_set():
            self._changed.clear()
            try:
                self._objects = self._api.list(self._kind, labels=self._labels)
            except BaseException:
                self._changed.set()
                raise
        return copy.copy(self._objects)

    def has_changed(self):
        """Return True if the list changed since the last call. For a fake that reads uncached to see its own writes."""
        changed = self._changed.is_set()
        self._changed.clear()
        return changed

    def stop(self):
        self._stopped.set()
        with suppress(AttributeError, OSError, ValueError, RuntimeError):
            self._response.shutdown()

    def _watch(self):
        url = (
            f"{self._api.server}{build_api_path(self._kind)}?watch=true&timeoutSeconds=20&labelSelector={self._labels}"
        )
        while not self._stopped.is_set():
            with suppress(urllib3.exceptions.HTTPError, OSError, ValueError):
                response = self._api.pool.request("GET", url, headers=self._api.auth_headers, preload_content=False)
                if response.status == 200:
                    self._consume_events(response)
                else:
                    response.drain_conn()  # Closing it would cost a TLS handshake for each attempt.
            if self._objects:
                self._changed.set()
            self._stopped.wait(0.15)  # The kind may not be served yet.

    def _consume_events(self, response):
        self._response = response
        with response:
            if not self._stopped.is_set():
                self._changed.set()
                for _ in response.stream():
                    self._changed.set()
