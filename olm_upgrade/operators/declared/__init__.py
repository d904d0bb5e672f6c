"""The catalogs and operators of a cluster file: plan them, apply that plan, and export them."""

from olm_upgrade.operators.declared.declared_export import export_declared
from olm_upgrade.operators.declared.declared_plan import OperatorsPlan, plan_declared
from olm_upgrade.operators.declared.declared_run import DeclaredRun, OperatorsResult, apply_declared

__all__ = ["DeclaredRun", "OperatorsPlan", "OperatorsResult", "apply_declared", "export_declared", "plan_declared"]
