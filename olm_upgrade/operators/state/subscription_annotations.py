"""The annotations that a run writes on a Subscription, so that the next run can resume after an interruption."""

import json
from dataclasses import dataclass

from olm_upgrade.core.objects import get_nested
from olm_upgrade.operators.state.bundles import Bundle, parse_json_or_none
from olm_upgrade.operators.state.ranges import parse_semver

# The Subscription is Automatic, and was made Manual for the duration of a run so that each step can be checked.
PAUSED_ANNOTATION = "olm-upgrade/paused"
# The CSV that was rolled back. A later `approve --to` skips it.
FAILED_CSV_ANNOTATION = "olm-upgrade/failed"
REPLACEMENT_ANNOTATION = "olm-upgrade/swap"
# What the user added to the operator's ServiceAccounts, which an approved InstallPlan is about to overwrite.
ACCOUNT_ADDITIONS_ANNOTATION = "olm-upgrade/service-accounts"


@dataclass(frozen=True)
class CsvReplacement:
    """A replacement in progress: the CSV `remove` is deleted and `install` is installed. OLM never does this itself."""

    remove: str
    install: Bundle
    is_rollback: bool
    starting_csv: str  # The Subscription's original `spec.startingCSV`, restored afterwards.

    def encode(self) -> str:
        return json.dumps(
            {
                "remove": self.remove,
                "install": self.install.csv,
                "version": str(self.install.version or ""),
                "rollback": self.is_rollback,
                "startingCSV": self.starting_csv,
            }
        )

    @classmethod
    def decode(cls, text: str | None, package: str) -> CsvReplacement | None:
        fields = parse_json_or_none(text)
        if not (get_nested(fields, "remove") and get_nested(fields, "install")):
            return None
        return cls(
            remove=fields["remove"],
            install=Bundle(fields["install"], package, parse_semver(fields.get("version"))),
            is_rollback=bool(fields.get("rollback")),
            starting_csv=fields.get("startingCSV", ""),
        )
