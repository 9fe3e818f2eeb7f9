"""The near-field XL-MIMO system in plain NumPy: one episode at a time, in double precision.

Channels are (users, antennas). Codeword `ring * num_antennas + i` is that ring of angle i, so
the first `num_antennas` codewords are the DFT beams.
"""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from scipy.special import lambertw

ANGLES = np.radians(np.arange(-60, 61, 15))
DISTANCES_M = np.array([6.0, 8.0, 10.0, 12.0, 14.0])
CONCENTRATIONS = np.array([0.0, 4.0, 8.0])
PATHS_PER_CLUSTER = 5
RING_RADIUS_M = 0.1
JOULES_AT_UNIT_RATE = (3 + 10 ** (44 / 10) / 1000) * 1.5e6 / 63e6
THRESHOLD_J = 10.0


@dataclass(frozen=True)
class Settings:
    num_antennas: int = 256
    num_users: int = 9
    max_scheduled: int = 5
    num_clusters: int = 1
    horizon: int = 250
    snr_db: float = 20.0
    battery_j: float | None = 30.0
    beam_training: str = "kl-ucb"
    precoder: str = "zf"
    delay_symbols: float = 0
    feedback_symbols: float = 0
    outage_rate: float = 1.0
    block_symbols: int = 1386
    wavelength_m: float = 0.003

    @property
    def noise_power(self):
        return 10 ** (-self.snr_db / 10)


def draw_complex_normal(rng, *shape):
    return (rng.standard_normal(shape) + 1j * rng.standard_normal(shape)) / np.sqrt(2)


def make_steering(sine, distance, num_antennas, wavelength):
    """The unit-norm spherical wave from (sine of the angle, distance); a plane wave at infinity."""
    index = np.arange(num_antennas) - (num_antennas - 1) / 2
    if np.isinf(distance):
        return np.exp(1j * np.pi * sine * index) / np.sqrt(num_antennas)
    y = index * wavelength / 2
    to_elements = np.sqrt(distance**2 + y**2 - 2 * y * distance * sine)
    return np.exp(-2j * np.pi * (to_elements - distance) / wavelength) / np.sqrt(num_antennas)


def make_polar_codebook(num_antennas, wavelength):
    z_delta = num_antennas**2 * wavelength / (8 * 1.2**2)
    ratio = z_delta / DISTANCES_M.min()
    last_ring = 0 if ratio < 0.1 else int(np.ceil(ratio))
    sines = (2 * np.arange(1, num_antennas + 1) - num_antennas - 1) / num_antennas
    return np.array(
        [
            make_steering(
                s, z_delta * (1 - s**2) / ring if ring else np.inf, num_antennas, wavelength
            )
            for ring in range(last_ring + 1)
            for s in sines
        ]
    )


def drop(rng, settings):
    """Each user's (paths, antennas) amplitude-weighted steering vectors, and scaled distance."""
    users, antennas = settings.num_users, settings.num_antennas
    paths = [[] for _ in range(users)]
    distances = np.zeros((users, settings.num_clusters))
    for cluster in range(settings.num_clusters):
        angles = np.concatenate([rng.permutation(ANGLES) for _ in range(0, users, len(ANGLES))])
        for user in range(users):
            distances[user, cluster] = distance = rng.choice(DISTANCES_M)
            mean_direction = rng.uniform(-np.pi, np.pi)
            around = rng.vonmises(mean_direction, rng.choice(CONCENTRATIONS), PATHS_PER_CLUSTER)
            for point in distance * np.exp(1j * angles[user]) + RING_RADIUS_M * np.exp(1j * around):
                r = abs(point)
                vector = make_steering(point.imag / r, r, antennas, settings.wavelength_m)
                paths[user].append(rng.uniform() / r * vector)
    paths = np.array(paths)
    paths *= np.sqrt(antennas * users / np.sum(np.abs(paths) ** 2))
    return paths, (distances.mean(axis=1) - 6) / 8


def fade(rng, paths):
    return np.einsum("kl,kln->kn", draw_complex_normal(rng, *paths.shape[:2]), paths)


def compute_kl_index(mean, count, block):
    """The largest u with count (mean/u - 1 - ln(mean/u)) <= ln t + 3 ln ln t."""
    t = max(block, 3)
    budget = np.log(t) + 3 * np.log(np.log(t))
    index = np.full(mean.shape, np.inf)
    is_measured = count > 0
    index[is_measured] = (
        -mean[is_measured] / lambertw(-np.exp(-1 - budget / count[is_measured])).real
    )
    return index


