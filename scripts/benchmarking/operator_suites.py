"""Benchmark suites for cluster files and operators. They need --packages from the default catalog."""

import json
import secrets
from collections.abc import Callable
from pathlib import Path

from benchmarking import kubectl_scripts, load
from benchmarking.benchmark_runner import UNINSTALL_COMMAND, BenchmarkRunner, build_api_command
from olm_upgrade import Connection, Operators

# OLM caches unpacked bundles, so every round after the first would skip the unpacking.
_CLEAR_BUNDLE_CACHE = "kubectl delete -n olm jobs,configmaps -l olm.managed=true"
_WAIT_FOR_PENDING_PLAN = (
    "kubectl wait -n $NS subscriptions --all --timeout=2m --for=condition=InstallPlanPending; sleep 6"
)


def _write_file(bench: BenchmarkRunner, name: str, content: dict[str, object]) -> Path:
    file = bench.temp_directory / f"{name}.yaml"
    file.write_text(json.dumps(content))
    return file


def _install_olm(bench: BenchmarkRunner) -> None:
    bench.run_command(f"olm-upgrade apply {bench.new_release.name} --yes --wait-for-catalog")


def _remove_namespaces(bench: BenchmarkRunner, names: list[str]) -> None:
    bench.run_command(f"kubectl delete namespace --ignore-not-found {' '.join(names)}; {_CLEAR_BUNDLE_CACHE}; sleep 3")


def _list_last_three_versions(bench: BenchmarkRunner, package: str) -> list[tuple[str, str]]:
    """Return (version, CSV name) for the last three default-channel versions of `package`, oldest first."""
    rows = Operators(Connection(bench.options.kubeconfig), "olm").versions(package)
    return [(row.version, row.csv) for row in rows if row.is_default_channel][2::-1]


def _recreate_subscriptions(bench: BenchmarkRunner, starting_csvs: dict[str, str]) -> None:
    """Create Manual Subscriptions for `starting_csvs` in a new namespace, exported to the commands as $NS."""
    _remove_namespaces(bench, [bench.env.get("NS", "none")])
    bench.env["NS"] = f"team-{secrets.token_hex(3)}"
    load.create_manual_subscriptions(bench.options.kubeconfig, bench.env["NS"], starting_csvs)


def from_empty(bench: BenchmarkRunner) -> None:
    tag, package = bench.new_release.name, bench.options.packages[0]
    operators = [{"package": package, "namespace": "operators"}]
    file = _write_file(bench, "one", {"olm": {"version": tag}, "operators": operators})
    bench.compare_commands(
        "An empty cluster to a running operator, beside install.sh and kubectl",
        f"olm-upgrade apply -f {file} -y -v",
        f"bash {bench.options.install_sh} {tag}"
        f" {bench.new_release.parent}\n{kubectl_scripts.build_subscribe_script(package)}",
        lambda: bench.run_command(f"{UNINSTALL_COMMAND}\n{bench.options.forget_image or ''}"),
    )
    bench.run_command(
        UNINSTALL_COMMAND
    )  # That operator watches all namespaces, so the next suites could not install it again.


def climb(bench: BenchmarkRunner) -> None:
    _install_olm(bench)
    versions = {package: _list_last_three_versions(bench, package) for package in bench.options.packages[:3]}

    def prepare() -> None:
        _recreate_subscriptions(bench, {package: releases[0][1] for package, releases in versions.items()})
        bench.run_command(f"olm-upgrade operators approve --starting-csv -n $NS --yes; {_WAIT_FOR_PENDING_PLAN}")

    targets = " ".join(f"{package}={releases[-1][0]}" for package, releases in versions.items())
    bench.compare_commands(
        "Three operators, two steps each, beside a loop that approves everything",
        f"olm-upgrade operators approve {targets} -n $NS -y -v",
        kubectl_scripts.build_approve_all_script("$NS", [releases[-1][1] for releases in versions.values()]),
        prepare,
    )
    _remove_namespaces(bench, [bench.env["NS"]])


