"""Two pilots that measure many users' angles and distances at once, from the phases heard.

Each user's beam is its focused beam b times √R ± √(1 − R)·(√α·L₁ + j√(1 − α)·L₂), where L₁ and L₂
are the linear and quadratic Legendre polynomials along the aperture, with a mean square of 1. The
users' beams are added, with a share of the energy each. The sum of the two values that a user
hears is a reference of phase. Their difference is 0 if the estimate is right. An error in angle
moves it in quadrature with the reference, and an error in distance moves it in phase.
"""

import math
from typing import Any

import numpy as np
from scipy.special import spherical_jn

from mumimo_envs.arrays import Array
from mumimo_envs.compiled import inline, kernel
from mumimo_envs.near_field.beam_training.tracking.pairs import Zoom, fit_aperture
from mumimo_envs.near_field.beam_training.tracking.tracks import (
    Cell,
    compute_bend_factor,
    compute_spreads,
    correct_estimate,
    predict_power,
    record_detection,
    record_miss,
)
from mumimo_envs.phy.steering import steer

PILOTS = 2
_REFERENCE = 0.35  # R.
_QUANTA = 16  # The energy is handed out in this many parts.
#: The responses of L₁ and L₂ to a small error in u and in v. Their squares are the power lost.
_TILT, _BEND = math.pi / math.sqrt(3), 2 * math.pi / math.sqrt(45)
#: The errors in u that are weighed, in widths of the aperture's beam, and the size of each
#: polynomial's response to them: √(2m + 1) times the spherical Bessel function jₘ(πu).
_OFFSETS = np.linspace(-1.2, 1.2, 61)
_RESPONSES = np.array([(2 * m + 1) ** 0.5 * spherical_jn(m, np.pi * _OFFSETS) for m in range(3)])
_MISMATCH = 0.01  # The share of the power that scatterers and a wrong amplitude turn into noise.


@inline
def _compute_loss(
    track: Any, cell: Cell, aperture: float, for_angle: float, for_bend: float
) -> float:
    """The bit/s/Hz that pointing errors would still cost, after these shares of the pilots."""
    beams, bend = compute_spreads(track, cell)
    snr = PILOTS * aperture * track.clear_power
    reference = _REFERENCE * snr * (for_angle + for_bend)
    # A faint reference has a noisy phase.
    snr *= (1 - _REFERENCE) * reference / ((reference + 0.7) * (1 + _MISMATCH * reference))
    tilt_var = 1 / (1 / beams**2 + 2 * snr * for_angle * (_TILT * aperture) ** 2)
    bend_var = 1 / (1 / bend**2 + 2 * snr * for_bend * (_BEND * aperture**2) ** 2)
    return (_TILT**2 * tilt_var + _BEND**2 * bend_var) / math.log(2)


@inline
def _compute_leakage(one: Any, other: Any, cell: Cell, aperture: float) -> float:
    """The mean share of a beam's peak power that its sidelobes send from one user to the other."""
    apart = (one.sine.value - other.sine.value) * cell.beams_per_sine * aperture
    return 1 / (1 + 0.8 * (math.pi * apart) ** 2)


@inline
def _fill_gains(
    track: Any, cell: Cell, aperture: float, weight: float, share: Array, out: Array
) -> float:
    """out ← what one more part would save on the angle, and on the bend. Returns the loss now."""
    now, quantum = _compute_loss(track, cell, aperture, share[0], share[1]), 1 / _QUANTA
    out[0] = weight * (now - _compute_loss(track, cell, aperture, share[0] + quantum, share[1]))
    out[1] = weight * (now - _compute_loss(track, cell, aperture, share[0], share[1] + quantum))
    return weight * now


