"""Terminal layout: wrapping, hints and summaries."""

import fcntl
import os
import pty
import struct
import termios

import pytest

from harness import command
from harness.releases import OLD, SAMPLES
from olm_upgrade.cli.hint_view import format_hint
from olm_upgrade.cli.line_wrap import shorten_text, wrap_text
from olm_upgrade.manifests.merge import Difference
from olm_upgrade.manifests.summaries import describe_field, describe_kept_changes


def run_on_terminal(tmp_path, columns, *arguments):
    master_fd, slave_fd = pty.openpty()
    fcntl.ioctl(slave_fd, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
    process = command.start_process(
        arguments, command.build_environment(tmp_path, NO_COLOR=1), stdout=slave_fd, stderr=slave_fd
    )
    os.close(slave_fd)
    screen = b""
    with pytest.raises(OSError):
        while True:
            screen += os.read(master_fd, 4096)
    os.close(master_fd)
    process.wait()
    return screen.decode().splitlines()


def test_a_terminal_gets_whole_words_and_a_pipe_whole_lines(run_cli, tmp_path):
    arguments = ("apply", OLD, "--plan", "file")
    piped, terminal_lines = run_cli(*arguments, code=2).err, run_on_terminal(tmp_path, 40, *arguments)
    assert max(map(len, piped.splitlines())) > 40 >= max(map(len, terminal_lines))
    assert " ".join(terminal_lines).split() == piped.split()


def test_a_document_is_not_wrapped_on_a_terminal(run_cli, tmp_path):
    for arguments in (("render", OLD, "--source", SAMPLES), ("schema",)):
        assert run_on_terminal(tmp_path, 20, *arguments) == run_cli(*arguments).out.splitlines()


def test_a_wrapped_row_continues_under_its_last_column_if_there_is_room():
    row = "~ Deployment a  image, read-only root, + mount /tmp"
    assert wrap_text(row, 40) == "~ Deployment a  image, read-only root,\n                + mount /tmp"
    assert wrap_text(row, 30) == "~ Deployment a  image,\n  read-only root, + mount /tmp"


@pytest.mark.parametrize(
    "line",
    [
        "    {}",
        "    $ {}",
        "    or $ {}",
        "Next step: If nothing uses those, delete them: {}",
        "Next step: Have it made again with `{}`, and wait.",
    ],
)
def test_a_command_is_never_wrapped(line):
    command_line = "kubectl delete crd infrastructures.config.openshift.io --wait"
    assert command_line in wrap_text(line.format(command_line), 30)


def test_our_own_command_is_not_wrapped_when_it_is_named_by_its_path():
    command_line = "/opt/venv/bin/olm-upgrade apply v0.46.0 --source mirror"
    assert command_line in wrap_text(f"Next step: To upgrade it: {command_line}", 30)


def test_a_cell_is_truncated_at_the_end_of_a_word():
    assert shorten_text("cannot pull olm-operator image\nmore", 22) == "cannot pull ..."


@pytest.mark.parametrize(
    ("hint", "expected_lines"),
    [
        ("", []),
        ("Add --yes.", ["Next step: Add --yes."]),
        ("Raise it.\nRolled back: OLM runs.", ["Rolled back: OLM runs.", "Next step: Raise it."]),
        ("Rolled back: OLM runs.", ["Rolled back: OLM runs."]),
        ("The rollback failed too: a\n  b\nRun it.", ["The rollback failed too: a", "  b", "Next step: Run it."]),
        ("kubectl get pods", ["Next step:", "kubectl get pods"]),
    ],
)
def test_a_hint_gives_the_state_and_then_the_next_step(hint, expected_lines):
    assert [line.text for line in format_hint(hint)] == expected_lines


def test_missing_pod_security_labels_are_named_together():
    labels = [f"pod-security.kubernetes.io/{mode}{end}" for mode in ("enforce", "warn") for end in ("", "-version")]
    kept = [Difference(("metadata", "labels", label), "a", None, "a") for label in labels]
    assert describe_kept_changes("Namespace", kept) == ["no Pod Security labels for enforce/warn"]


def test_a_rule_with_many_groups_has_a_short_name():
    assert describe_field("ClusterRole", ("rules", "a,b,c,d,e,f/x,y")) == "rule a,b,(4 more)/x,y"


def test_help_truncates_no_description(run_cli):
    assert "..." not in run_cli("--help").out.partition("Commands:")[2]
