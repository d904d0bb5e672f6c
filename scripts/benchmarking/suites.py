"""Benchmark suites for OLM itself. Each sets up the cluster state that it needs; its name is a value of --only."""

import itertools
import json
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

from benchmarking import kubectl_scripts, load, operator_suites, relay
from benchmarking.benchmark_runner import UNINSTALL_COMMAND, BenchmarkRunner, Sample, build_api_command


def _install_with_kubectl(bench: BenchmarkRunner, release: Path) -> None:
    bench.run_command(
        f"{UNINSTALL_COMMAND}\n{kubectl_scripts.build_apply_script(release)}\nolm-upgrade status --wait; sleep 3"
    )


def start(bench: BenchmarkRunner) -> None:
    for flag in ("--help", "--version"):
        bench.compare_commands(
            f"`{flag}`, beside `python -c pass`", f"olm-upgrade {flag}", "python -c pass", quick=True
        )


def offline(bench: BenchmarkRunner) -> None:
    base = shutil.copytree(bench.new_release, bench.temp_directory / "base")
    (base / "kustomization.yaml").write_text("resources: [crds.yaml, olm.yaml]")
    render, both_tags = (
        f"olm-upgrade render {bench.new_release.name}",
        f"{bench.old_release.name} {bench.new_release.name}",
    )
    bench.compare_commands("`render`, beside `kubectl kustomize`", render, f"kubectl kustomize {base}", quick=True)
    bench.compare_commands(
        "`mirror` of two releases", f"olm-upgrade mirror {both_tags} --to {bench.temp_directory}/mirror", quick=True
    )
    bench.compare_commands("`versions`", "olm-upgrade versions", quick=True)


def install(bench: BenchmarkRunner) -> None:
    tag = bench.new_release.name
    script = f"bash {bench.options.install_sh} {tag} {bench.new_release.parent}"
    bench.compare_commands(
        "Install, beside install.sh",
        f"olm-upgrade apply {tag} -y -v",
        script,
        lambda: bench.run_command(UNINSTALL_COMMAND),
    )


def upgrade(bench: BenchmarkRunner) -> None:
    command, baseline = (
        f"olm-upgrade apply {bench.new_release.name} -y -v",
        kubectl_scripts.build_upgrade_script(bench.new_release),
    )
    bench.compare_commands(
        "Upgrade, beside the kubectl steps", command, baseline, lambda: _install_with_kubectl(bench, bench.old_release)
    )


def idle(bench: BenchmarkRunner) -> None:
    tag, steps = bench.new_release.name, kubectl_scripts.build_upgrade_script(bench.new_release)
    bench.run_command(f"olm-upgrade apply {tag} -y")
    bench.compare_commands(
        "`apply` with nothing to do, beside the kubectl steps", f"olm-upgrade apply {tag} -y -v", steps
    )
    bench.compare_commands("The same from Python", build_api_command(f'apply(o.Target("{tag}"))'), steps)
    bench.compare_commands(
        "`status`, beside three `kubectl get`", "olm-upgrade status -v", kubectl_scripts.STATUS_SCRIPT, quick=True
    )
    bench.compare_commands(
        "The same from Python", build_api_command("status()"), kubectl_scripts.STATUS_SCRIPT, quick=True
    )
    bench.compare_commands("`history`", "olm-upgrade history -v", quick=True)


def plan(bench: BenchmarkRunner) -> None:
    _install_with_kubectl(bench, bench.old_release)
    tag, baseline = bench.new_release.name, kubectl_scripts.build_diff_script(bench.new_release)
    command = f"olm-upgrade plan {tag} -v"
    bench.compare_commands("`plan`, beside `kubectl diff`", command, baseline, quick=True)
    bench.compare_commands("The same from Python", build_api_command(f'plan(o.Target("{tag}"))'), baseline, quick=True)
    for flag in ("--diff", f"--out {bench.temp_directory}/plan"):
        bench.compare_commands(f"The same with `{flag.split()[0]}`", f"{command} {flag}", baseline, quick=True)
    kubeconfig_json = subprocess.check_output(
        ["kubectl", "config", "view", "--minify", "--flatten", "-o", "json"], env=bench.env
    )
    with relay.start_latency_relay(
        json.loads(kubeconfig_json), bench.temp_directory / "slow", round_trip=0.05
    ) as relay_kubeconfig:
        commands = (f"KUBECONFIG={relay_kubeconfig} {shell_command}" for shell_command in (command, baseline))
        bench.compare_commands("`plan` with 50 ms added to each round trip", *commands)


