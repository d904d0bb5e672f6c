"""The scenarios' shared catalog. Each package with CRDs serves one scenario only, since CRDs are cluster-scoped."""

from harness.bundles import FAILING_COMMAND, MISSING_IMAGE, SHORT_LIVED_COMMAND

SIZE_PROPERTY = {"size": {"type": "integer"}}
WIDGET_CRDS = {"Widget": {"v1": SIZE_PROPERTY}}
WILDCARD_RULES = [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]
READ_SECRETS_RULES = [{"apiGroups": [""], "resources": ["secrets"], "verbs": ["get", "list"]}]
SEVEN_PACKAGES = [f"new{number}" for number in range(7)]


def build_two_versions(first_fields=None, **fields):
    return [{"version": "1.0.0", **(first_fields or {})}, {"version": "1.1.0", **fields}]


PACKAGES = {
    "alpha": ["1.0.0", "1.1.0", "1.2.0"],
    "beta": ["2.0.0", "2.1.0"],
    "long": [f"1.{minor}.0" for minor in range(16)],
    "dep": ["5.0.0", "5.1.0"],
    "app": ["4.0.0", {"version": "4.1.0", "requires": {"dep": ">=5.1.0"}}],
    "app2": [{"version": "4.0.0", "requires": {"dep": ">=5.0.0"}, "inline": True}],
    "app3": [{"version": "4.0.0", "constraint": {"package": {"packageName": "dep", "versionRange": ">=5.0.0"}}}],
    "skipper": ["1.0.0", "1.1.0", {"version": "2.0.0", "skipRange": "<2.0.0"}],
    "rebuilt": ["1.2.3", "1.2.3+0.168.p", "1.47.0", "1.47.0-2", "1.48.0"],
    "channels": {"stable": ["1.0.0"], "fast": ["1.0.0", "2.0.0"], "island": ["3.0.0"]},
    "grabby": [
        {"version": "1.0.0", "crds": WIDGET_CRDS, "deprecated": "1.0.0 has a leak"},
        {
            "version": "1.1.0",
            "crds": {"Widget": {"v1": SIZE_PROPERTY | {"colour": {"type": "string"}}}},
            "rules": READ_SECRETS_RULES,
            "webhook": True,
        },
        {"version": "1.2.0", "crds": WIDGET_CRDS, "rules": WILDCARD_RULES},
    ],
    "ownonly": [{"version": "1.0.0", "modes": ["OwnNamespace"]}],
    "modes": build_two_versions(modes=["AllNamespaces"]),
    "floor": build_two_versions(minKubeVersion="9.0.0"),
    "dropper": build_two_versions({"crds": WIDGET_CRDS}, crds={"Widget": {"v2": SIZE_PROPERTY}}),
    "stricter": build_two_versions(
        {"crds": WIDGET_CRDS}, crds={"Widget": {"v1": {"size": {"type": "integer", "maximum": 5}}}}
    ),
    "pruner": build_two_versions({"crds": WIDGET_CRDS}, crds={"Widget": {"v1": {"count": {"type": "integer"}}}}),
    "owner": [{"version": "1.0.0", "crds": WIDGET_CRDS}],
    "twin": [{"version": "1.0.0", "crds": WIDGET_CRDS}],
    "hostly": build_two_versions(pod={"hostNetwork": True}),
    "selector": build_two_versions(labels={"tier": "new"}),
    "noimage": [*build_two_versions(image=MISSING_IMAGE), "1.2.0"],
    "crasher": [*build_two_versions(command=FAILING_COMMAND), "1.2.0"],
    "stillborn": [{"version": "1.0.0", "command": FAILING_COMMAND}, "1.1.0"],
    "quitter": build_two_versions(command=SHORT_LIVED_COMMAND),
    "hooked": build_two_versions({"webhook": True}, webhook=True, image=MISSING_IMAGE),
    "halfway": build_two_versions({"crds": WIDGET_CRDS}, crds={"Widget": {"v2": SIZE_PROPERTY}}),
    "mover": build_two_versions(
        {"crds": WIDGET_CRDS}, crds={"Widget": {"v1": SIZE_PROPERTY, "v2": SIZE_PROPERTY}}, command=SHORT_LIVED_COMMAND
    ),
    "kept": [{"version": "1.0.0", "crds": WIDGET_CRDS, "webhook": True}, {"version": "1.1.0", "crds": WIDGET_CRDS}],
    "wiped": [{"version": "1.0.0", "crds": WIDGET_CRDS}],
    **{name: ["1.0.0"] for name in SEVEN_PACKAGES},
}
