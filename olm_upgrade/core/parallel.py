"""Run independent requests concurrently."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any

from olm_upgrade.core.deadline import MAX_BLOCK_SECONDS

MAX_CONCURRENCY = 16


class Task[R](Future[R]):
    def result(self, timeout: None = None) -> R:  # type: ignore[override]
        wait_for_any([self])
        return super().result()


def wait_for_any(tasks: list[Task[Any]]) -> None:
    while not wait(tasks, MAX_BLOCK_SECONDS, FIRST_COMPLETED).done:
        pass


def wait_for_all(tasks: Iterable[Task[Any]]) -> None:
    for task in tasks:
        wait_for_any([task])


def spawn[**P, R](function: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> Task[R]:
    """Run `function` on a daemon thread. An executor's threads would delay Ctrl-C until a blocked request ends."""
    task: Task[R] = Task()

    def run_task() -> None:
        try:
            task.set_result(function(*args, **kwargs))
        except BaseException as error:
            task.set_exception(error)

    threading.Thread(target=run_task, daemon=True).start()
    return task


def parallel_map[T, R](function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Map `function` over `items` in order. After an error, start no new call, and raise once all calls have ended."""
    semaphore, failed = threading.Semaphore(MAX_CONCURRENCY), threading.Event()

    def run_item(item: T) -> R:
        try:
            return function(item)
        except BaseException:
            failed.set()
            raise
        finally:
            semaphore.release()

    tasks = []
    for item in items:
        while not semaphore.acquire(timeout=MAX_BLOCK_SECONDS):
            pass
        if failed.is_set():
            break
        tasks.append(spawn(run_item, item))
    wait_for_all(tasks)
    return [task.result() for task in tasks]
