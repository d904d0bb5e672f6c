import json
import subprocess
import sys

import pytest

import olm_upgrade
from harness.control_plane import find_free_port, write_kubeconfig
from harness.releases import SAMPLES
from olm_upgrade.cli import cli
from olm_upgrade.cli.terminal import Line, Terminal, sanitize_text
from olm_upgrade.core.progress import Event
from olm_upgrade.releases.source import DEFAULT_SOURCE


def test_versions_classifies_each_known_release(run_cli):
    releases = {
        v["version"]: v for v in run_cli("versions", "-o", "json", OLM_UPGRADE_SOURCE=DEFAULT_SOURCE).json["versions"]
    }
    assert len(releases) == 38
    assert [releases[v]["verdict"] for v in ("v0.46.0", "v0.28.0", "v0.36.0")] == [
        "recommended",
        "good",
        "known defect",
    ]
    assert "needs cert-manager" in releases["v0.36.0"]["defects"]


def test_versions_lists_the_releases_in_a_directory(run_cli):
    assert [line.split()[0] for line in run_cli("versions", "--source", SAMPLES).out.splitlines()] == [
        "VERSION",
        "v0.92.0",
        "v0.91.0",
        "v0.90.0",
    ]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["plan", "banana"], "'banana' is not an OLM version"),
        (["plan", "--timeout", "soon"], "not a duration"),
        (["plan", "--skip-check", "everything"], "not a check that can be skipped"),
        (["plan", "--on-conflict", "maybe"], "keep-local"),
        (["apply", "v0.90.0", "--plan", "file"], "takes the version and the options from its file"),
        (["apply", "--file", ""], "--file must be a non-empty string"),
        (["status", "--package", "etcd"], "require --wait"),
    ],
)
def test_wrong_usage_exits_2(run_cli, tmp_path, arguments, cause):
    config = write_kubeconfig(tmp_path / "config", {"down": ({"server": f"http://127.0.0.1:{find_free_port()}"}, {})})
    assert cause in run_cli(*arguments, code=2, KUBECONFIG=config, OLM_UPGRADE_SOURCE=SAMPLES).err


def test_an_error_is_json_too_when_json_was_asked_for(run_cli):
    result = run_cli("status", "-o", "json", code=1)
    assert result.json["schemaVersion"] == 1
    assert "no current context" in result.json["error"]["message"] and result.json["error"]["exitCode"] == 1


def test_help_imports_no_heavy_library():
    code = (
        "import sys, olm_upgrade.cli; print(*{'kubernetes', 'yaml', 'rich', 'requests', 'deepdiff'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "\n"


def test_text_from_the_cluster_cannot_inject_terminal_control_characters():
    assert sanitize_text("a\x1b[2Jb\rc\u202ed\n+ forged") == "a\\x1b[2Jb\\rc\\u202ed\n  + forged"


@pytest.mark.parametrize("separator", ["\n", "\r", "\r\n", "\n\t\u00a0", "\x0b", "\x85", "\u2028"])
def test_text_from_the_cluster_cannot_issue_a_ci_command(capsys, separator):
    text = separator.join(["::error::a", "::stop-commands::b", "c ###[error]d ##vso[task.complete]"])
    terminal = Terminal("text", verbose=False)
    terminal.print_lines([Line(text, "red"), *map(Line, text.splitlines())])
    terminal.print_markdown([Line(text)])
    terminal.report_progress(Event(level="step", message=text, context="test"))
    text_output = "".join(capsys.readouterr())
    terminal.print_json({"rule": text})
    json_output = capsys.readouterr().out

    assert json.loads(json_output)["rule"] == text
    for line in (text_output + json_output).splitlines():
        assert not line.lstrip().startswith("::") and "##[" not in line and "##vso[" not in line


@pytest.mark.parametrize("target", [{"version": "v0.90.0"}, {"allow_downgrade": True}, {"default_catalog": False}])
def test_python_refuses_an_option_beside_a_saved_plan(tmp_path, target):
    connection = olm_upgrade.Connection(kubeconfig=tmp_path / "missing")
    with pytest.raises(olm_upgrade.UsageError, match="takes the version"):
        olm_upgrade.apply(olm_upgrade.Target(**target), connection, saved_plan=tmp_path / "saved.plan")


def test_shell_completion_offers_commands_and_versions(run_cli):
    def complete(words, index):
        return run_cli(_OLM_UPGRADE_COMPLETE="bash_complete", COMP_WORDS=words, COMP_CWORD=index).out.split()

    assert complete("olm-upgrade ap", 1) == ["plain,apply"]
    assert complete("olm-upgrade apply v0.46", 2) == ["plain,v0.46.0"]


def test_version_and_examples_in_help(run_cli):
    assert run_cli("--version").out.startswith("olm-upgrade, version ")
    assert all("Example" in run_cli(name, "--help").out for name in cli.commands)
