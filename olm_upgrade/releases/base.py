"""A release as customized for one cluster, and the baseline that a plan is computed against."""

from dataclasses import dataclass, field
from functools import cached_property

from packaging.version import Version

from olm_upgrade.core.objects import Obj, Ref, index_by_ref


@dataclass(frozen=True)
class CustomizationOptions:
    """Declared customization. It is stored in the record and reused by later upgrades."""

    patches: list[Obj] = field(default_factory=list, repr=False)
    image_mirrors: dict[str, str] = field(default_factory=dict)
    default_catalog: bool = True


@dataclass(frozen=True)
class Layout:
    """The namespaces, names and labels of an installation. The defaults are those of the upstream manifests."""

    namespace: str = "olm"
    operators_namespace: str = "operators"
    binding_name: str = "olm-operator-binding-olm"
    # Overrides, keyed by the upstream name of each Deployment:
    controller_names: dict[str, str] = field(default_factory=dict)
    container_names: dict[str, str] = field(default_factory=dict)
    pod_labels: dict[str, dict[str, str]] = field(default_factory=dict)
    plain_packageserver: bool = False  # packageserver is a standalone Deployment, with no CSV.


@dataclass(frozen=True)
class Base:
    """A customized release. `objects` is empty for an empty cluster, or if the manifests are unavailable."""

    version: Version | None = None
    objects: list[Obj] = field(default_factory=list, repr=False)
    crds: list[str] = field(default_factory=list)
    options: CustomizationOptions = field(default_factory=CustomizationOptions)
    # Set by an upgrade from this base: a rollback uses these instead of the matching `objects`.
    restore_objects: list[Obj] = field(default_factory=list, repr=False, compare=False)
    # The objects before the options were applied. Empty if there are no options.
    uncustomized_objects: list[Obj] = field(default_factory=list, repr=False, compare=False)

    @cached_property
    def by_ref(self) -> dict[Ref, Obj]:
        return index_by_ref(self.objects)


@dataclass(frozen=True)
class Baseline:
    """The merge bases. `bases` has the last installed release first, then any release attempted since."""

    bases: list[Base]
    was_fully_installed: bool = False  # If so, an object of `bases[0]` that is missing was deleted.
    omitted: frozenset[Ref] = frozenset()  # Release objects that the admin deliberately left out.
    newest_version: Version | None = None  # The newest release that was installed, rather than just attempted.
    # The admin's own objects, as they were before a release shipped one of the same name.
    adopted: dict[Ref, Obj] = field(default_factory=dict, repr=False)
    # Objects with local changes, as they were when `uninstall` deleted them.
    uninstalled: dict[Ref, Obj] = field(default_factory=dict, repr=False)
