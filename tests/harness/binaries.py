"""Find or install the control plane's programs."""

import asyncio
import fcntl
import os
import subprocess
import sys
from pathlib import Path

from platformdirs import user_cache_path

PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager", "kubectl")


def ensure_conda_environment(name, *specs):
    """Install `specs` into the cached conda-forge environment `name` if needed, and return its bin directory."""
    prefix = user_cache_path("olm-upgrade-tests", ensure_exists=True) / name
    with open(f"{prefix}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / "complete").exists():
            subprocess.run([sys.executable, __file__, prefix, *specs], check=True)
            (prefix / "complete").touch()
    return prefix / "bin"


def find_programs():
    assets = os.environ.get("KUBEBUILDER_ASSETS")
    asset_programs = {name: Path(assets, name) for name in PROGRAMS if assets and Path(assets, name).exists()}
    if len(asset_programs) == len(PROGRAMS):
        return asset_programs
    # kubebuilder's assets have no controller manager.
    version = os.environ.get("OLM_UPGRADE_TEST_KUBERNETES", "1.34")
    specs = (f"kubernetes-server {version}.*", f"kubernetes-client {version}.*", "etcd")
    bin_directory = ensure_conda_environment(f"kubernetes-{version}", *specs)
    return {name: bin_directory / name for name in PROGRAMS} | asset_programs


async def _install(prefix, specs):
    import rattler

    records = await rattler.solve(["conda-forge"], list(specs), virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, target_prefix=prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(_install(Path(sys.argv[1]), sys.argv[2:]))
    os._exit(0)  # Exit this subprocess before rattler's threads can race the interpreter's shutdown.
