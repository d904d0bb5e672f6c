"""Maintain a watch-based cache of objects, so that a wait ends as soon as the cluster changes."""

import json
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

import urllib3

from olm_upgrade.core.deadline import Deadline
from olm_upgrade.core.objects import Obj, Ref, index_by_ref
from olm_upgrade.core.parallel import spawn
from olm_upgrade.kube.api_errors import ApiError, NotFound
from olm_upgrade.kube.client import Client, Query

type View = dict[Ref, Obj]

TICK_SECONDS = 0.25  # Interval at which an unchanged view is yielded again, for time-based conditions.
_PAUSE_SECONDS = 86400  # The run's deadline is paused during a prompt, and the watch must outlast the pause.
_WATCH_SECONDS = "30"  # Below the read timeout, so that a read timeout means a dead connection.


class Watch:
    def __init__(self, client: Client, queries: Iterable[Query], tick: float = TICK_SECONDS) -> None:
        self._tick_seconds = tick
        self._deadline = client.deadline
        self._client = replace(client, deadline=Deadline(client.deadline.remaining + _PAUSE_SECONDS))
        self._views: dict[Query, View | None] = dict.fromkeys(queries)
        self._changed = threading.Event()
        self._closed = False
        self._streams: dict[Query, urllib3.HTTPResponse] = {}
        self._watch_tasks = [spawn(self._list_and_watch, query) for query in self._views]

    def __enter__(self) -> Watch:
        return self

    def __exit__(self, *_: object) -> None:
        self._closed = True
        self._client.deadline.cancel()
        for stream in list(self._streams.values()):
            with suppress(OSError, ValueError, RuntimeError):
                stream.shutdown()

    def iter_views(self, waiting_for: Callable[[], str]) -> Iterator[View]:
        """Yield the current objects, then again after each change or tick, until the deadline."""
        while True:
            self._deadline.check(waiting_for())
            for task in self._watch_tasks:
                if task.done():
                    task.result()
            self._changed.clear()
            views = list(self._views.values())
            if None not in views:
                yield {ref: obj for view in views for ref, obj in (view or {}).items()}
            self._changed.wait(self._tick_seconds)

    def wait_until(self, predicate: Callable[[View], object], waiting_for: str) -> View:
        return next(view for view in self.iter_views(lambda: waiting_for) if predicate(view))

    def _list_and_watch(self, query: Query) -> None:
        while not self._closed:
            started = time.monotonic()
            try:
                pages = list(self._client.list_pages(query))
                self._publish_view(query, index_by_ref(item for page in pages for item in page["items"]))
                self._stream_events(query, pages[-1]["metadata"]["resourceVersion"])
            except NotFound:
                self._publish_view(query, {})  # The kind is not served, or not yet.
            except ApiError as error:
                if error.status != 410:
                    raise
            except urllib3.exceptions.HTTPError, OSError, ValueError:
                pass  # The connection was interrupted. List again, as for an expired watch.
            self._client.deadline.sleep(max(0, started + 0.2 - time.monotonic()))

    def _stream_events(self, query: Query, version: str) -> None:
        request = query.to_request(watch="true", resourceVersion=version, timeoutSeconds=_WATCH_SECONDS)
        with self._client.send(request).stream as stream:
            self._streams[query] = stream
            for line in () if self._closed else stream:
                event = json.loads(line)
                if event["type"] == "ERROR":
                    return
                view = dict(self._views[query] or {})
                if event["type"] == "DELETED":
                    view.pop(Ref.from_object(event["object"]), None)
                else:
                    view[Ref.from_object(event["object"])] = event["object"]
                self._publish_view(query, view)

    def _publish_view(self, query: Query, view: View) -> None:
        self._views[query] = view
        self._changed.set()
