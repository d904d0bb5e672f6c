"""Block the deletion of a catalog that Subscriptions use, because resolution would fail in their namespaces."""

from collections.abc import Iterator

from olm_upgrade.core import kinds
from olm_upgrade.core.objects import Obj, Ref, get_nested
from olm_upgrade.kube.client import Client, Query
from olm_upgrade.manifests.summaries import format_count, format_truncated_list
from olm_upgrade.olm_v0.planning.plan import Finding, Plan
from olm_upgrade.olm_v0.preflight.checks.base import Check, CheckContext, build_blocker


def list_deleted_catalogs(plan: Plan) -> list[Ref]:
    return [c.ref for c in plan.writes if c.action == "delete" and c.ref.kind == kinds.CATALOG_SOURCE.name]


def list_subscriptions_using(client: Client, catalog: Ref) -> list[Obj]:
    return [
        subscription
        for subscription in client.list_objects(Query(kinds.SUBSCRIPTION, page_size=500))
        if get_nested(subscription, "spec", "source") == catalog.name
        and get_nested(subscription, "spec", "sourceNamespace") == catalog.namespace
    ]


def _check_catalog_in_use(context: CheckContext) -> Iterator[Finding]:
    for catalog in list_deleted_catalogs(context.plan):
        users = [
            Ref.from_object(subscription).path
            for subscription in list_subscriptions_using(context.client, catalog)
            if not context.is_moved_from(catalog, subscription)
        ]
        if users:
            yield build_blocker(
                f"{catalog} would be deleted, and is used by {format_count(len(users), 'Subscription')}:"
                f" {format_truncated_list(users)}",
                "Keep the default catalog, or move each of them to another one first. In a cluster file, a `catalog:`"
                " on each of these operators moves it in the same run.",
            )


CHECK = Check("catalog-in-use", _check_catalog_in_use)
