"""Keep the record in a Secret: in kube-system, or in OLM's namespace where kube-system refuses writes."""

import base64
import json
import lzma
from dataclasses import replace

import msgspec

from olm_upgrade.core.errors import OlmUpgradeError, Refused
from olm_upgrade.core.kinds import SECRET
from olm_upgrade.core.objects import Obj, Ref, get_nested
from olm_upgrade.core.schema_validation import decode_document
from olm_upgrade.kube.api_errors import Conflict
from olm_upgrade.kube.client import Client
from olm_upgrade.olm_v0.installation.record import Record
from olm_upgrade.olm_v0.installation.record_schema import FORMAT, StoredRecord, migrate_from_format_1
from olm_upgrade.olm_v0.installation.record_validation import validate_record

DEFAULT_RECORD_NAMESPACE = "kube-system"
# On a CRD, which outlasts an uninstall and which only an admin can write, so that the next install finds the record.
NAMESPACE_ANNOTATION = "olm-upgrade/record-namespace"
_RESTORE_HINT = "Restore it, or delete it: the next run then detects the release, but history and options are lost."
_KEY = "record.json"
_COMPRESSED_KEY = "record.json.xz"
_COMPRESSION_THRESHOLD_BYTES = 256 * 1024
_MAX_INITIAL_BYTES = 800 * 1024  # A Secret holds 1 MiB. The rest is for the outcome and a rollback.


def get_record_ref(namespace: str) -> Ref:
    return SECRET.to_ref("olm-upgrade", namespace)


def read_record(client: Client, namespace: str) -> Record | None:
    ref = get_record_ref(namespace)
    secret = client.get(ref)
    if secret is None:
        return None
    error_message = f"{ref} is not a record that olm-upgrade can read"
    try:
        document = json.loads(base64.b64decode(secret["data"][_KEY]))
        if document["format"] > FORMAT:
            raise Refused(f"{ref} was written by a newer olm-upgrade", "Upgrade olm-upgrade.")
        if _COMPRESSED_KEY in secret["data"]:
            document = json.loads(lzma.decompress(base64.b64decode(secret["data"][_COMPRESSED_KEY])))
        record = parse_record(document, error_message)
    except KeyError, TypeError, ValueError, RecursionError, lzma.LZMAError:
        raise Refused(error_message, _RESTORE_HINT) from None
    return replace(record, resource_version=secret["metadata"]["resourceVersion"])


def parse_record(document: Obj, origin: str) -> Record:
    if document["format"] == 1:
        document = migrate_from_format_1(document)
    try:
        stored = decode_document(document, StoredRecord, origin, null_is_absent=False)
        return validate_record(stored.to_record(), origin)
    except Refused as error:
        raise Refused(error.message, _RESTORE_HINT) from None


def check_record_size(record: Record) -> None:
    size = sum(map(len, _serialize_record(record).values()))
    if size > _MAX_INITIAL_BYTES:
        raise Refused(
            f"the record would take {size // 1024} KiB, and has room for {_MAX_INITIAL_BYTES // 1024}",
            "Move large values out of your patches, into a ConfigMap or Secret of your own.",
        )


def write_record(client: Client, namespace: str, record: Record) -> Record:
    ref = get_record_ref(namespace)
    data = {key: base64.b64encode(value).decode() for key, value in _serialize_record(record).items()}
    metadata = {"name": ref.name, "namespace": ref.namespace, "resourceVersion": record.resource_version}
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data}
    try:
        written: Obj | None = client.update(secret).json() if record.resource_version else client.create(secret)
    except Conflict:
        written = client.get(ref)  # The conflict may be with this write, if it was retried after a lost response.
    if get_nested(written, "data") != data:
        raise OlmUpgradeError(f"{ref} was changed during the run", "Run the same command again.")
    return replace(record, resource_version=get_nested(written, "metadata", "resourceVersion"))


def _serialize_record(record: Record) -> dict[str, bytes]:
    document = msgspec.to_builtins(StoredRecord.from_record(record), enc_hook=str)
    text = json.dumps(document, separators=(",", ":")).encode()
    if len(text) <= _COMPRESSION_THRESHOLD_BYTES:
        return {_KEY: text}
    # A patch's text recurs in each base. Unlike gzip, xz has a window large enough to store it once.
    return {_KEY: json.dumps({"format": FORMAT}).encode(), _COMPRESSED_KEY: lzma.compress(text, preset=3)}
