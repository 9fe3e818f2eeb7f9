"""The user's names for an array's axes. They are never guessed."""

import difflib

from mumimo_envs.channels.recorded.variable import Variable
from mumimo_envs.errors import MumimoError

#: The axes of one episode, in the order that the simulator wants them.
EPISODE_AXES = ("time", "user", "antenna")
#: The axis of length 2 that holds the real and then the imaginary part.
COMPLEX = "complex"
_MEANINGFUL = (*EPISODE_AXES, COMPLEX)
_OTHERS = ("subcarrier", "drop")
_COMPLEX_SPELLINGS = {"reim", "re_im", "re/im", "ri", "iq", "realimag", "real_imag", "real/imag"}
_HELP = (
    f"Use user, antenna and time, and {COMPLEX} for a real/imaginary axis. Any other name, such "
    "as drop or subcarrier, gives separate episodes. Axes of length 1 may be left out."
)


def parse_axes(text: str) -> tuple[str, ...]:
    """The names in a list such as "time,user,antenna"."""
    words = [word.strip().lower() for word in text.split(",")]
    names = tuple(COMPLEX if word in _COMPLEX_SPELLINGS else word for word in words)
    if "" in names or len(set(names)) < len(names):
        raise MumimoError(f"axes={text!r} must be different names, separated by commas. {_HELP}")
    absent = [name for name in _MEANINGFUL if name not in names]
    for name in (name for name in names if name not in _MEANINGFUL):
        # Any name is valid, so a misspelt time axis would quietly freeze the channels.
        meant = [word for word in absent if word in name]
        if meant := meant or difflib.get_close_matches(name, absent, n=1, cutoff=0.75):
            raise MumimoError(
                f"axes={text!r} has {name!r} but no {meant[0]!r}. Write {meant[0]!r} if that is "
                "what it is, or else choose a name less like it."
            )
    return names


def get_axis_lengths(names: tuple[str, ...], variable: Variable, what: str) -> dict[str, int]:
    """Each name's length, in order. `what` says where the variable is, for an error."""
    shapes = _list_shapes(variable, len(names))
    if len(shapes) != 1:
        if not names:
            problem = "Name its axes in that order"
        elif shapes:
            problem = f"axes={','.join(names)!r} could mean several of them. Name every axis"
        else:
            problem = f"axes={','.join(names)!r} has {len(names)} name(s). Give one for each axis"
        raise MumimoError(
            f"The shape of {what} is {variable.shape}. {problem}, for example "
            f'axes="{_make_example(variable)}". {_HELP}'
        )
    lengths = dict(zip(names, shapes.pop(), strict=True))
    unnamed = [name for name in ("user", "antenna") if name not in names]
    # They may be left out at length 1, but not beside a name that could stand for them.
    others = [name for name in names if name not in (*_MEANINGFUL, *_OTHERS) and lengths[name] > 1]
    if unnamed and others:
        raise MumimoError(
            f"The shape of {what} is {variable.shape}, and axes={','.join(names)!r} does not say "
            f"which axis is {unnamed[0]!r}. If it is {others[0]!r}, rename that. If there is one "
            f"{unnamed[0]}, call {others[0]!r} drop, or name an axis of length 1 {unnamed[0]!r}."
        )
    if lengths.get(COMPLEX, 2) != 2:
        raise MumimoError(
            f"The shape of {what} is {variable.shape}, so its {COMPLEX} axis has length "
            f"{lengths[COMPLEX]}. It must have length 2: the real and the imaginary part."
        )
    return lengths


def _list_shapes(variable: Variable, count: int) -> set[tuple[int, ...]]:
    """Every shape with `count` axes that the variable has, give or take axes of length 1."""
    shape = variable.shape
    if count > len(shape):
        return {shape + (1,) * (count - len(shape))} if variable.from_matlab else set()
    shapes = {shape} if count else set()
    for _ in range(len(shape) - count):
        shapes = {s[:i] + s[i + 1 :] for s in shapes for i in range(len(s)) if s[i] == 1}
    return shapes


def _make_example(variable: Variable) -> str:
    count = max(sum(length > 1 for length in variable.shape), 2)
    others = [*_OTHERS, *(f"other{i}" for i in range(count))]
    return ",".join([*others[: max(count - 3, 0)], *EPISODE_AXES[-count:]])