def undo(bench: BenchmarkRunner) -> None:
    _install_with_kubectl(bench, bench.old_release)
    upgrade_command = f"olm-upgrade apply {bench.new_release.name} -y; sleep 3"
    bench.compare_commands(
        "`rollback`", "olm-upgrade rollback -y -v", prepare=lambda: bench.run_command(upgrade_command)
    )
    bench.compare_commands(
        "`uninstall --delete-crds`, beside `kubectl delete`",
        f"{UNINSTALL_COMMAND} -v",
        kubectl_scripts.build_uninstall_script(bench.new_release),
        lambda: _install_with_kubectl(bench, bench.new_release),
    )


def outage(bench: BenchmarkRunner) -> None:
    """Measure olm-operator's downtime. Needs a slow image pull, and --forget-image to remove the image from nodes."""

    def prepare() -> None:
        _install_with_kubectl(bench, bench.old_release)
        bench.run_command(bench.options.forget_image)

    def sample_downtime(shell_command: str) -> Sample:
        with load.measure_downtime(bench.options.kubeconfig) as measured:
            bench.run_command(shell_command)
        return Sample(measured[0])

    if bench.options.forget_image:
        commands = (
            f"olm-upgrade apply {bench.new_release.name} -y",
            kubectl_scripts.build_upgrade_script(bench.new_release),
        )
        bench.compare_commands("olm-operator's downtime with a slow pull", *commands, prepare, measure=sample_downtime)


def scale(bench: BenchmarkRunner) -> None:
    """Time commands on up to --namespaces namespaces. Discard the cluster afterwards.

    OLM's controllers are scaled to zero, because they would delete the copied CSVs.
    """
    _install_with_kubectl(bench, bench.old_release)
    bench.run_command(
        "olm-upgrade status --wait --catalog olm/operatorhubio-catalog; sleep 30"
    )  # For each packageserver.
    bench.run_command("kubectl scale -n olm deployment/olm-operator deployment/catalog-operator --replicas=0")
    tag, max_count, list_all_command = (
        bench.new_release.name,
        bench.options.namespaces,
        f"{kubectl_scripts.LIST_COMMAND} -A",
    )
    file = bench.temp_directory / "large.yaml"
    for first, last in itertools.pairwise((0, max_count // 10, max_count)):
        load.populate_namespaces(bench.options.kubeconfig, range(first, last))
        bench.run_command(f"olm-upgrade export > {file}")
        for label, command, baseline in (
            ("`operators list -A --outdated`", "olm-upgrade operators list -A --outdated -v", list_all_command),
            ("The same from Python", build_api_command("Operators().rows(all_namespaces=True, outdated=True)"), ""),
            ("`plan -f`", f"olm-upgrade plan -f {file} -v", ""),
            ("The same from Python", build_api_command(f'plan_file("{file}")'), ""),
            ("`export`", "olm-upgrade export -v", ""),
            ("`plan`", f"olm-upgrade plan {tag} -v", ""),
            ("`status`", "olm-upgrade status -v || [ $? = 1 ]", ""),
            ("`uninstall --dry-run`", "olm-upgrade uninstall --dry-run -v", ""),
        ):
            bench.compare_commands(f"{label}, {last:,} namespaces", command, baseline)
    bench.compare_commands(f"`uninstall`, {max_count:,} namespaces", "olm-upgrade uninstall --yes -v", rounds=1)


_ORDERED_SUITES = (start, offline, install, upgrade, idle, plan, undo, outage, *operator_suites.ORDERED_SUITES, scale)
SUITES: dict[str, Callable[[BenchmarkRunner], None]] = {suite.__name__: suite for suite in _ORDERED_SUITES}
