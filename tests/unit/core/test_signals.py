"""The kernel may deliver SIGINT to any thread, which does not wake a blocked main thread."""

import signal
import threading
import time

import pytest

from olm_upgrade.core.deadline import Deadline
from olm_upgrade.core.inputs import Connection
from olm_upgrade.core.parallel import MAX_CONCURRENCY, parallel_map, spawn
from olm_upgrade.olm_v0.workflows.multi_cluster import run_on_clusters

TIMEOUT_SECONDS = 20


def interrupt_from_another_thread():
    def interrupt():
        time.sleep(0.3)
        signal.pthread_kill(threading.get_ident(), signal.SIGINT)

    spawn(interrupt)


@pytest.mark.parametrize(
    "wait",
    [
        lambda work: spawn(work, None).result(),
        lambda work: parallel_map(work, [None]),
        lambda work: parallel_map(work, range(MAX_CONCURRENCY + 1)),
        lambda work: (spawn(work, None), Deadline(2 * TIMEOUT_SECONDS).sleep(2 * TIMEOUT_SECONDS)),
    ],
)
def test_ctrl_c_ends_a_wait_while_the_work_still_runs(wait):
    released, ended = threading.Event(), []
    with pytest.raises(KeyboardInterrupt):
        interrupt_from_another_thread()
        wait(lambda _: ended.append(released.wait(TIMEOUT_SECONDS)))
    assert not ended
    released.set()


def test_ctrl_c_tells_a_fleets_running_cluster_to_stop_and_starts_no_other():
    interrupt_from_another_thread()
    assert run_on_clusters(Connection(), ["a", "b"], lambda connection: connection.stop.wait(TIMEOUT_SECONDS), 1) == {
        "a": True
    }
