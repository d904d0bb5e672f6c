"""User-facing errors. Each class maps to one exit code of the CLI."""

CHANGES_FOUND = 4  # The exit code of `plan --check`, which is not an error.
_RETRY_HINT = "Run the same command again to continue."


class OlmUpgradeError(Exception):
    """The base class of user-facing errors. `message` states the cause and `hint` the next step."""

    exit_code = 1

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint


class UsageError(OlmUpgradeError):
    exit_code = 2


class Refused(OlmUpgradeError):
    """The run stopped with nothing changed."""

    exit_code = 3


class TimedOut(OlmUpgradeError):
    pass


class Stopped(OlmUpgradeError):
    """The run was interrupted or lost its lock. `Cancelled` is converted to this error at the API boundary."""

    def __init__(self, message: str = "interrupted", hint: str = _RETRY_HINT) -> None:
        super().__init__(message, hint)


class Cancelled(BaseException):
    """Aborts a run. Like KeyboardInterrupt, it derives from BaseException so that no error handler swallows it."""

    def __init__(self, reason: Stopped) -> None:
        super().__init__(reason.message)
        self.reason = reason
