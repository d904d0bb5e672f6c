"""The product as users get it: outside the checkout, and through install.sh."""

import os
import shutil
import subprocess
import sys

import pytest

from harness import command
from harness.cluster import CATALOG
from harness.releases import MIDDLE, OLD, ROOT, SAMPLES, load_sample

SCRIPT = ROOT / "scripts" / "install.sh"
TOOLS = ("bash", "cat", "cksum", "cut", "dirname", "git", "mkdir", "touch", "uname")


def get_pip_settings():
    """Return only the environment variables that pip needs to reach the package index."""
    names = ("PIP_", "SSL_", "REQUESTS_", "XDG_CONFIG")
    return {
        name: value for name, value in os.environ.items() if name.startswith(names) or name.lower().endswith("_proxy")
    }


def copy_checkout(directory):
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, directory)
    shutil.copytree(ROOT / "olm_upgrade", directory / "olm_upgrade", ignore=shutil.ignore_patterns("__pycache__"))
    return directory


@pytest.fixture
def minimal_path(tmp_path):
    """Return a PATH directory with no kubectl, no olm-upgrade and, until a test adds a symlink, no Python."""
    (directory := tmp_path / "bin").mkdir()
    for tool in TOOLS:
        (directory / tool).symlink_to(shutil.which(tool))
    return directory


def run_piped_script(cluster, *arguments, code=0, **variables):
    with SCRIPT.open() as script:
        process = command.start_process(
            ["-s", *arguments], cluster.build_environment(**variables), ["bash"], stdin=script, cwd=cluster.directory
        )
        return command.wait_for_exit(process, 400).expect(code)


def test_a_built_wheel_upgrades_a_cluster(cluster, tmp_path_factory):
    source, venv_directory = copy_checkout(tmp_path_factory.mktemp("source")), cluster.directory / "venv"
    subprocess.run(
        [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", cluster.directory, source], check=True
    )
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv_directory], check=True)
    (wheel,) = cluster.directory.glob("*.whl")
    subprocess.run(
        [
            sys.executable,
            "-m",
            "pip",
            "--python",
            venv_directory / "bin" / "python",
            "install",
            "--quiet",
            "--no-compile",
            wheel,
        ],
        check=True,
    )
    shutil.rmtree(source)
    cluster.install(OLD)
    process = command.start_process(
        ["apply", MIDDLE, "--yes"],
        cluster.build_environment(),
        [venv_directory / "bin" / "olm-upgrade"],
        cwd=cluster.directory,
    )
    assert "OLM v0.91.0 is running" in command.wait_for_exit(process).expect(0).out
    assert not list(venv_directory.rglob("harness")) and list(venv_directory.rglob("olm_upgrade/py.typed"))


@pytest.mark.exhaustive
def test_piped_to_bash_with_no_kubectl_it_installs_the_product_from_git_and_then_olm(
    cluster, minimal_path, tmp_path_factory
):
    repository = copy_checkout(tmp_path_factory.mktemp("repository"))
    for step in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-m", "all"],
    ):
        subprocess.run(["git", *step], cwd=repository, check=True, capture_output=True)
    (minimal_path / "python3").symlink_to(os.path.realpath(sys.executable))
    settings = get_pip_settings() | {"PATH": minimal_path, "OLM_UPGRADE_GIT_URL": f"file://{repository}"}
    assert "OLM v0.90.0 is running" in run_piped_script(cluster, "0.90.0", SAMPLES, **settings).out

    cluster.proxy.requests.clear()
    refusal = run_piped_script(cluster, MIDDLE, SAMPLES, code=1, **settings).err
    assert "OLM v0.90.0 is already installed" in refusal and cluster.proxy.writes == []
    upgrade = refusal.partition("To upgrade it: ")[2].strip()
    result = command.wait_for_exit(
        command.start_process(["-c", f"{upgrade} --yes"], cluster.build_environment(PATH=minimal_path), ["bash"])
    )
    assert "OLM v0.91.0 is running" in result.expect(0).out
    downgrade = (
        run_piped_script(cluster, OLD, SAMPLES, code=1, **settings).err.partition("To downgrade it: ")[2].strip()
    )
    result = command.wait_for_exit(
        command.start_process(["-c", f"{downgrade} --yes"], cluster.build_environment(PATH=minimal_path), ["bash"])
    )
    assert "OLM v0.90.0 is running" in result.expect(0).out


def test_the_install_script_completes_a_partial_install_forwards_flags_and_is_idempotent(cluster):
    partial = load_sample(OLD)
    partial.objects = partial.objects[:-4]
    cluster.install(partial, wait=False)
    run_piped_script(cluster, OLD, "--no-default-catalog")
    assert cluster.is_healthy() and cluster.api.get(*CATALOG) is None
    assert "Nothing to change" in run_piped_script(cluster, OLD, f"file://{SAMPLES}").out


def test_the_install_script_reports_a_missing_prerequisite_in_one_line(cluster, minimal_path):
    assert run_piped_script(cluster, code=1).err.startswith("usage: install.sh VERSION")
    assert run_piped_script(cluster, OLD, code=1, PATH=minimal_path).err.startswith(
        "olm-upgrade is not installed: set OLM_UPGRADE_GIT_URL"
    )
    from_checkout = command.wait_for_exit(
        command.start_process([SCRIPT, OLD], cluster.build_environment(PATH=minimal_path), ["bash"])
    ).expect(1)
    assert from_checkout.err == "olm-upgrade needs uv, or Python 3.15 or newer with venv, and neither was found.\n"


@pytest.mark.exhaustive
def test_the_action_works_with_no_python_on_the_path(cluster, minimal_path, tmp_path_factory):
    (minimal_path / "chmod").symlink_to(shutil.which("chmod"))
    files = {name: cluster.directory / name for name in ("GITHUB_PATH", "GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY")}
    variables = cluster.build_environment(
        **get_pip_settings(),
        **files,
        PATH=minimal_path,
        PYTHON=os.path.realpath(sys.executable),
        RUNNER_TEMP=cluster.directory / "runner temp",
        GITHUB_ACTION_PATH=copy_checkout(tmp_path_factory.mktemp("action")),
        VERSION=OLD,
    )
    command.wait_for_exit(command.start_process([], variables, [ROOT / "scripts" / "action-install.sh"]), 400).expect(0)
    variables["PATH"] += os.pathsep + files["GITHUB_PATH"].read_text().strip()
    command.wait_for_exit(command.start_process([], variables, [ROOT / "scripts" / "action.sh"])).expect(0)
    assert files["GITHUB_OUTPUT"].read_text() == "version=v0.90.0\nchanged=true\n"
