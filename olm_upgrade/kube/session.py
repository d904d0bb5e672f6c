"""The client, deadline and progress reporter of one run."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from olm_upgrade.core.deadline import Deadline
from olm_upgrade.core.errors import Cancelled, Refused
from olm_upgrade.core.inputs import Connection
from olm_upgrade.core.progress import Reporter
from olm_upgrade.kube.client import Client
from olm_upgrade.kube.kubeconfig import Kubeconfig
from olm_upgrade.kube.transport import Transport


@dataclass(frozen=True)
class Session:
    client: Client
    reporter: Reporter

    def require_confirmation[T](self, confirm: Callable[[T], bool] | None, proposal: T) -> None:
        with self.client.deadline.pause():
            if confirm and not confirm(proposal):
                raise Refused("not confirmed; nothing was changed")


@contextmanager
def connect(connection: Connection, wait_for_cluster: bool = False) -> Iterator[Session]:
    """Open a session. With `wait_for_cluster`, retry a server that has never responded, since it may be starting."""
    context = Kubeconfig(connection.kubeconfig).get_context(connection.context)
    reporter = Reporter(connection.progress, context.name)
    client = Client(Transport(context, reporter, wait_for_cluster), Deadline(connection.timeout, connection.stop))
    try:
        yield Session(client, reporter)
    except Cancelled as cancelled:
        raise cancelled.reason from None
    finally:
        client.deadline.cancel()
        client.transport.close()
