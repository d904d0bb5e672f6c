"""Run the command line as a user would: in a subprocess, isolated from this machine's configuration."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass

COMMAND = [sys.executable, "-m", "olm_upgrade"]


@dataclass
class CommandResult:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def text(self):
        return self.out + self.err

    def expect(self, code):
        assert self.code == code and "Traceback" not in self.err, f"exit {self.code}, not {code}\n{self.text}"
        return self


def build_environment(home_directory, **variables):
    """Return `variables` plus defaults that exclude the ambient kubeconfig and the default download URL."""
    defaults = {
        "HOME": home_directory,
        "KUBECONFIG": home_directory / "no-kubeconfig",
        "OLM_UPGRADE_SOURCE": home_directory / "no-source",
    }
    return {name: str(value) for name, value in {"PATH": os.environ["PATH"], **defaults, **variables}.items()}


def start_process(arguments, env, command=COMMAND, **options):
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    return subprocess.Popen([*command, *map(str, arguments)], env=env, text=True, **streams)


def wait_for_exit(process, timeout=400):
    try:
        out, err = process.communicate(timeout=timeout)
    except BaseException:
        process.kill()
        process.communicate()  # Close its pipes, which would otherwise fail the next test.
        raise
    return CommandResult(process.returncode, out, err)
