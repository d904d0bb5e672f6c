"""The input types of the Python API. Their fields mirror the CLI flags."""

import os
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from olm_upgrade.core.progress import Progress
from olm_upgrade.core.required_values import require_non_empty

type FilePath = str | os.PathLike[str]


@dataclass(frozen=True)
class Connection:
    """The cluster to connect to, the `timeout` of the run in seconds, and the `progress` callback."""

    kubeconfig: FilePath | None = None
    context: str | None = None
    timeout: float = 300
    progress: Progress | None = None
    stop: threading.Event | None = None  # Set it from another thread to end the run as Ctrl-C would.

    def __post_init__(self) -> None:
        kubeconfig = None if self.kubeconfig is None else os.fspath(self.kubeconfig)
        require_non_empty({"kubeconfig": kubeconfig, "context": self.context})


@dataclass(frozen=True)
class Target:
    """The target release, its source, and the options for applying it."""

    version: str | None = None
    source: FilePath | None = field(default=None, repr=False)
    from_version: str | None = None
    allow_downgrade: bool = False
    skip_checks: Sequence[str] = ()
    on_conflict: Literal["keep-local", "take-release"] | None = None
    patches: Sequence[FilePath] = ()
    image_mirrors: Mapping[str, str] = field(default_factory=dict)
    default_catalog: bool | None = None  # None: use the recorded option.
    reset_options: bool = False
    restore_missing: bool = False  # Also create the release's objects that this cluster omits.
    allow_reinstall: bool = False  # For a cluster file: whether a running operator's CSV may be deleted.
