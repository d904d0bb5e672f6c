"""Errors of the API client. No exception from `kubernetes` or `urllib3` propagates out of this package."""

import re

from olm_upgrade.core.errors import OlmUpgradeError

# The authorizer's denial message and RBAC's privilege escalation message. Each follows the object's name directly.
_RBAC_DENIAL = re.compile(
    r'(\S+ ("[^"]*" )?is )?forbidden: '
    r'(User "[^"]*" cannot \w+ (resource|path) |user "[^"]*" \(groups=.*\) is attempting to grant RBAC permissions)'
)


class ConfigError(OlmUpgradeError):
    """The kubeconfig or its credentials cannot be used."""


class Unreachable(OlmUpgradeError):
    """No response was received. If the request was a write, the server may still have applied it."""


class ApiError(OlmUpgradeError):
    def __init__(self, subject: str, status: int, detail: str, retry_after: float = 0) -> None:
        hint = (
            "Log in again, since the cluster rejected your credentials. Then check with kubectl."
            if status == 401
            else ""
        )
        super().__init__(f"{subject}: {detail}", hint)
        self.status = status
        self.detail = detail
        self.retry_after = retry_after

    @property
    def is_missing_permission(self) -> bool:
        """True if RBAC denied the request. Admission and platforms also return 403, with "denied" in `detail`."""
        return self.status == 403 and bool(_RBAC_DENIAL.match(self.detail)) and "denied" not in self.detail


class NotFound(ApiError):
    pass


class Conflict(ApiError):
    # An earlier attempt of the same request had no definite response, so the conflict may be with that attempt.
    follows_lost_response = False


class Forbidden(ApiError):
    pass


ERRORS_BY_STATUS: dict[int, type[ApiError]] = {403: Forbidden, 404: NotFound, 409: Conflict}
