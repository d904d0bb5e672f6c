"""Choose the OperatorGroup for a namespace's declared operators."""

from collections.abc import Sequence

from olm_upgrade.core.errors import Refused
from olm_upgrade.operators.decisions.blockers import get_required_install_modes
from olm_upgrade.operators.decisions.hints import format_command, join_names
from olm_upgrade.operators.decisions.package_index import ChannelEntry
from olm_upgrade.operators.declarations import DeclaredOperator
from olm_upgrade.operators.state.namespace_state import NamespaceState
from olm_upgrade.operators.state.olm_resources import get_install_modes

ALL_NAMESPACES = ("",)


def choose_target_namespaces(
    state: NamespaceState,
    declared: Sequence[DeclaredOperator],
    entries: Sequence[ChannelEntry | None],
    prefers_own_namespace: bool,
) -> tuple[str, ...] | None:
    """Return the OperatorGroup's target namespaces, or None if they are not known yet or it keeps its selector."""
    if len(state.groups) > 1:
        raise Refused(
            f"{state.name} has more than one OperatorGroup, so OLM does nothing there", format_command(state, "explain")
        )
    packages_by_targets = {
        _parse_watch(declaration.watch): declaration.package
        for declaration in declared
        if declaration.watch is not None
    }
    if len(packages_by_targets) > 1:
        raise Refused(
            f"{join_names(list(packages_by_targets.values()))} differ in `watch`,"
            " but a namespace has one OperatorGroup for all",
            "Give them the same `watch`, or a namespace each.",
        )
    desired = next(iter(packages_by_targets), None)
    if state.groups:
        undeclared = [
            operator.package
            for operator in state.operators
            if operator.package not in {declaration.package for declaration in declared}
        ]
        if desired and desired != state.target_namespaces and (undeclared or state.unowned_csvs):
            other_names = join_names(undeclared or [csv.name for csv in state.unowned_csvs])
            raise Refused(
                f"{state.groups[0].ref} watches {describe_target_namespaces(state.target_namespaces)}, and serves"
                f" {other_names} too",
                "Leave `watch` out, or use another namespace.",
            )
        return desired or state.target_namespaces
    if desired or None in entries:
        return desired
    own_namespace = (state.name,)
    for target_namespaces in (
        (own_namespace, ALL_NAMESPACES) if prefers_own_namespace else (ALL_NAMESPACES, own_namespace)
    ):
        if all(
            get_required_install_modes(state.name, target_namespaces) <= get_install_modes(entry.channel.head_spec)
            for entry in entries
            if entry
        ):
            return target_namespaces
    raise Refused(
        f"no OperatorGroup for all namespaces, or for {state.name} alone, fits"
        f" {join_names([d.package for d in declared])}",
        "Name the namespaces in `watch`, or give each operator a namespace of its own.",
    )


def describe_target_namespaces(target_namespaces: Sequence[str] | None) -> str:
    if target_namespaces is None:
        return "the namespaces that its selector chooses"
    return "all namespaces" if tuple(target_namespaces) == ALL_NAMESPACES else join_names(list(target_namespaces))


def _parse_watch(watch: Sequence[str]) -> tuple[str, ...]:
    return ALL_NAMESPACES if "*" in watch else tuple(sorted(set(watch)))
