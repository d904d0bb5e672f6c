"""An operator catalog for a real OLM to resolve against: the part of the registry's gRPC API that OLM calls."""

import json
from concurrent.futures import ThreadPoolExecutor

import grpc
import proto

from harness.operators import build_operator_csv


def _build_string_field(number):
    return proto.Field(proto.STRING, number=number)


class _Request(proto.Message):
    package, csv = _build_string_field(1), _build_string_field(3)


class _Entry(proto.Message):
    name, value = _build_string_field(1), _build_string_field(2)


class _Package(proto.Message):
    name, default_channel = _build_string_field(1), _build_string_field(3)
    channels = proto.RepeatedField(_Entry, number=2)


class _Bundle(proto.Message):
    csv, package, channel, csv_json, path = map(_build_string_field, (1, 2, 3, 4, 6))
    version, skip_range, replaces = map(_build_string_field, (9, 10, 13))
    objects = proto.RepeatedField(proto.STRING, number=5)
    properties = proto.RepeatedField(_Entry, number=12)


class Catalog:
    """A gRPC registry. `packages` maps a package name to the entries of its only channel, oldest first.

    An entry is a version, or a dict with `version` and any of `requires`, `skipRange`, and `path`: a bundle image
    for OLM to unpack.
    """

    def __init__(self, host, image):
        self.packages, self._image = {}, image
        unary, streaming = grpc.unary_unary_rpc_method_handler, grpc.unary_stream_rpc_method_handler
        calls = {
            "ListPackages": (streaming, _Package, lambda _: (_Package(name=name) for name in self.packages)),
            "GetPackage": (unary, _Package, lambda request: self._build_package(request.package)),
            "ListBundles": (
                streaming,
                _Bundle,
                lambda _: (b for name in self.packages for b in self._build_bundles(name)),
            ),
            "GetBundle": (unary, _Bundle, lambda r: next(b for b in self._build_bundles(r.package) if b.csv == r.csv)),
            "GetBundleForChannel": (unary, _Bundle, lambda request: self._build_bundles(request.package)[-1]),
        }
        handlers = {
            name: kind(
                lambda request, _, handler=handler: handler(request), _Request.deserialize, response_type.serialize
            )
            for name, (kind, response_type, handler) in calls.items()
        }
        self._server = grpc.server(
            ThreadPoolExecutor(4), [grpc.method_handlers_generic_handler("api.Registry", handlers)]
        )
        self.address = f"{host}:{self._server.add_insecure_port(f'{host}:0')}"
        self._server.start()

    def stop(self):
        self._server.stop(0).wait()

    def _build_package(self, name):
        head = _Entry(name="stable", value=self._build_bundles(name)[-1].csv)
        return _Package(name=name, default_channel="stable", channels=[head])

    def _build_bundles(self, package):
        bundles = []
        for entry in ({"version": e} if isinstance(e, str) else e for e in self.packages[package]):
            version, replaces = entry["version"], bundles[-1].csv if bundles else ""
            property_values = [("olm.package", {"packageName": package, "version": version})]
            property_values += [
                ("olm.package.required", {"packageName": p, "versionRange": r})
                for p, r in entry.get("requires", {}).items()
            ]
            csv = build_operator_csv(package, version, self._image)
            csv["spec"]["replaces"] = replaces
            csv["metadata"]["annotations"] = {"olm.skipRange": entry["skipRange"]} if "skipRange" in entry else {}
            content = (
                {"path": entry["path"]}
                if "path" in entry
                else {"csv_json": json.dumps(csv), "objects": [json.dumps(csv)]}
            )
            identity = {"csv": csv["metadata"]["name"], "package": package, "channel": "stable", "version": version}
            properties = [_Entry(name=kind, value=json.dumps(value)) for kind, value in property_values]
            bundles.append(
                _Bundle(
                    **identity,
                    **content,
                    replaces=replaces,
                    skip_range=entry.get("skipRange", ""),
                    properties=properties,
                )
            )
        return bundles
