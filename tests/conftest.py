import signal

import pytest

pytest.register_assert_rewrite("harness")

from harness import command  # noqa: E402
from harness.cluster import Cluster  # noqa: E402
from harness.control_plane import ControlPlane  # noqa: E402
from harness.releases import REAL_RELEASES_DIRECTORY, REAL_RELEASES_VARIABLE  # noqa: E402


def pytest_addoption(parser):
    parser.addoption("--exhaustive", action="store_true", help="run every case, release and interruption")
    parser.addoption("--capture-states", action="store_true", help="have tests/e2e rewrite tests/captured")
    parser.addoption("--e2e-kubeconfig", help="a disposable cluster that runs real pods, for tests/e2e")
    parser.addoption(
        "--may-skip", action="append", metavar="TEXT", help="fail each skipped test whose reason has no such text"
    )


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report, allowed_reasons = (yield), item.config.getoption("--may-skip")
    if allowed_reasons and report.skipped and not any(text in str(report.longrepr) for text in allowed_reasons):
        report.outcome, report.longrepr = "failed", f"This skip was not expected: {report.longrepr}"
    return report


def pytest_configure():
    # A background process ignores SIGINT, and the commands under test would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--exhaustive"):
        items[:] = [item for item in items if not _is_exhaustive_only(item)]


def _is_exhaustive_only(item):
    is_further_case = item.get_closest_marker("first_case_only") and any(item.callspec.indices.values())
    return is_further_case or item.get_closest_marker("exhaustive")


@pytest.fixture(autouse=True)
def isolated_environment(monkeypatch, tmp_path):
    """Isolate in-process code from the ambient kubeconfig, cache and download URL."""
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "no-kubeconfig"))
    monkeypatch.setenv("OLM_UPGRADE_SOURCE", str(tmp_path / "no-source"))
    monkeypatch.setenv("OLM_UPGRADE_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)


@pytest.fixture(scope="session")
def control_plane(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("plane")) as started_control_plane:
        yield started_control_plane


@pytest.fixture
def cluster(control_plane, tmp_path):
    with Cluster(control_plane, tmp_path) as empty_cluster:
        yield empty_cluster


@pytest.fixture
def real_releases():
    if REAL_RELEASES_DIRECTORY is None:
        pytest.skip(
            f"needs OLM's real releases: set {REAL_RELEASES_VARIABLE} to a directory of TAG/crds.yaml and TAG/olm.yaml"
        )
    return REAL_RELEASES_DIRECTORY


@pytest.fixture
def real_release_cluster(cluster, real_releases):
    """Return `cluster` with OLM's real releases as its source."""
    cluster.source = real_releases
    return cluster


@pytest.fixture
def run_cli(tmp_path):
    """Return a function that runs the command line without a cluster and asserts its exit code."""

    def run_command(*arguments, code=0, **variables):
        return command.wait_for_exit(
            command.start_process(arguments, command.build_environment(tmp_path, **variables), cwd=tmp_path)
        ).expect(code)

    return run_command
