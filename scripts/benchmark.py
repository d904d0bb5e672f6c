#!/usr/bin/env python3
"""Benchmark olm-upgrade against the alternatives. It installs and removes OLM, so use a disposable cluster.

docs/performance.md has the method and the results.
"""

import argparse
import compileall
import tempfile
from pathlib import Path

from benchmarking.benchmark_runner import TABLE_HEADER, BenchmarkRunner
from benchmarking.suites import SUITES

import olm_upgrade


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("install_sh", type=Path, help="upstream's install.sh")
    parser.add_argument("--kubeconfig", type=Path, required=True, help="a disposable cluster that runs real pods")
    parser.add_argument("--source", type=Path, required=True, help="a directory with both releases")
    parser.add_argument("--old", default="v0.28.0")
    parser.add_argument("--new", default="v0.46.0")
    parser.add_argument("--rounds", type=int, default=5, help="rounds per comparison; tripled for fast commands")
    parser.add_argument("--namespaces", type=int, default=2000)
    parser.add_argument("--forget-image", metavar="COMMAND", help="removes the images under test from the nodes")
    parser.add_argument(
        "--packages", nargs="+", required=True, help="ten of the default catalog; the first three have three versions"
    )
    parser.add_argument("--only", nargs="+", choices=SUITES, default=SUITES)
    options = parser.parse_args()
    compileall.compile_dir(Path(olm_upgrade.__file__).parent, quiet=1)  # As pip does, but for an editable install.
    print(TABLE_HEADER)
    with tempfile.TemporaryDirectory() as temp_directory:
        bench = BenchmarkRunner(options, Path(temp_directory))
        for name in options.only:
            SUITES[name](bench)


if __name__ == "__main__":
    main()
