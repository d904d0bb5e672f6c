"""The parsed content of a cluster file."""

from dataclasses import dataclass, field

from olm_upgrade.core.objects import Obj
from olm_upgrade.operators.declarations import DeclaredCatalog, DeclaredOperator

# The source name of the file's patches in the record. It is constant,
# so that moving or renaming the file changes nothing on the cluster.
PATCHES_NAME = "the cluster file"


@dataclass(frozen=True)
class DeclaredOlm:
    version: str | None = None  # None: the newest release known to be good.
    default_catalog: bool | None = None  # None: not specified in the file.
    image_mirrors: dict[str, str] = field(default_factory=dict)
    patches: list[Obj] = field(default_factory=list, repr=False)  # In the record's format.


@dataclass(frozen=True)
class ClusterFile:
    olm: DeclaredOlm | None = None  # None: do not change OLM.
    catalogs: list[DeclaredCatalog] = field(default_factory=list)
    operators: list[DeclaredOperator] = field(default_factory=list)
