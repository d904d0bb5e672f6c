"""List objects in several namespaces, with one request where the user may list the whole cluster."""

from collections.abc import Collection
from dataclasses import replace

from olm_upgrade.core.objects import Obj
from olm_upgrade.core.parallel import parallel_map
from olm_upgrade.kube.client import Client, Query
from olm_upgrade.operators.state.readers.context_reader import find_if_allowed


def list_in_namespaces(client: Client, query: Query, namespaces: Collection[str]) -> list[Obj]:
    """Return the objects that match `query` in those of `namespaces` where the user may list them."""
    if len(namespaces) > 1 and (objects := find_if_allowed(client, query)) is not None:
        return [obj for obj in objects if obj["metadata"]["namespace"] in namespaces]
    lists = parallel_map(lambda namespace: find_if_allowed(client, replace(query, namespace=namespace)), namespaces)
    return [obj for objects in lists for obj in objects or []]