class PowerMeans:
    """A count and a mean of |y|^2 for every user and arm."""

    def __init__(self, num_users, num_arms):
        self.count = np.zeros((num_users, num_arms))
        self.mean = np.zeros((num_users, num_arms))

    def update(self, users, arms, received):
        cells = np.ix_(users, arms)
        self.count[cells] += 1
        self.mean[cells] += (np.abs(received) ** 2 - self.mean[cells]) / self.count[cells]

    def index(self, users, block):
        return compute_kl_index(self.mean[users], self.count[users], block)


def assign(preferences):
    """Gives each user in turn its first codeword that is still free; None if there is none."""
    chosen = []
    for preference in preferences:
        chosen.append(next((c for c in preference if c not in chosen), None))
    return chosen


def rank_codewords(codewords, scores):
    return list(codewords[np.argsort(-scores, kind="stable")])


class Episode:
    """One interval. Each block is `begin(channel)`, the choice of users, then `serve(users)`.

    `noise(users, codewords)` returns the CN(0, 1) noise on those probes.
    """

    def __init__(self, settings, codebook, noise):
        self.settings, self.codebook, self.noise = settings, codebook, noise
        self.antennas = settings.num_antennas
        self.rings = len(codebook) // self.antennas
        self.battery = np.full(settings.num_users, float(settings.battery_j or 30))
        self.measured = PowerMeans(settings.num_users, self.antennas)
        self.dft = PowerMeans(settings.num_users, self.antennas)
        self.polar = PowerMeans(settings.num_users, len(codebook))
        self.block = 0

    @property
    def eligible(self):
        return self.battery >= THRESHOLD_J

    @property
    def beam_power(self):
        return self.measured.mean / self.settings.noise_power

    def probe(self, users, codewords):
        """The codewords that still fit in the block, and what each listener hears of them."""
        room = self.settings.block_symbols - self.pilots if len(users) else 0
        codewords = codewords[:room]
        self.pilots += len(codewords)
        self.feedback += len(codewords) * len(users)
        clean = self.channel[users].conj() @ self.codebook[codewords].T
        received = clean + np.sqrt(self.settings.noise_power) * self.noise(users, codewords)
        beams = codewords < self.antennas
        self.measured.update(users, codewords[beams], received[:, beams])
        return codewords, received

    def begin(self, channel):
        self.channel = channel.astype(complex)
        self.block += 1
        self.pilots = self.feedback = 0
        self.estimate = np.zeros_like(self.channel)
        users = np.flatnonzero(self.eligible)
        if self.settings.beam_training == "full-csi":
            beams, received = self.probe(users, np.arange(self.antennas))
            self.estimate[users] = received.conj() @ self.codebook[beams]
        elif self.settings.beam_training == "oracle-csi":
            self.estimate[users] = self.channel[users]
            beams = np.arange(self.antennas)
            self.measured.update(users, beams, self.channel[users].conj() @ self.codebook[beams].T)

    # Each trainer returns the codewords it knows, its estimate of h^H d for them, and each
    # user's order of preference.

    def kl_ucb(self, users):
        index = self.dft.index(users, self.block)
        active_beams = index >= index.max(axis=1, keepdims=True) / 2
        self.dft.update(users, *self.probe(users, np.flatnonzero(active_beams.any(axis=0))))

        user_mask = np.tile(active_beams, self.rings)
        index = np.where(user_mask, self.polar.index(users, self.block), -np.inf)
        active = index >= index.max(axis=1, keepdims=True) / 2
        probed, received = self.probe(users, np.flatnonzero(active.any(axis=0)))
        self.polar.update(users, probed, received)

        index = self.polar.index(users, self.block)
        preferences = []
        for row in range(len(users)):
            mine = probed[user_mask[row, probed]]
            preferences.append(
                rank_codewords(mine, index[row, mine])
                + rank_codewords(probed, np.abs(received[row]))
            )
        return probed, received, preferences

    def two_phase(self, users):
        beams, received = self.probe(users, np.arange(self.antennas))
        user_mask = np.zeros((len(users), self.antennas), dtype=bool)
        for row, power in enumerate(np.abs(received) ** 2):
            strong = beams[power > power.max() / 2]
            middle = strong[(len(strong) - 1) // 2]
            user_mask[row, max(middle - 1, 0) : middle + 2] = True
        probed, received = self.probe(
            users, np.flatnonzero(np.tile(user_mask.any(axis=0), self.rings))
        )
        return probed, received, [rank_codewords(probed, np.abs(row)) for row in received]

    def exhaustive(self, users):
        probed, received = self.probe(users, np.arange(len(self.codebook)))
        return probed, received, [rank_codewords(probed, np.abs(row)) for row in received]

    def full_csi(self, users):
        codewords = np.arange(len(self.codebook))
        gains = self.estimate[users].conj() @ self.codebook.T
        return codewords, gains, [rank_codewords(codewords, np.abs(row)) for row in gains]

    oracle_csi = full_csi

    def precode(self, estimate):
        if self.settings.precoder == "zf":
            return np.linalg.pinv(estimate)
        identity = np.eye(len(estimate))
        if self.settings.precoder == "rzf":
            gram = estimate @ estimate.conj().T + self.settings.noise_power * identity
            return estimate.conj().T @ np.linalg.inv(gram)
        return identity

    def serve(self, users):
        """Trains, precodes and drains: who was served, and rates before and after overhead."""
        settings = self.settings
        served = np.zeros(settings.num_users, dtype=bool)
        rates = np.zeros(settings.num_users)
        self.trace = defaultdict(lambda: np.full(settings.num_users, np.nan))
        self.trace["battery_j"] = self.battery.copy()
        if len(users):
            train = getattr(self, settings.beam_training.replace("-", "_"))
            known, gains, preferences = train(users)
            chosen = assign(preferences)
            rows = [row for row, codeword in enumerate(chosen) if codeword is not None]
            codewords = [chosen[row] for row in rows]
            served[users[rows]] = True
        if served.any():
            estimate = gains[np.ix_(rows, np.searchsorted(known, codewords))]
            beams = self.codebook[codewords].T @ self.precode(estimate)
            beams /= np.linalg.norm(beams, axis=0)
            power = np.abs(self.channel[users[rows]].conj() @ beams) ** 2
            signal = np.diag(power)
            sinr = signal / (power.sum(axis=1) - signal + settings.noise_power)
            rates[users[rows]] = np.log2(1 + sinr)
            for user, codeword, user_sinr in zip(users[rows], codewords, sinr, strict=True):
                self._trace_user(user, codeword, user_sinr)

        overhead = self.pilots + settings.delay_symbols + settings.feedback_symbols * self.feedback
        effective = max(0.0, 1 - overhead / settings.block_symbols) * rates
        if settings.battery_j is not None:
            with np.errstate(divide="ignore"):
                cost = JOULES_AT_UNIT_RATE / np.maximum(effective[served], settings.outage_rate)
            self.battery[served] = np.maximum(self.battery[served] - cost, 0)
        return served, rates, effective

    def _trace_user(self, user, codeword, sinr):
        channel, (ring, angle) = self.channel[user], divmod(codeword, self.antennas)
        sine = (2 * angle + 1 - self.antennas) / self.antennas
        z_delta = self.antennas**2 * self.settings.wavelength_m / (8 * 1.2**2)
        gain = abs(np.vdot(channel, self.codebook[codeword])) / np.linalg.norm(channel)
        self.trace["sinr_db"][user] = 10 * np.log10(sinr)
        self.trace["beam"][user] = codeword
        self.trace["beam_angle_deg"][user] = np.degrees(np.arcsin(sine))
        self.trace["beam_distance_m"][user] = z_delta * (1 - sine**2) / ring if ring else np.inf
        self.trace["beam_gain_db"][user] = 20 * np.log10(gain)


class EnergyAwareUCB:
    """Algorithm 1 and Eq. 9 of the paper."""

    def __init__(self, settings, battery_weight=1.0):
        self.limit, self.battery_weight = settings.max_scheduled, battery_weight
        self.start = np.log2(1 + settings.num_antennas / settings.noise_power)
        self.mean = np.full(settings.num_users, self.start)
        self.count = np.ones(settings.num_users)

    def choose(self, block, beam_power, distance, battery, eligible):
        exploration = np.log2(1 + beam_power.max()) if beam_power.any() else self.start
        index = self.mean + np.sqrt(exploration * np.log(block) / self.count)
        index -= self.battery_weight * distance / np.maximum(battery, THRESHOLD_J)
        order = [k for k in np.argsort(-index, kind="stable") if eligible[k] and index[k] >= 0]
        return np.array(sorted(order[: self.limit]), dtype=int)

    def learn(self, served, rates):
        self.count[served] += 1
        self.mean[served] += (rates[served] - self.mean[served]) / self.count[served]


def run_us_nfbt(rng, episodes, **options):
    """Each episode's mean reward per block under EA-UCB scheduling and KL-UCB beam training."""
    settings = Settings(**options)
    codebook = make_polar_codebook(settings.num_antennas, settings.wavelength_m)

    def noise(users, codewords):
        return draw_complex_normal(rng, len(users), len(codewords))

    rewards = np.zeros((episodes, settings.horizon))
    for number in range(episodes):
        paths, distance = drop(rng, settings)
        episode, agent = Episode(settings, codebook, noise), EnergyAwareUCB(settings)
        for block in range(1, settings.horizon + 1):
            episode.begin(fade(rng, paths))
            users = agent.choose(
                block, episode.beam_power, distance, episode.battery, episode.eligible
            )
            served, rates, effective = episode.serve(users)
            agent.learn(served, rates)
            rewards[number, block - 1] = effective.sum()
    return rewards.mean(axis=1)
