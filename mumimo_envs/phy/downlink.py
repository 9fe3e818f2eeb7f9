"""Downlink beams on each subband, and the powers that the users receive from them.

The users who share a subband are its layers. Channels are in units of the noise amplitude at the
subband's full power, and a user with channel h receives hᴴw from the beam w.
"""

from collections.abc import Callable

import numpy as np

from mumimo_envs.arrays import Array
from mumimo_envs.compiled import inline, kernel, run_over_rows
from mumimo_envs.errors import MumimoError
from mumimo_envs.phy.lanes import LANES, load, pad_to_lanes, spread, store, times_j, total

#: `precoder(channels)` returns beams of any length. Both are (rows, subbands, layers, antennas)
#: complex, and the channel of a layer that is not in use is zero.
Precoder = Callable[[Array], Array]

#: What a served user receives on a subband, in noise powers: from its own beam and from the cell's
#: other beams, as the estimate predicts and in truth. With n layers, `exposure` is ‖ĥ‖²·(n − 1)/n:
#: what the other beams would bring if they all pointed at the user. `other_cells` is the caller's.
RECEIVED_POWERS = np.dtype(
    [
        (name, np.float64)
        for name in (
            *("expected_signal", "expected_other_beams", "exposure"),
            *("signal", "other_beams", "other_cells"),
        )
    ]
)

# A channel lies in a span if this little of its power is left outside: float32 rounding.
_IN_SPAN = 1e-10


def zero_forcing(channels: Array) -> Array:
    """W = H(HᴴH)⁻¹. A layer whose channel lies in the span of those before it gets no beam."""
    beams = pad_to_lanes(channels).copy()
    run_over_rows(_invert, len(beams), beams.size * 5e-4, beams)
    return beams.view(np.complex64)[..., : channels.shape[3]]


def regularised_zero_forcing(channels: Array) -> Array:
    """W = H(HᴴH + nI)⁻¹ for n layers, which is zero forcing on channels extended by √n·I."""
    used = channels.any(axis=3)
    scale = np.sqrt(used.sum(axis=2, keepdims=True), dtype=np.float32) * used
    extension = scale[..., None] * np.eye(channels.shape[2], dtype=np.float32)
    return zero_forcing(np.concatenate([channels, extension], axis=3))[..., : channels.shape[3]]


def maximum_ratio(channels: Array) -> Array:
    """W = H: each beam ignores the other users."""
    return channels


PRECODERS: dict[str, Precoder] = {
    "zf": zero_forcing,
    "rzf": regularised_zero_forcing,
    "mrt": maximum_ratio,
}


def stack_layers(channel: Array, served: Array, layers: int) -> tuple[Array, Array]:
    """Each subband's users in index order, and their channels, as a precoder takes them.

    channel: (rows, users, subbands, antennas) complex. served: (rows, users, subbands) mask, with
    at most `layers` users on a subband. The users are (rows, subbands, layers), −1 where unused.
    """
    floats = pad_to_lanes(channel)
    row_count, _, subbands, width = floats.shape
    members = np.empty((row_count, subbands, layers), dtype=np.int32)
    stacked = np.empty((row_count, subbands, layers, width), dtype=np.float32)
    _stack(floats, served, members, stacked)
    return members, stacked.view(np.complex64)[..., : channel.shape[3]]


def fill_received_powers(
    estimate: Array, channel: Array, members: Array, beams: Array, powers: Array
) -> None:
    """With n layers and the beams scaled to unit norm, user k receives |hₖᴴwᵢ|²/n from beam i.

    estimate, channel: (rows, users, subbands, antennas). members and beams: as from `stack_layers`.
    powers: (rows, users, subbands) of `RECEIVED_POWERS`. Only the members' entries are written.
    """
    arguments = (pad_to_lanes(estimate), pad_to_lanes(channel), members, pad_to_lanes(beams))
    run_over_rows(_fill_powers, len(powers), beams.size * 2e-3, *arguments, powers)


@kernel
def _stack(channel: Array, served: Array, members: Array, stacked: Array) -> None:
    row_count, users, subbands, width = channel.shape
    served_users = np.empty(users + 1, dtype=np.int32)
    for row in range(row_count):
        for b in range(subbands):
            count = 0
            for user in range(users):
                served_users[count] = user
                count += served[row, user, b]
            for layer in range(members.shape[2]):
                members[row, b, layer] = served_users[layer] if layer < count else -1
                for at in range(0, width, LANES):
                    h = (
                        load(channel, (row, served_users[layer], b, at))
                        if layer < count
                        else spread(0)
                    )
                    store(stacked, (row, b, layer, at), h)


