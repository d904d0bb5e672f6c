"""Run the command line in a process forked with its modules preloaded, because imports take half of a short run.

The process has no pipes to interact with. Tests of signals, terminals and startup use `command.start_process`.
"""

import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

_FORK_CONTEXT = multiprocessing.get_context("forkserver")
_PRELOADED_MODULES = ("cli", "api", "file_api", "operators.commands", "manifests.differences", "cli.cluster_file_view")
_FORK_CONTEXT.set_forkserver_preload(
    ["platformdirs", "durationpy", *(f"olm_upgrade.{name}" for name in _PRELOADED_MODULES)]
)


class ForkedCommand:
    """The subset of the Popen interface that `command.wait_for_exit` needs."""

    def __init__(self, arguments, env, cwd):
        self._output_directory = tempfile.mkdtemp(prefix="olm-upgrade-test-")
        self._process = _FORK_CONTEXT.Process(
            target=_run_cli, args=(list(map(str, arguments)), env, cwd, self._output_directory)
        )
        for name in ("out", "err"):
            Path(self._output_directory, name).touch()
        self._process.daemon = True  # A process leaked by a failed test must not block pytest's exit.
        self._process.start()
        self.kill = self._process.kill

    def communicate(self, timeout=None):
        self._process.join(timeout)
        self.returncode = self._process.exitcode
        if self.returncode is None:
            raise subprocess.TimeoutExpired("olm-upgrade", timeout)
        outputs = tuple(Path(self._output_directory, name).read_text() for name in ("out", "err"))
        shutil.rmtree(self._output_directory)
        return outputs


def _run_cli(arguments, env, cwd, output_directory):
    from olm_upgrade.cli import main

    for descriptor, name in enumerate(("out", "err"), start=1):
        os.dup2(os.open(Path(output_directory, name), os.O_WRONLY), descriptor)
    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd)
    sys.argv = ["__main__.py", *arguments]
    main()
