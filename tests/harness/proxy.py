"""A proxy in front of the real API server. It records every request, and can make any of them fail."""

import itertools
import json
import re
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import urllib3

from harness import command
from harness.api import wait_until
from harness.servers import Server

DROP = "drop"  # Close the connection before forwarding the request.
DROP_RESPONSE = "drop answer"  # Close the connection after the server has processed the request.
_MAX_PLAN_DELETION_KILLS = 3
_TIMES_AND_IDS = re.compile(rb'"resourceVersion": ?"\d+"|[0-9a-f.:+TZ-]{10,}')


@dataclass(frozen=True)
class RecordedRequest:
    method: str
    url: str
    body: bytes
    client: str

    @property
    def path(self):
        return self.url.partition("?")[0]

    @property
    def is_write(self):
        return self.method != "GET" and "dryRun=All" not in self.url

    @property
    def is_renewal(self):
        return self.method == "PUT" and "/leases/" in self.path

    @property
    def is_internal_write(self):
        """True if the request is for the lock, the record or the probe pod."""
        is_lock_or_record = self.name == "olm-upgrade" and ("/leases" in self.path or "/secrets" in self.path)
        return is_lock_or_record or ("/pods" in self.path and self.name.startswith("olm-upgrade-probe-"))

    @property
    def identity(self):
        """A key that is equal for the same write in two runs: it excludes timestamps, UIDs and resource versions."""
        if "/leases" in self.path or self.is_internal_write:  # These differ in every run, so each kind counts once.
            return self.method, re.sub(r"/olm-upgrade[\w-]*$", "", self.path)
        return self.method, self.path, _TIMES_AND_IDS.sub(b"", self.body)

    @property
    def name(self):
        """The name of the object that is written."""
        if self.method == "POST":
            return json.loads(self.body)["metadata"]["name"]
        return self.path.removesuffix("/status").rpartition("/")[2]


def match_nth_write(index):
    counter = itertools.count()
    return lambda request: next(counter) == index


class Proxy(Server):
    def __init__(self, api):
        self._api, self._watches, self._writes_in_flight = api, set(), set()
        self.requests = []
        # Takes a request. Returns None to forward it, DROP, DROP_RESPONSE, a status code, (status code, message),
        # or a document to respond with.
        self.fault = lambda request: None
        super().__init__(self._handle_request)

    @property
    def writes(self):
        return [request for request in self.requests if request.is_write]

    def __exit__(self, *_):
        self.end_watches()
        super().__exit__()

    def end_watches(self):
        for response in list(self._watches):
            with suppress(OSError, ValueError, RuntimeError):
                response.shutdown()

    def kill_at_write(self, matches_write, after, start):
        """Call `start`, and kill its process at the first write that satisfies `matches_write`.

        The server processes that write only if `after` is True. Return True if a write matched.
        """
        matched_writes, mutex = [], threading.Lock()

        def inject_fault(request):
            with mutex:
                if matched_writes:
                    return DROP
                # A timer triggers lock renewals, so their position in the write order is not deterministic.
                if not request.is_write or request.is_renewal or not matches_write(request):
                    return None
                matched_writes.append(request)
                process.kill()
                return DROP_RESPONSE if after else DROP

        self.fault = inject_fault
        process = start()
        command.wait_for_exit(process)
        wait_until(lambda: not self._writes_in_flight, description="writes in flight to end")
        self.fault = lambda request: None
        return bool(matched_writes)

    def kill_after_every_write(self, start, release_locks):
        """Kill each run after the first write that no earlier run made, until one finishes. Return those writes."""
        distinct_writes = {}

        def is_new(request):
            # Each run that is undone deletes an InstallPlan with a new name, so these writes need a limit.
            writes = (*distinct_writes.values(), request)
            plan_deletions = [write for write in writes if write.method == "DELETE" and "/installplans/" in write.path]
            is_past_limit = request in plan_deletions and len(plan_deletions) > _MAX_PLAN_DELETION_KILLS
            return not is_past_limit and distinct_writes.setdefault(request.identity, request) is request

        while self.kill_at_write(is_new, True, start):
            assert len(distinct_writes) < 300, f"the runs make no progress: {list(distinct_writes)[-5:]}"
            release_locks()
        return list(distinct_writes.values())

    @contextmanager
    def drop_first_responses(self):
        """Drop the response to the first attempt of each distinct write. Yields the list of those writes."""
        first_attempts, dropped_writes = {}, []

        def inject_fault(request):
            if not request.is_write or first_attempts.setdefault(request.identity, request) is not request:
                return None
            dropped_writes.append(request)
            return DROP_RESPONSE

        self.fault = inject_fault
        try:
            yield dropped_writes
        finally:
            self.fault = lambda request: None

    def _handle_request(self, handler):
        client, _, url = handler.path[1:].partition("/")
        request = RecordedRequest(handler.command, f"/{url}", handler.read_body(), client)
        self.requests.append(request)
        if request.is_write:
            self._writes_in_flight.add(handler)
        try:
            self._forward(handler, request)
        finally:
            self._writes_in_flight.discard(handler)

    def _forward(self, handler, request):
        fault = self.fault(request)
        if isinstance(fault, dict):
            return handler.reply(200, fault)
        if isinstance(fault, tuple):
            return handler.reply(fault[0], fault[1] if isinstance(fault[1], bytes) else {"message": fault[1]})
        if isinstance(fault, int):
            return handler.reply(fault, {"message": "injected fault"}, {"Retry-After": "1"} if fault == 429 else {})
        handler.close_connection = True
        if fault == DROP:
            return None
        headers = urllib3.HTTPHeaderDict(self._api.auth_headers)
        for name, value in handler.headers.items():
            if name.startswith(("Impersonate", "Content-Type")) or name in ("Accept", "User-Agent"):
                headers.add(name, value)
        response = self._api.pool.request(
            request.method,
            self._api.server + request.url,
            body=request.body or None,
            headers=headers,
            preload_content=False,
        )
        if "watch=true" in request.url and response.status == 200:
            return self._stream(handler, response, fault)
        data = response.data
        if fault != DROP_RESPONSE:
            handler.close_connection = False
            handler.reply(
                response.status,
                data,
                {
                    name: response.headers[name]
                    for name in ("Warning", "Retry-After", "Content-Type")
                    if name in response.headers
                },
            )
        return None

    def _stream(self, handler, response, fault):
        self._watches.add(response)
        try:
            handler.send_response(200)
            handler.send_header("Transfer-Encoding", "chunked")
            handler.end_headers()
            for chunk in () if fault else response.stream():
                handler.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
            handler.wfile.write(b"0\r\n\r\n")
        finally:
            self._watches.discard(response)
            response.close()
