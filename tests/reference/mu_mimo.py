"""The uplink MU-MIMO system in plain NumPy: one episode at a time, in double precision.

A channel is a (users, antennas) matrix in units of the noise amplitude.
"""

import numpy as np

NEAREST_M, FARTHEST_M = 10.0, 100.0
WAVELENGTH_M = 3e8 / 28e9


def draw_complex_normal(rng, *shape):
    return (rng.standard_normal(shape) + 1j * rng.standard_normal(shape)) / np.sqrt(2)


class Users:
    """Positions and large-scale gains."""

    def __init__(self, rng, num_users, step_range_m=(-5.0, 10.0)):
        self.rng = rng
        self.step_range_m = step_range_m
        self.distance = np.sqrt(rng.uniform(NEAREST_M**2, FARTHEST_M**2, num_users))
        self.heading = rng.choice([-1.0, 1.0], num_users)
        self.shadowing = 10 ** (8 * rng.standard_normal(num_users) / 10)

    def gain(self):
        return self.shadowing * (self.distance / 70.71) ** -3.5

    def move(self):
        moves = self.rng.uniform(*self.step_range_m, len(self.distance))
        self.distance, self.heading = walk(self.distance, self.heading, moves)
        return moves


def walk(distance, heading, moves):
    """One step along the radius; a user reflects and turns round at either edge."""
    distance = distance + heading * moves
    inside, outside = distance < NEAREST_M, distance > FARTHEST_M
    distance = np.where(inside, 2 * NEAREST_M - distance, distance)
    distance = np.where(outside, 2 * FARTHEST_M - distance, distance)
    return distance, np.where(inside | outside, -heading, heading)


def generate_rayleigh_channels(rng, steps, num_users=40, num_antennas=16, snr_db=5.0, **mobility):
    users = Users(rng, num_users, **mobility)
    for _ in range(steps):
        amplitude = np.sqrt(10 ** (snr_db / 10) * users.gain())
        yield amplitude[:, None] * draw_complex_normal(rng, num_users, num_antennas)
        users.move()


def generate_ray_doppler_channels(
    rng, steps, num_users=40, num_antennas=16, snr_db=5.0, **mobility
):
    num_paths = 20

    def angles():
        mean = rng.uniform(-np.pi, np.pi, (num_users, 1))
        return rng.laplace(mean, np.radians(10) / np.sqrt(2), (num_users, num_paths))

    users = Users(rng, num_users, **mobility)
    departure, arrival = angles(), angles()
    gains = draw_complex_normal(rng, num_users, num_paths)
    phases = np.zeros((num_users, num_paths))
    steering = np.exp(1j * np.pi * np.sin(departure)[..., None] * np.arange(num_antennas))
    steering /= np.sqrt(num_antennas)
    for _ in range(steps):
        amplitude = np.sqrt(10 ** (snr_db / 10) * users.gain() * num_antennas / num_paths)
        yield amplitude[:, None] * np.einsum("kl,klm->km", gains * np.exp(1j * phases), steering)
        phases += 2 * np.pi * users.move()[:, None] / WAVELENGTH_M * np.cos(arrival)


def compute_combiners(h, beamformer):
    """One receive vector per row of `h`, as rows."""
    if beamformer == "zf":
        return np.linalg.pinv(h.T).conj()
    if beamformer == "mrc":
        return h
    if beamformer == "analog-mrc":
        return np.exp(1j * np.angle(h))
    if beamformer == "mmse":
        return np.linalg.solve(h.T @ h.conj() + np.eye(h.shape[1]), h.T).T
    raise ValueError(beamformer)


def group_rates(h, beamformer):
    """log2(1 + SINR) of each row of `h`, when exactly these users are served."""
    a = compute_combiners(h, beamformer)
    coupling = a.conj() @ h.T
    power = np.abs(coupling) ** 2
    signal = np.diag(power)
    rest = power.sum(axis=1) - signal + np.sum(np.abs(a) ** 2, axis=1)
    rate = np.log2(1 + signal / np.maximum(rest, 1e-300))
    if beamformer == "zf":
        # The pseudo-inverse gives unit gain only to users outside the span of the others.
        rate[np.abs(np.diag(coupling) - 1) > 1e-6] = 0
    return rate


def compute_rates(channel, served, beamformer):
    """Every user's rate, 0 for those not in the mask `served`."""
    served = np.asarray(served, dtype=bool)
    result = np.zeros(len(channel))
    if served.any():
        result[served] = group_rates(channel[served].astype(complex), beamformer)
    return result


def compute_jain_index(totals):
    return totals.sum() ** 2 / (len(totals) * np.sum(totals**2)) if totals.any() else 0.0


class RateTotals:
    """The reward of one episode: sum rate times fairness, less the two penalties."""

    def __init__(self, num_users, horizon=600, fair_penalty=True, end_penalty=True):
        self.horizon, self.fair_penalty, self.end_penalty = horizon, fair_penalty, end_penalty
        self.totals = np.zeros(num_users)
        self.steps = self.violations = 0

    def reward(self, user_rates, violation=False):
        self.steps += 1
        self.violations += bool(violation)
        self.totals += user_rates
        reward = base = user_rates.sum() * compute_jain_index(self.totals)
        if violation and self.fair_penalty:
            reward -= 0.2 * base
        if violation and self.end_penalty and self.steps > self.horizon / 5:
            reward -= self.violations / self.horizon * base
        return max(reward, 0.0)


def select_greedy(channel, weights, beamformer):
    """Adds the user who raises the weighted sum rate most, until none does."""
    channel = channel.astype(complex)
    num_users, num_antennas = channel.shape
    selected, value = [], 0.0
    while len(selected) < min(num_users, num_antennas):
        values = np.full(num_users, -np.inf)
        for user in range(num_users):
            if user not in selected:
                group = [*selected, user]
                values[user] = weights[group] @ group_rates(channel[group], beamformer)
        if values.max() <= value:
            break
        selected.append(int(values.argmax()))
        value = values.max()
    mask = np.zeros(num_users, dtype=bool)
    mask[selected] = True
    return mask


def compute_pf_weights(average_rate):
    average_rate = np.asarray(average_rate, dtype=float)
    if not average_rate.any():
        return np.ones(len(average_rate))
    return 1 / (average_rate / average_rate.mean() + 0.001)


def select_pf(channel, average_rate, beamformer):
    """The proportional-fair mask, solving every candidate group afresh."""
    return select_greedy(channel, compute_pf_weights(average_rate), beamformer)


def select_sus(channel, alpha):
    """Semi-orthogonal user selection (Yoo and Goldsmith, 2006)."""
    channel = channel.astype(complex)
    num_users, num_antennas = channel.shape
    mask = np.zeros(num_users, dtype=bool)
    candidates, directions = list(range(num_users)), []
    while candidates and len(directions) < num_antennas:
        residuals = [
            channel[k] - sum(np.vdot(d, channel[k]) * d for d in directions) for k in candidates
        ]
        best = int(np.argmax([np.linalg.norm(residual) for residual in residuals]))
        direction = residuals[best] / np.linalg.norm(residuals[best])
        directions.append(direction)
        mask[candidates.pop(best)] = True
        candidates = [
            k
            for k in candidates
            if abs(np.vdot(direction, channel[k])) <= alpha * np.linalg.norm(channel[k])
        ]
    return mask
