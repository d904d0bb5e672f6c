"""The `Upgradeable` condition is evaluated as in OLM's isOperatorUpgradeable."""

from datetime import UTC, datetime

import pytest

from olm_upgrade.operators.state.namespace_state import ClusterContext, build_namespace_state, parse_namespace_object


def build_conditions(status, **fields):
    return [{"type": "Upgradeable", "status": status, "reason": "Migrating", "observedGeneration": 2} | fields]


@pytest.mark.parametrize(
    ("spec", "status_conditions", "is_blocked"),
    [
        ({}, [], False),
        ({}, build_conditions("False"), True),
        ({}, build_conditions("Unknown"), False),
        ({}, build_conditions("False", type="Other"), False),
        ({}, build_conditions("True", observedGeneration=1), True),
        ({"conditions": build_conditions("False")}, build_conditions("True", observedGeneration=1), True),
        ({"conditions": build_conditions("True")}, build_conditions("False", observedGeneration=1), False),
        ({"overrides": build_conditions("True"), "conditions": build_conditions("False")}, [], False),
        ({"overrides": build_conditions("Unknown")}, build_conditions("True"), True),
    ],
)
def test_overrides_take_precedence_over_spec_and_status(spec, status_conditions, is_blocked):
    operator_condition = {
        "kind": "OperatorCondition",
        "metadata": {"name": "alpha.v1.0.0", "generation": 2},
        "spec": spec,
        "status": {"conditions": status_conditions},
    }
    state = build_namespace_state(
        "team", datetime.now(UTC), filter(None, [parse_namespace_object(operator_condition)]), ClusterContext(), None
    )
    assert bool(state.upgrade_blocks.get("alpha.v1.0.0")) == is_blocked