def namespaces(bench: BenchmarkRunner) -> None:
    _install_olm(bench)
    packages = bench.options.packages[:10]
    operators = [{"package": name, "namespace": f"own-{name}", "watch": [f"own-{name}"]} for name in packages]
    names = [f"own-{name}" for name in packages]
    all_file, single_file = (
        _write_file(bench, f"{len(subset)}", {"operators": subset}) for subset in (operators, operators[:1])
    )
    apply_commands = (f"olm-upgrade apply -f {file} -y -v" for file in (all_file, single_file))
    label = f"{len(packages)} operators in a namespace each, beside"
    bench.compare_commands(f"{label} one", *apply_commands, lambda: _remove_namespaces(bench, names))
    bench.compare_commands(
        f"The kubectl steps for {label} one",
        kubectl_scripts.build_subscribe_per_namespace_script(packages),
        kubectl_scripts.build_subscribe_per_namespace_script(packages[:1]),
        lambda: _remove_namespaces(bench, names),
    )
    _remove_namespaces(bench, names)


def operators(bench: BenchmarkRunner) -> None:
    """Time each `operators` command, on the command line and from Python."""
    _install_olm(bench)
    package = bench.options.packages[0]
    (first, first_csv), *_ = _list_last_three_versions(bench, package)

    def time_cli_and_api(
        arguments: str, call: str, baseline: str = "", prepare: Callable[[], object] = lambda: None
    ) -> None:
        name = arguments.split()[0]
        bench.compare_commands(f"`operators {name}`", f"olm-upgrade operators {arguments} -n $NS -v", baseline, prepare)
        from_python = build_api_command(f"Operators(namespace=\"'$NS'\").{call}")
        bench.compare_commands("The same from Python", from_python, prepare=prepare)

    def build_setup(arguments: str) -> Callable[[], object]:
        return lambda: bench.run_command(f"olm-upgrade operators {arguments} -n $NS --yes; sleep 3")

    def create_subscription() -> None:
        _recreate_subscriptions(bench, {package: first_csv})
        bench.run_command(_WAIT_FOR_PENDING_PLAN)

    approve_script = kubectl_scripts.build_approve_all_script("$NS", [first_csv], at_most_once=True)
    time_cli_and_api(
        f"approve {package}={first} -y", f'approve({{"{package}": "{first}"}})', approve_script, create_subscription
    )
    bench.run_command(_WAIT_FOR_PENDING_PLAN)
    time_cli_and_api("list", "rows()", f"{kubectl_scripts.LIST_COMMAND} -n $NS")
    time_cli_and_api("explain", "explain()", f"{kubectl_scripts.LIST_COMMAND} -n $NS")
    time_cli_and_api(f"diff {package}", f'diff("{package}")')
    time_cli_and_api(f"versions {package}", f'versions("{package}")')
    time_cli_and_api("refresh -y", "refresh()")
    time_cli_and_api(f"pin {package} -y", f'pin("{package}")', prepare=build_setup(f"unpin {package}"))
    time_cli_and_api(f"unpin {package} -y", f'unpin("{package}")', prepare=build_setup(f"pin {package}"))
    time_cli_and_api(f"install {package} -y", f'install("{package}")', prepare=build_setup(f"uninstall {package}"))
    _time_file_commands(bench)
    time_cli_and_api(f"uninstall {package} -y", f'uninstall("{package}")', prepare=build_setup(f"install {package}"))

    def start_blocked_upgrade() -> None:
        create_subscription()
        bench.run_command(f"olm-upgrade operators approve {package}={first} -n $NS --yes; {_WAIT_FOR_PENDING_PLAN}")
        bench.run_command(kubectl_scripts.build_quota_blocked_upgrade_script("$NS", first_csv))

    time_cli_and_api(f"rollback {package} -y", f'rollback("{package}")', prepare=start_blocked_upgrade)
    _remove_namespaces(bench, [bench.env["NS"]])


def _time_file_commands(bench: BenchmarkRunner) -> None:
    file = bench.temp_directory / "exported.yaml"
    bench.run_command(f"olm-upgrade export > {file}")
    for label, arguments, call, baseline in (
        ("`export`", "export", "export()", ""),
        (
            "`plan -f`, beside `kubectl diff`",
            f"plan -f {file}",
            f'plan_file("{file}")',
            kubectl_scripts.build_diff_script(bench.new_release),
        ),
        ("`apply -f` with nothing to do", f"apply -f {file} -y", f'apply_file("{file}")', ""),
    ):
        bench.compare_commands(label, f"olm-upgrade {arguments} -v", baseline)
        bench.compare_commands("The same from Python", build_api_command(call))


ORDERED_SUITES = (from_empty, climb, namespaces, operators)
