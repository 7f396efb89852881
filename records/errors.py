"""The mistakes that a user can mend. Anything else that is raised is a bug."""

from pathlib import Path


class UsageError(Exception):
    """The call is wrong: a missing path, an unusable setting, an output that is in the way."""


class DataError(Exception):
    """The data has a fault. It reads `file:line: what, and what to do`."""

    def __init__(self, problem: str, path: Path | None = None, line: int | None = None) -> None:
        place = ":".join(str(part) for part in (path, line) if part is not None)
        super().__init__(f"{place}: {problem}" if place else problem)
        self.problem, self.path, self.line = problem, path, line


class MalformedCall(DataError):
    """A function call that cannot be read, or not in one way only."""
