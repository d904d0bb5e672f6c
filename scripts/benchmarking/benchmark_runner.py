"""Run shell commands against the benchmark cluster, and print a table row for each comparison."""

import argparse
import os
import re
import statistics
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

TABLE_HEADER = (
    "| Work | Ours, s | Range | Peer, s | Range | Times as fast | Requests | Ours, MB | Peer, MB |\n|---" + "|--:" * 8
) + "|"
UNINSTALL_COMMAND = "olm-upgrade uninstall --delete-crds --yes"
_REQUEST_LOG_PATTERN = re.compile(r"(?m)^[A-Z]+ /.*\n")  # A request line in the -v log.
_TIMER_COMMAND = [sys.executable, "-S", str(Path(__file__).with_name("stopwatch.py"))]


def build_api_command(call: str) -> str:
    return f"python -c 'import olm_upgrade as o; o.{call}'"


@dataclass(frozen=True)
class Sample:
    seconds: float
    megabytes: float = 0
    request_count: int = 0  # Counted only for commands that have -v.


class BenchmarkRunner:
    def __init__(self, options: argparse.Namespace, temp_directory: Path) -> None:
        self.options, self.temp_directory = options, temp_directory
        self.old_release, self.new_release = (options.source.resolve() / tag for tag in (options.old, options.new))
        self.env = os.environ | {
            "KUBECONFIG": str(options.kubeconfig),
            "OLM_UPGRADE_SOURCE": str(self.new_release.parent),
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        }

    def run_command(self, shell_command: str) -> Sample:
        process = subprocess.run(
            [*_TIMER_COMMAND, shell_command], env=self.env, input="", capture_output=True, text=True
        )
        if process.returncode:
            sys.exit(
                f"{shell_command} exited with {process.returncode}:\n{_REQUEST_LOG_PATTERN.sub('', process.stderr)}"
            )
        seconds, kilobytes = map(float, process.stdout.split())
        return Sample(seconds, kilobytes / 1024, len(_REQUEST_LOG_PATTERN.findall(process.stderr)))

    def compare_commands(
        self,
        label: str,
        command: str,
        baseline_command: str = "",
        prepare: Callable[[], object] = lambda: None,
        quick: bool = False,
        rounds: int | None = None,
        measure: Callable[[str], Sample] | None = None,
    ) -> None:
        """Time `command` and `baseline_command`, alternating for equal conditions, and print a row named `label`."""
        samples: dict[str, list[Sample]] = {
            shell_command: [] for shell_command in (command, baseline_command) if shell_command
        }
        for _ in range(rounds or self.options.rounds * (3 if quick else 1)):
            for shell_command, command_samples in samples.items():
                prepare()
                command_samples.append((measure or self.run_command)(shell_command))
        own_samples, baseline_samples = samples[command], samples.get(baseline_command, [])
        ratio = (
            f"{_get_median_seconds(baseline_samples) / _get_median_seconds(own_samples):.2f}"
            if baseline_samples
            else ""
        )
        memory = (
            round(max((sample.megabytes for sample in series), default=0)) for series in (own_samples, baseline_samples)
        )
        cells = [
            label,
            *_format_timings(own_samples),
            *_format_timings(baseline_samples),
            ratio,
            own_samples[-1].request_count,
            *memory,
        ]
        print(f"| {' | '.join(str(cell or '-') for cell in cells)} |", flush=True)


def _get_median_seconds(samples: list[Sample]) -> float:
    return statistics.median(sample.seconds for sample in samples)


def _format_timings(samples: list[Sample]) -> tuple[str, str]:
    seconds = [sample.seconds for sample in samples]
    return (f"{_get_median_seconds(samples):.3f}", f"{min(seconds):.2f}-{max(seconds):.2f}") if samples else ("", "")
