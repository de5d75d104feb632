"""The exceptions. The extension module raises them by name."""

from collections.abc import Sequence


class Error(Exception):
    """A failure, with its cause and, where one is known, its remedy."""

    def __init__(
        self, reason: str, remedy: str | None = None, places: Sequence[str] = (), code: str | None = None
    ) -> None:
        super().__init__(reason, remedy, places, code)
        self.reason = reason
        self.remedy = remedy
        self.places = tuple(places)
        """The file, node or stage in which it arose, outermost first."""
        self.code = code
        """That of the problem that `check` would list, where there is one."""

    def __str__(self) -> str:
        return "\n  ".join([*self.places, self.reason, *([f"help: {self.remedy}"] if self.remedy else [])])


class InvalidError(Error, ValueError):
    """A model, an option or a value is wrong."""


class InputError(InvalidError):
    """The inputs' names, types or shapes do not fit the engine."""


class UnsupportedError(Error, NotImplementedError):
    """The request is valid, but Tilewright cannot do it."""


class MachineError(Error, RuntimeError):
    """The machine lacks something: a file, a compiler, a driver, a CPU feature, memory."""


class InternalError(Error, RuntimeError):
    """A bug in Tilewright."""
