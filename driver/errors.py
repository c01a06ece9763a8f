"""Every refusal that netkiln raises."""

from collections.abc import Iterable


class NetkilnError(Exception):
    """Base of every refusal."""


class ShapeError(NetkilnError):
    """A layer was given tensors, or attributes, that do not fit together."""

    layer: str | None = None
    line: str | None = None

    def __str__(self) -> str:
        where = f"{self.layer} ({self.line})" if self.line else self.layer
        return f"{where}: {super().__str__()}" if where else super().__str__()


class ModelFileError(NetkilnError):
    """A model or weight file is missing, damaged or uses something unsupported."""


class ScheduleError(NetkilnError):
    """A schedule is illegal, or was written for another network."""


class BuildError(NetkilnError):
    """A library could not be built, or a build could not be opened."""


class RunError(NetkilnError):
    """A compiled model was called wrongly, or failed."""


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """The end of a message about a name that is not among those `known`."""
    import difflib  # slow to import, and `--help` needs this module

    close = difflib.get_close_matches(str(name), known)
    return f"; did you mean {', '.join(map(repr, close))}?" if close else ""
