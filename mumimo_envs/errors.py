"""The error that every mistake in a user's input raises."""

import difflib
from collections.abc import Iterable, Mapping


class MumimoError(ValueError):
    """Bad input. The message names the cause and the fix, and the CLI prints it alone."""


class UnusedOptionError(MumimoError):
    """Options are set that other options, such as the kind of traffic, leave without effect."""

    def __init__(self, message: str, replacements: Mapping[str, object] | None = None) -> None:
        """`replacements` has an accepted value for each of those options."""
        super().__init__(message)
        self.replacements = dict(replacements or {})


class BatchingError(MumimoError):
    """The environment or the agent works only with one episode at a time. Scoring then does so."""


def make_unknown_name_error(what: str, name: object, known: Iterable[str]) -> MumimoError:
    """The error for a name that is not among `known`, with the nearest spelling."""
    choices = sorted(known)
    close = difflib.get_close_matches(str(name), choices, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    listing = f"Choose from: {', '.join(choices)}." if choices else "There are none."
    return MumimoError(f"Unknown {what} {name!r}.{hint} {listing}")