@inline
def inner(left: Array, i: tuple[int, ...], right: Array, j: tuple[int, ...]) -> tuple[float, float]:
    """The real and imaginary parts of left[i]ᴴ·right[j], for arrays from `pad_to_lanes`."""
    real = imaginary = spread(0)
    for at in range(0, left.shape[-1], LANES):
        x, y = load(left, (*i, at)), load(right, (*j, at))
        real += x * y
        imaginary += times_j(x) * y
    return total(real), total(imaginary)


@inline
def _subtract(vectors: Array, i: tuple[int, ...], x: float, y: float, j: tuple[int, ...]) -> None:
    """vectors[i] −= (x + jy)·vectors[j]."""
    for at in range(0, vectors.shape[-1], LANES):
        other = load(vectors, (*j, at))
        store(vectors, (*i, at), load(vectors, (*i, at)) - other * x - times_j(other) * y)


@kernel
def _invert(first: int, last: int, vectors: Array) -> None:
    """Turn channels into their zero-forcing beams, in place.

    Modified Gram–Schmidt gives H = QR with orthogonal Q, and does not square the condition number
    as HᴴH would. Then wᵢ = qᵢ/‖qᵢ‖² − Σⱼ>ᵢ conj(Rᵢⱼ)·wⱼ, from the last layer back.
    """
    _, subbands, layers, width = vectors.shape
    triangle = np.empty((layers, layers, 2), dtype=np.float32)
    power, inverse = np.empty(layers, dtype=np.float32), np.empty(layers, dtype=np.float32)
    for row in range(first, last):
        for b in range(subbands):
            count = 0
            for i in range(layers):
                power[i] = inner(vectors, (row, b, i), vectors, (row, b, i))[0]
                count = i + 1 if power[i] else count
            for i in range(count):
                left = inner(vectors, (row, b, i), vectors, (row, b, i))[0]
                inverse[i] = 1 / left if left > _IN_SPAN * power[i] else 0
                for j in range(i + 1, count):
                    x, y = inner(vectors, (row, b, i), vectors, (row, b, j))
                    triangle[i, j, 0], triangle[i, j, 1] = x * inverse[i], y * inverse[i]
                    _subtract(vectors, (row, b, j), x * inverse[i], y * inverse[i], (row, b, i))
            for i in range(count - 1, -1, -1):
                for at in range(0, width, LANES):
                    store(vectors, (row, b, i, at), load(vectors, (row, b, i, at)) * inverse[i])
                for j in range(i + 1, count):
                    x, y = triangle[i, j, 0], -triangle[i, j, 1]
                    _subtract(vectors, (row, b, i), x, y, (row, b, j))


@kernel
def _fill_powers(
    first: int,
    last: int,
    estimate: Array,
    channel: Array,
    members: Array,
    beams: Array,
    powers: Array,
) -> None:
    _, subbands, layers = members.shape
    unit = np.empty(layers)
    for row in range(first, last):
        for b in range(subbands):
            count = 0
            while count < layers and members[row, b, count] >= 0:
                norm = inner(beams, (row, b, count), beams, (row, b, count))[0]
                unit[count] = 1.0 / norm if norm else 0.0
                count += 1
            for i in range(count):
                at, share = (row, members[row, b, i], b), 1 / count
                power, expected_other_beams, other_beams = powers[at], 0.0, 0.0
                for j in range(count):
                    x, y = inner(estimate, at, beams, (row, b, j))
                    expected = (np.float64(x) ** 2 + np.float64(y) ** 2) * unit[j] * share
                    x, y = inner(channel, at, beams, (row, b, j))
                    received = (np.float64(x) ** 2 + np.float64(y) ** 2) * unit[j] * share
                    if i == j:
                        power.expected_signal, power.signal = expected, received
                    else:
                        expected_other_beams += expected
                        other_beams += received
                power.expected_other_beams, power.other_beams = expected_other_beams, other_beams
                power.exposure = min(inner(estimate, at, estimate, at)[0], 1e38) * (1 - share)
                summed = power.expected_signal + expected_other_beams + power.signal + other_beams
                if not summed * count < 1e36:
                    raise MumimoError(
                        "The channel model or the precoder gave a NaN, or an amplitude above 1e18."
                    )
