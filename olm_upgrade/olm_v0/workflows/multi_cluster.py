"""Run the same operation on several clusters."""

import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from olm_upgrade.core.errors import CHANGES_FOUND, OlmUpgradeError, Refused, UsageError
from olm_upgrade.core.inputs import Connection
from olm_upgrade.core.parallel import Task, spawn, wait_for_any
from olm_upgrade.kube.kubeconfig import Kubeconfig

_EXIT_CODES_BY_SEVERITY = (0, CHANGES_FOUND, Refused.exit_code, OlmUpgradeError.exit_code, UsageError.exit_code)


def select_contexts(connection: Connection, patterns: Sequence[str]) -> list[str]:
    """Return the kubeconfig contexts that match `patterns`, in pattern order, with each glob's matches sorted.

    Raise UsageError if a pattern matches none, so that a typo stops the run before any cluster is modified.
    """
    context_names = Kubeconfig(connection.kubeconfig).context_names
    selected: list[str] = []
    for pattern in patterns:
        if not (
            matches := [pattern]
            if pattern in context_names
            else [name for name in context_names if fnmatchcase(name, pattern)]
        ):
            raise UsageError(
                f"no context matches {pattern!r}",
                f"Choose from the kubeconfig's contexts: {', '.join(context_names) or 'none'}.",
            )
        selected += matches
    return list(dict.fromkeys(selected))


def run_on_clusters[T](
    connection: Connection,
    contexts: list[str],
    operation: Callable[[Connection], T],
    parallel: int,
    has_failed: Callable[[T], bool] | None = None,
) -> dict[str, T]:
    """Run `operation` on `contexts`, at most `parallel` at a time, and return the results by context name.

    With `has_failed`, the first cluster runs alone, and no cluster starts after a failure. Clusters that did not start
    have no result. Ctrl-C stops the running operations gracefully, and their results are returned too.
    """
    stop_event, queue = threading.Event(), list(contexts)
    tasks: dict[str, Task[T]] = {}
    while True:
        try:
            running = [task for task in tasks.values() if not task.done()]
            results = [task.result() for task in tasks.values() if task not in running]
            halted = stop_event.is_set() or bool(has_failed and any(map(has_failed, results)))
            if queue and not halted and len(running) < (1 if has_failed and not results else parallel):
                name = queue.pop(0)
                tasks[name] = spawn(operation, replace(connection, context=name, stop=stop_event))
            elif running:
                wait_for_any(running)
            else:
                return {name: task.result() for name, task in tasks.items()}
        except KeyboardInterrupt:
            if stop_event.is_set():
                raise
            stop_event.set()


def get_most_severe_exit_code(exit_codes: Iterable[int]) -> int:
    return max(exit_codes, key=_EXIT_CODES_BY_SEVERITY.index, default=0)
