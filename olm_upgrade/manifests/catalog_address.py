"""An equivalent form of a catalog's address. Setting it temporarily makes OLM reconnect instead of backing off."""

from olm_upgrade.core.objects import Obj, Ref, get_nested


def get_service_name(catalog: Ref) -> str:
    return catalog.name.replace(".", "-")


def build_alternate_address(catalog: Ref) -> str:
    """Return the Service address of `catalog`, with the Service name in upper case.

    DNS is case-insensitive, so the catalog still works if a killed run leaves this address set.
    """
    return f"{get_service_name(catalog).upper()}.{catalog.namespace}.svc:50051"


def has_alternate_address(obj: Obj) -> bool:
    return bool(
        obj["kind"] == "CatalogSource"
        and get_nested(obj, "spec", "address") == build_alternate_address(Ref.from_object(obj))
    )
