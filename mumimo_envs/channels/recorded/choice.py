"""Which of a file's variables hold the channel."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase

from mumimo_envs.channels.recorded.axes import COMPLEX
from mumimo_envs.channels.recorded.nesting import Container
from mumimo_envs.channels.recorded.paths import make_natural_sort_key
from mumimo_envs.channels.recorded.variable import Variable, describe_contents, stack
from mumimo_envs.errors import MumimoError

#: One variable, or the real part and the imaginary part.
Choice = tuple[Variable, ...]

_COMPLEX_SUFFIXES = (("real", "imag"), ("re", "im"), ("r", "i"), ("i", "q"))
_FORMS = (
    'A channel is complex, a pair of real variables (variable="H_r,H_i"), or real with an axis '
    f'of length 2 named {COMPLEX} (axes="user,antenna,{COMPLEX}").'
)
_SAME_SHAPE = "Name only variables of the same shape."
_SEPARATOR = re.compile(r",(?![^{(]*[})])")  # A comma, but not that of H{1,2}.


def choose(
    source: str, variables: Sequence[Variable], requested: str | None, complex_axis: bool
) -> Choice:
    """The variables that `requested` names or, without it, the only ones that can be meant."""
    try:
        if requested:
            return _combine(*_find_requested(variables, requested), complex_axis)
        return _combine(_find_only_candidate(variables, complex_axis), None, complex_axis)
    except MumimoError as error:
        listed = describe_contents(
            {str(v): v for v in (*variables, *_list_nested(variables))}.values()
        )
        raise MumimoError(f"Cannot take channels from {source}: {error} {listed}") from None


def format_choice(choice: Choice) -> str:
    """The value of `variable` that names this choice."""
    return ",".join(variable.name for variable in choice if variable.name)


def _list_nested(variables: Sequence[Variable]) -> list[Variable]:
    return [
        inner
        for variable in variables
        if isinstance(variable, Container)
        for inner in variable.list_contents()
    ]


def _find_requested(variables: Sequence[Variable], requested: str) -> tuple[Choice, str | None]:
    """The variables that a list of names and patterns selects, and the list if it has a pattern."""
    by_name = {variable.name: variable for variable in variables if variable.name}
    # A struct's field is an HDF5 path in other tools, so both spellings work.
    by_name |= {v.name.replace(".", "/"): v for v in by_name.values() if v.from_matlab}

    def find(name: str) -> Variable:
        for variable in variables:
            if isinstance(variable, Container) and re.match(rf"{re.escape(variable.name)}\b", name):
                return variable.select(name)
        if name not in by_name:
            fix = "Name one of those below." if by_name else "Leave `variable` out."
            raise MumimoError(f"it has no variable {name!r}. {fix}")
        return by_name[name]

    words = [requested] if requested in by_name else _SEPARATOR.split(requested)
    words = [word.strip().removeprefix("/") for word in words]
    patterns = {word for word in words if word not in by_name and re.search(r"[*?]", word)}
    groups = [_expand_pattern(word, by_name) if word in patterns else [word] for word in words]
    selected = tuple(find(name) for names in groups for name in names)
    return selected, ",".join(words) if patterns else None


def _expand_pattern(pattern: str, by_name: Mapping[str, Variable]) -> list[str]:
    """The matching names in natural order. Snap_*/coeff also stands for coeff_re and coeff_im."""
    for alternatives in ([pattern], [f"{pattern}_{w}" for pair in _COMPLEX_SUFFIXES for w in pair]):
        keys = (
            key
            for key in by_name
            if any(fnmatchcase(key, alternative) for alternative in alternatives)
        )
        if names := {by_name[key].name for key in keys}:
            return sorted(names, key=make_natural_sort_key)
    raise MumimoError(f"no variable matches the pattern {pattern!r}.")


def _find_only_candidate(variables: Sequence[Variable], complex_axis: bool) -> Choice:
    """A plain matrix comes before what cells hold, and that before a scalar or a vector."""

    def select_matrices(choices: list[Choice]) -> list[Choice]:
        return [c for c in choices if sum(n > 1 for n in c[0].shape) >= 2 + complex_axis]

    plain = _list_candidates(variables, complex_axis)
    nested = (
        [] if select_matrices(plain) else _list_candidates(_list_nested(variables), complex_axis)
    )
    choices = select_matrices(plain) or select_matrices(nested) or plain or nested
    if not choices:
        numbers = [variable for variable in variables if variable.read is not None]
        if len(numbers) == 1:  # Its own fault says more.
            return (numbers[0],)
        raise MumimoError(f"no variable looks like a channel. {_FORMS}")
    if len(choices) > 1:
        raise MumimoError(
            f"{len(choices)} variables could be the channel. Name one, as in "
            f'variable="{format_choice(choices[0])}", or several of one shape to stack them.'
        )
    if choices[0] in plain:
        return choices[0]
    return _find_requested(variables, format_choice(choices[0]))[0]


def _list_candidates(variables: Sequence[Variable], complex_axis: bool) -> list[Choice]:
    numbers = [variable for variable in variables if variable.read is not None]
    real = [variable for variable in numbers if not variable.is_complex]
    if complex_axis:
        return [(variable,) for variable in real if 2 in variable.shape]
    return [*((variable,) for variable in numbers if variable.is_complex), *_find_pairs(real)]


def _find_pairs(real: Sequence[Variable]) -> Iterator[Choice]:
    """Variables of one shape whose names differ as H_r and H_i, or real_csi and imag_csi, do."""
    by_name = {variable.name.lower(): variable for variable in real}
    for name, variable in by_name.items():
        for first, second in _COMPLEX_SUFFIXES:
            for match in re.finditer(f"(?<![a-z]){first}(?![a-z])|{first}$", name):
                partner = by_name.get(name[: match.start()] + second + name[match.end() :])
                if partner is not None and partner.shape == variable.shape:
                    yield variable, partner


def _combine(selected: Choice, pattern: str | None, complex_axis: bool) -> Choice:
    """Two real variables are a pair of parts. A longer list or a `pattern` gains a first axis."""
    for variable in selected:
        variable.require_numbers()
    if len({variable.name for variable in selected}) < len(selected):
        raise MumimoError("a list must name two different variables, or more.")
    complex_count = sum(variable.is_complex for variable in selected)
    if len(selected) == 2 and not (pattern or complex_axis) and complex_count < 2:
        if complex_count:
            raise MumimoError("the two parts of a pair must be real, and two users both complex.")
        if selected[0].shape != selected[1].shape:
            raise MumimoError("the two parts of a pair must have the same shape.")
        return selected
    channel = selected[0]
    if pattern or len(selected) > 1:
        name = pattern or format_choice(selected)
        if not (complex_count or complex_axis):
            return _stack_pairs(name, selected)
        channel = stack(name, selected, _SAME_SHAPE)
    if channel.is_complex == complex_axis:
        state = f"complex, so it has no {COMPLEX} axis" if channel.is_complex else "real"
        raise MumimoError(f"{channel.name or 'the array'} is {state}. {_FORMS}")
    return (channel,)


def _stack_pairs(name: str, real_variables: Choice) -> Choice:
    """Stack the real parts and the imaginary parts. Names pair them, so no order can mix them."""
    pairs = list(_find_pairs(real_variables))
    pair_counts = Counter(component.name for pair in pairs for component in pair)
    for variable in real_variables:
        if pair_counts[variable.name] != 1:
            raise MumimoError(
                f"{variable.name} is real, and variable={name!r} does not select exactly one other "
                "part of its shape. Real variables stack in pairs whose names differ only in "
                f"{', '.join(map('/'.join, _COMPLEX_SUFFIXES))}. {_FORMS}"
            )
    real_parts, imaginary_parts = zip(*pairs, strict=True)
    return stack(name, real_parts, _SAME_SHAPE), stack("", imaginary_parts, _SAME_SHAPE)
