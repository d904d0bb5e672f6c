"""Serialize a cluster file. `load_cluster_file` is the inverse."""

from olm_upgrade.cluster_file.model import ClusterFile, DeclaredOlm
from olm_upgrade.core.documents import dump_documents
from olm_upgrade.core.errors import Refused
from olm_upgrade.core.objects import Obj
from olm_upgrade.manifests.patches import get_patch_name
from olm_upgrade.operators.declarations import DeclaredCatalog, DeclaredOperator


def dump_cluster_file(file: ClusterFile) -> str:
    document: Obj = {}
    if file.olm:
        document["olm"] = _encode_olm(file.olm)
    if file.catalogs:
        document["catalogs"] = list(map(_encode_catalog, file.catalogs))
    if file.operators or not document:
        document["operators"] = list(map(_encode_operator, file.operators))
    return dump_documents([document], explicit_start=False)


def _encode_catalog(catalog: DeclaredCatalog) -> Obj:
    return _drop_unset_fields({"name": catalog.name, "image": catalog.image, "namespace": catalog.namespace})


def _encode_operator(operator: DeclaredOperator) -> Obj:
    return _drop_unset_fields(
        {
            "package": operator.package,
            "namespace": operator.namespace,
            "version": operator.version,
            "channel": operator.channel,
            "catalog": operator.catalog,
            "watch": operator.watch,
            "config": operator.config,
        }
    )


def _encode_olm(olm: DeclaredOlm) -> Obj:
    return _drop_unset_fields(
        {
            "version": olm.version,
            "defaultCatalog": olm.default_catalog,
            "imageMirrors": olm.image_mirrors or None,
            "patches": [_encode_patch(patch) for patch in olm.patches] or None,
        }
    )


def _encode_patch(patch: Obj) -> Obj:
    if "transformer" in patch:
        raise Refused(f"a cluster file cannot hold the `{patch['transformer']}` of {get_patch_name(patch)}")
    return {"target": patch["target"], "patch": patch["patch"]}


def _drop_unset_fields(fields: Obj) -> Obj:
    return {
        key: list(value) if isinstance(value, tuple) else value for key, value in fields.items() if value is not None
    }