@kernel
def plan_shares(
    tracks: Array, cell: Cell, zoom: Zoom, weights: Array, hurdles: Array
) -> tuple[Array, Array]:
    """The energy for each user's angle and bend, (rows, users, 2), and the users' apertures.

    Each part of the energy goes where it saves most rate, times the user's weight, and a row that
    would save less than its hurdle sends nothing. Users too close in angle would hear each
    other's beams, so only the first of them takes part.
    """
    row_count, users = tracks.shape
    shares, apertures = np.zeros((row_count, users, 2)), np.ones((row_count, users))
    gains, antennas = np.empty((users, 2)), round(2 * cell.beams_per_sine)
    for row in range(row_count):
        share, aperture, at_stake = shares[row], apertures[row], 0.0
        gains[:] = 0
        for k in range(users):
            track = tracks[row, k]
            if weights[row, k] and not track.misses:
                unused = int((1 - fit_aperture(track, cell, zoom)) * antennas / 2)
                aperture[k] = 1 - 2 * unused / antennas
                at_stake += _fill_gains(
                    track, cell, aperture[k], weights[row, k], share[k], gains[k]
                )
        saved = 0.0
        for _ in range(_QUANTA if at_stake > hurdles[row] else 0):
            k, use = divmod(int(gains.argmax()), 2)
            if gains[k, use] <= 0:
                break
            saved, share[k, use] = saved + gains[k, use], share[k, use] + 1 / _QUANTA
            track = tracks[row, k]
            _fill_gains(track, cell, aperture[k], weights[row, k], share[k], gains[k])
            for j in range(users):
                narrower = min(aperture[j], aperture[k])
                if j != k and _compute_leakage(track, tracks[row, j], cell, narrower) > 0.015:
                    gains[j] = 0
        share *= 1 / share.sum() if saved > hurdles[row] else 0.0
    return shares, apertures


@kernel
def make_pilot_vectors(tracks: Array, cell: Cell, shares: Array, apertures: Array) -> Array:
    """(rows, PILOTS, antennas), and zeros in rows that send none."""
    antennas = round(2 * cell.beams_per_sine)
    pilots = np.zeros((len(tracks), PILOTS, antennas), dtype=np.complex64)
    beam = np.empty(antennas, dtype=np.complex64)
    for row in range(len(tracks)):
        for k in range(tracks.shape[1]):
            for_angle, for_bend, aperture = shares[row, k, 0], shares[row, k, 1], apertures[row, k]
            if for_angle + for_bend:
                position = tracks[row, k].sine.value, tracks[row, k].nearness.value
                steer(*position, aperture - 1e-9, cell.wavelength_m, beam.view(np.float32))
                reference = math.sqrt(_REFERENCE * (for_angle + for_bend))
                linear = math.sqrt(3 * (1 - _REFERENCE) * for_angle)
                quadratic = math.sqrt(5 * (1 - _REFERENCE) * for_bend)
                for n in range(antennas):
                    x = (2 * n + 1 - antennas) * (1 / (aperture * antennas))
                    error = complex(linear * x, quadratic * (1.5 * x * x - 0.5))
                    pilots[row, 0, n] += (reference + error) * beam[n]
                    pilots[row, 1, n] += (reference - error) * beam[n]
    return pilots


@kernel
def read_phases(
    tracks: Array, cell: Cell, shares: Array, apertures: Array, received: Array, turn_rate: float
) -> None:
    """Update each listener's track from its (rows, users, PILOTS) values."""
    likelihoods, sent = np.empty(len(_OFFSETS)), shares.sum(axis=2) * apertures
    for row in range(len(tracks)):
        for k in range(tracks.shape[1]):
            if received[row, k, 1] == 0:  # It took no part, or the block ran out.
                continue
            track, aperture, crosstalk = tracks[row, k], apertures[row, k], 0.0
            for j in range(tracks.shape[1]):
                leak = _compute_leakage(track, tracks[row, j], cell, apertures[row, j])
                crosstalk += (j != k) * sent[row, j] * leak
            power = max(track.clear_power, 0.7 * predict_power(track, cell))
            noise = 1 + power * (crosstalk + _MISMATCH * sent[row, k])
            # From here on, values are in units of that noise's amplitude.
            total = (received[row, k, 0] + received[row, k, 1]) / math.sqrt(2 * noise)
            difference = (received[row, k, 0] - received[row, k, 1]) / math.sqrt(2 * noise)
            snr = PILOTS * power / noise
            reference = math.sqrt(snr * _REFERENCE * sent[row, k])
            linear = math.sqrt(snr * (1 - _REFERENCE) * aperture * shares[row, k, 0])
            quadratic = math.sqrt(snr * (1 - _REFERENCE) * aperture * shares[row, k, 1])
            slope = quadratic * _BEND * compute_bend_factor(track, cell) * aperture**2
            # To the angle's likelihood, the unknown bend is more noise on the difference.
            damping = 1 / math.sqrt(1 + slope**2 * track.nearness.var)
            amplitudes = reference, damping * linear, damping * quadratic
            scale = _fill_likelihoods(total, damping * difference, amplitudes, likelihoods)
            width = 1 / (cell.beams_per_sine * aperture)
            turned = min(turn_rate * cell.block_s * (track.age + 1), 0.5)
            absent = turned * math.exp(min(-scale, 50.0))  # Blocked, or turned out of the beam.
            error = _weigh_hypotheses(track, likelihoods, width, turned, absent)
            if np.isnan(error):
                record_miss(track, cell, 0.0)
                continue
            nearest = np.abs(_OFFSETS - error / width).argmin()
            direct, cross = _predict_responses(nearest, amplitudes)
            matched, size = direct * total + 1j * cross * damping * difference, direct**2 + cross**2
            if quadratic and abs(error) < 0.4 * width:
                in_phase = (difference * matched.conjugate()).real / abs(matched)
                variance = (0.5 + (0.7 + cross**2) / size) / slope**2
                correct_estimate(track.nearness, -in_phase / slope, variance, track.age)
            record_detection(
                track, cell, power * max(abs(matched) ** 2 / size - 1, 0.0) / size, size
            )


@inline
def _predict_responses(offset: int, amplitudes: tuple[float, float, float]) -> tuple[float, float]:
    """The sum, and the difference times j, for a user at this one of `_OFFSETS`."""
    reference, linear, quadratic = amplitudes
    cross = linear * _RESPONSES[1, offset] + quadratic * _RESPONSES[2, offset]
    return reference * _RESPONSES[0, offset], cross


@inline
def _fill_likelihoods(
    total: complex, difference: complex, amplitudes: tuple[float, float, float], out: Array
) -> float:
    """Each offset's likelihood, over that of hearing only noise, as `out` · exp(the result).

    The path's own phase is unknown. Averaging over it gives exp(−‖g‖²) · I₀(2|gᴴy|).
    """
    for i in range(len(out)):
        direct, cross = _predict_responses(i, amplitudes)
        matched = direct * total + 1j * cross * difference
        square = 1 + 4 * (matched.real**2 + matched.imag**2)
        log_bessel = math.sqrt(square) - 1 - math.log(square) / 4  # ln I₀, within 0.1.
        out[i] = log_bessel - direct**2 - cross**2
    scale = out.max()
    for i in range(len(out)):
        out[i] = math.exp(out[i] - scale)
    return scale


@inline
def _compute_moments(
    likelihoods: Array, width: float, variance: float
) -> tuple[float, float, float]:
    """The evidence, and the error's mean and variance, under a Gaussian prior."""
    step = (_OFFSETS[1] - _OFFSETS[0]) * width
    prior, total, first, second = variance + step**2 / 3, 1e-300, 0.0, 0.0
    for i in range(len(likelihoods)):
        error = _OFFSETS[i] * width
        if error**2 < 40 * prior:
            weight = likelihoods[i] * math.exp(-0.5 * error**2 / prior)
            total, first, second = (
                total + weight,
                first + weight * error,
                second + weight * error**2,
            )
    mean = first / total
    spread = max(second / total - mean**2, step**2 / 12)
    return (
        total * step / math.sqrt(2 * math.pi * prior),
        mean * variance / prior,
        spread * variance / prior,
    )


@inline
def _weigh_hypotheses(
    track: Any, likelihoods: Array, width: float, turned: float, absent: float
) -> float:
    """Update the angle under two hypotheses, that the user went on or turned sharply, and merge.

    Returns the change in the sine, or NaN if the user is more likely not there at all.
    """
    axis, since = track.sine, track.age / 2 + 1
    jump = 4 * axis.rate**2 + track.pace2 * track.nearness.value**2
    total = value = rate = var = cov = rate_var = 0.0
    for prior, extra in ((1 - turned, 0.0), (turned, jump)):
        before = axis.var + extra * since**2
        evidence, shift, after = _compute_moments(likelihoods, width, before)
        weight, slope = prior * evidence, (axis.cov + extra * since) / before
        total += weight
        value, rate = value + weight * shift, rate + weight * slope * shift
        second = after + shift**2
        var, cov = var + weight * second, cov + weight * slope * second
        rate_var += weight * (axis.rate_var + extra + slope**2 * (second - before))
    if total < absent:
        return np.nan
    value, rate = value / total, rate / total
    axis.value, axis.rate = axis.value + value, axis.rate + rate
    axis.var, axis.cov = var / total - value**2, cov / total - value * rate
    axis.rate_var = rate_var / total - rate**2
    return value
