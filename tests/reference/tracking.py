"""The tracking system and the `kalman` scheme in plain NumPy: one episode, in double precision.

Random numbers come from outside: `uniform(*shape)` and `normal(*shape)`, which is CN(0, 1).
Channels are in units of the noise amplitude.
"""

from types import SimpleNamespace

import numpy as np

WAVELENGTH_M, BLOCK_SYMBOLS, BLOCK_S, LIMIT = 0.003, 448, 0.004, 5
NEAR_M, FAR_M, EDGE_RAD = 6.0, 14.0, np.pi / 3
GATE = 0.22


def make_steering(sine, distance_m, antennas, aperture=1.0):
    """(..., antennas) unit-norm spherical waves from the central share of the array."""
    y = (np.arange(antennas) - (antennas - 1) / 2) * WAVELENGTH_M / 2
    sine, r = np.asarray(sine)[..., None], np.asarray(distance_m)[..., None]
    to_elements = np.sign(r) * np.sqrt(r**2 + y**2 - 2 * y * r * sine)
    unused = int((1 - aperture) * antennas / 2)
    used = np.abs(np.arange(antennas) - (antennas - 1) / 2) < antennas / 2 - unused
    return np.exp(-2j * np.pi * (to_elements - r) / WAVELENGTH_M) * used / np.sqrt(used.sum())


class World:
    """Walking users, their scatterers, and blockage."""

    def __init__(self, uniform, normal, users=9, antennas=256, snr_db=-5, speeds_mps=(1, 5)):
        self.uniform, self.normal, self.users, self.antennas = uniform, normal, users, antennas
        self.snr = 10 ** (snr_db / 10)
        distance_m = NEAR_M + (FAR_M - NEAR_M) * uniform(users, 3)
        angle = EDGE_RAD * (2 * uniform(users, 3) - 1)
        self.x, self.y = distance_m[:, 0] * np.array([np.cos(angle[:, 0]), np.sin(angle[:, 0])])
        self.scatterers = make_steering(np.sin(angle[:, 1:]), distance_m[:, 1:], antennas)
        self.heading = 2 * np.pi * uniform(users)
        self.speed = speeds_mps[0] + (speeds_mps[1] - speeds_mps[0]) * uniform(users)
        self.blocked = uniform(users) < 0.1 / 1.1
        self.fade()

    def move(self):
        self.heading += np.radians(60) * np.sqrt(2 * BLOCK_S) * self.normal(self.users).real
        x = self.x + self.speed * BLOCK_S * np.cos(self.heading)
        y = self.y + self.speed * BLOCK_S * np.sin(self.heading)
        r = np.hypot(x, y)
        out = (r < NEAR_M) | (r > FAR_M) | (np.abs(np.arctan2(y, x)) > EDGE_RAD)
        self.heading[out] += np.pi
        self.x, self.y = np.where(out, self.x, x), np.where(out, self.y, y)
        self.blocked ^= self.uniform(self.users) < BLOCK_S / np.where(self.blocked, 0.1, 1.0)
        self.fade()

    def fade(self):
        r = np.hypot(self.x, self.y)
        a = np.where(self.blocked, 10 ** (-30 / 20), 1) * np.exp(-2j * np.pi * r / WAVELENGTH_M)
        gains = 10 ** (-13 / 20) * self.normal(self.users, 3)[:, 1:]
        paths = a[:, None] * make_steering(self.y / r, r, self.antennas)
        paths += np.einsum("kl,kln->kn", gains, self.scatterers)
        self.channel = np.sqrt(self.snr * self.antennas) * (10 / r)[:, None] * paths


class Axis:
    """A textbook Kalman filter of one coordinate and its change in a block."""

    def __init__(self, value, var, rate_var, lower, upper):
        self.x, self.P, self.limits = (
            np.array([value, 0.0]),
            np.diag([var, rate_var]),
            (lower, upper),
        )

    def clip(self):
        self.x[0] = np.clip(self.x[0], *self.limits)

    def predict(self, noise):
        F = np.array([[1.0, 1.0], [0.0, 1.0]])
        self.x = F @ self.x
        self.clip()
        if self.P[0, 0] < (self.limits[1] - self.limits[0]) ** 2:
            self.P = F @ self.P @ F.T + noise

    def jump(self, variance, age):
        since = np.array([age / 2 + 1, 1])
        self.P = self.P + variance * np.outer(since, since)

    def correct(self, error, variance, age):
        if error**2 > 9 * (self.P[0, 0] + variance):
            self.jump((error / (age / 2 + 1)) ** 2, age)
            self.P[1, 1] += self.x[1] ** 2
        gain = self.P[:, 0] / (self.P[0, 0] + variance)
        self.x, self.P = self.x + gain * error, self.P - np.outer(gain, self.P[0])


class Track:
    """One user's filters, and what has been heard of it."""

    def __init__(self, antennas, faintest):
        self.beams, self.faintest = antennas / 2, faintest
        self.pace2 = (6 * BLOCK_S) ** 2
        span = 2 * np.sin(EDGE_RAD)
        self.sine = Axis(0.0, span**2 / 12, self.pace2 / 10**2, -0.999, 0.999)
        span = 1 / NEAR_M - 1 / FAR_M
        self.nearness = Axis(0.1, span**2 / 12, self.pace2 / 10**4, 0.5 / FAR_M, 2 / NEAR_M)
        self.power = self.age = self.mean_sinr = 0.0
        self.misses, self.sinr_change, self.search_age = 1, 1.0, 1000

    @property
    def expected(self):
        return max(self.power, self.faintest)

    @property
    def bend_m(self):
        return self.beams**2 * WAVELENGTH_M / 4 * (1 - self.sine.x[0] ** 2)

    @property
    def bend_std(self):
        return self.bend_m * np.sqrt(self.nearness.P[0, 0])

    def predict(self, agility):
        self.age, self.search_age = self.age + 1, self.search_age + 1
        if self.power:
            sine, nearness = self.sine.x[0], self.nearness.x[0]
            noise = agility**2 * BLOCK_S * self.pace2 / 2
            self.sine.predict(noise * nearness**2 * (1 - sine**2))
            self.nearness.predict(noise * nearness**4)

    def record_detection(self, power, energy):
        self.sine.clip()
        self.nearness.clip()
        self.power += (energy / (energy + 100) if self.power else 1) * (power - self.power)
        if not self.misses:
            sine, rate = self.sine.x
            across2 = rate**2 / (self.nearness.x[0] ** 2 * (1 - min(sine**2, 0.9)))
            self.pace2 += min(0.01 * self.age, 0.2) * (2 * across2 + BLOCK_S**2 - self.pace2)
        self.age, self.misses, self.sinr_change = 0, 0, 1.0

    def lost(self):
        if not self.misses:
            self.sine.jump(self.sine.x[1] ** 2, self.age)
            self.nearness.jump(self.nearness.x[1] ** 2, self.age)
            self.sine.P[0, 0] += (0.2 / self.beams) ** 2
        self.misses += 1

    def record_miss(self):
        self.lost()
        self.power *= max(1 - self.age * BLOCK_S / 2, 0.5)
        self.age, self.sinr_change = 0, 1.0

    def hear_service(self, sinr):
        if sinr is None or not self.power:
            self.mean_sinr = 0.0
        elif self.misses:
            self.misses *= sinr <= GATE * self.expected
        else:
            mean_sinr = self.mean_sinr or 0.3 * self.power
            self.sinr_change = sinr / mean_sinr
            self.mean_sinr = 0.7 * mean_sinr + 0.3 * sinr if self.mean_sinr else sinr
            if sinr < 0.1 * min(mean_sinr, 30):
                self.lost()
                self.mean_sinr = 0.0


def split(lower, upper):
    """A sinc's peak from two samples a width apart: its offset, that one's variance, its power."""
    offset = np.clip(((upper - lower) / (upper + lower)).real / 2, -0.9, 0.9)
    variance = (1 + 4 * offset**2) * (0.25 / abs(upper + lower) ** 2 + 0.001)
    shape = np.sinc(0.5 + offset) ** 2 + np.sinc(0.5 - offset) ** 2
    return offset, variance, (abs(lower) ** 2 + abs(upper) ** 2) / shape


class Kalman:
    """The scheme: `settings` holds the parameters of the tracker and of the scheduler."""

    def __init__(self, world, noise, settings):
        self.world, self.noise, self.s = world, noise, SimpleNamespace(**settings)
        antennas = self.antennas = world.antennas
        faintest = world.snr * antennas * (10 / FAR_M) ** 2
        self.tracks = [Track(antennas, faintest) for _ in range(world.users)]
        self.min_aperture = max(1 / 16, 4 / antennas)
        beams, bends = antennas * np.sin(EDGE_RAD), self.tracks[0].bend_m * (1 / NEAR_M - 1 / FAR_M)
        aperture = max(self.s.sweep_snr / faintest, self.min_aperture)
        self.wide = min(aperture, 1, np.sqrt(1.6 / bends), 0.6 * BLOCK_SYMBOLS / beams)
        count = int(np.ceil(beams * self.wide)) + 1
        self.sweep_sines = (np.arange(count) - (count - 1) / 2) * 2 / (antennas * self.wide)
        self.sweep = make_steering(
            self.sweep_sines, 2 / (1 / NEAR_M + 1 / FAR_M), antennas, self.wide
        )
        self.sinrs = {}

    def receive_pilots(self, user, beams):
        return beams @ self.world.channel[user].conj() + self.noise(len(beams))

    def overlaps(self):
        """The mean of |bᵢᴴbⱼ|² a little either side, in the Fresnel approximation, in eighths."""
        tracks, x = self.tracks, (np.arange(256) + 0.5) / 128 - 1
        u = np.array([t.sine.x[0] * t.beams for t in tracks])
        v = np.array([t.bend_m * t.nearness.x[0] for t in tracks])
        var = np.array([t.sine.P[0, 0] * t.beams**2 / (1 - t.sine.x[0] ** 2) for t in tracks])
        known = np.array([t.power > 0 for t in tracks])
        pairs = np.triu(np.outer(known, known), 1)
        apart = np.abs(u[:, None] - u)
        overlaps = pairs * 0.5 / (np.pi * apart + 1e-9) ** 2
        for i, j in np.argwhere(pairs & (apart < 31)):
            blur = min(np.sqrt(var[i] + var[j]), 0.25)
            tilts = np.round(8 * (apart[i, j] + np.array([[-blur], [blur]]))) / 8
            phases = np.pi * (tilts * x + np.round(8 * abs(v[i] - v[j])) / 8 * x**2)
            overlaps[i, j] = np.mean(np.abs(np.exp(1j * phases).mean(axis=1)) ** 2)
        return overlaps + overlaps.T

    def choose(self):
        s, overlaps = self.s, self.overlaps()
        powers = np.array([max(t.power, 1) for t in self.tracks], dtype=float)
        for k, t in enumerate(self.tracks):
            powers[k] *= (
                s.hope if t.misses else 1 / (1 + s.staleness * t.age * (k not in self.sinrs))
            )

        def sum_rate(group):
            leaks = overlaps[np.ix_(group, group)].sum(axis=1)
            return np.log2(1 + powers[group] / (1 + s.caution * powers[group] * leaks)).sum()

        group, best = [], 0.0
        while len(group) < min(LIMIT, len(powers)):
            larger = [[*group, k] for k in range(len(powers)) if k not in group]
            rates = [sum_rate(candidate) for candidate in larger]
            if max(rates) <= best:
                break
            group, best = larger[int(np.argmax(rates))], max(rates)
        return sorted(group)

    def usual_effort(self, group):
        s, tracks = self.s, self.tracks
        serving = [tracks[k].power for k in group if not tracks[k].misses]
        too_few = len(serving) < min(LIMIT, len(tracks))
        effort, search = [], False
        for k, t in enumerate(tracks):
            likely = k in group or too_few or not t.power or t.power >= s.margin * min(serving)
            slack = 1 if likely else s.neglect
            if t.misses:
                due = t.power > 0 and t.age >= s.poll_period * slack
                period = slack * (s.urgent_period if too_few else s.search_period)
                search |= (t.misses >= s.patience or not t.power) and t.search_age >= period
            else:
                limit = s.served_std if k in group else s.idle_std * slack
                due = np.sqrt(t.sine.P[0, 0]) * t.beams > limit
            effort.append(int(due or t.sinr_change < s.dip))
        return [2 if search and t.misses else e for t, e in zip(tracks, effort, strict=True)]

    def search(self, user):
        t, received = self.tracks[user], self.receive_pilots(user, self.sweep)
        t.search_age, best, width = (
            0,
            abs(received).argmax(),
            self.sweep_sines[1] - self.sweep_sines[0],
        )
        padded = np.pad((received / received[best]).real, 1, constant_values=-np.inf)
        first = best - (padded[best] > padded[best + 2])
        energy = np.sum(abs(received[first : first + 2]) ** 2)
        if energy <= max(np.log(len(received)) + 6, GATE * self.wide * t.expected):
            t.record_miss()
            return False
        offset, variance, peak = split(*received[first : first + 2])
        t.sine.P[0, 0] += (0.3 * width) ** 2 * bool(t.misses)
        error = self.sweep_sines[first] + (0.5 + offset) * width - t.sine.x[0]
        if t.misses and abs(error) > min(
            3 * np.sqrt(t.sine.P[0, 0] + variance * width**2), 4 * width
        ):
            nearness = np.clip(t.nearness.x[0], 1 / FAR_M, 1 / NEAR_M)
            t.sine.x[1], t.sine.P = 0, np.diag([1, t.pace2 * nearness**2])
            t.nearness.x = np.array([nearness, 0])
            t.nearness.P = np.diag([(1 / NEAR_M - 1 / FAR_M) ** 2 / 12, t.pace2 * nearness**4])
        t.sine.correct(error, (variance + 0.01) * width**2, t.age)
        t.record_detection(peak / self.wide, energy)
        return True

    def aperture(self, t):
        covering = self.s.width_std / (t.beams * np.sqrt(t.sine.P[0, 0]))
        covering = min(covering, np.sqrt(0.6 / t.bend_std))
        return min(max(covering, self.s.least_snr / t.expected, self.min_aperture), 1)

    def update(self, user):
        """One round of pairs. Returns whether another is wanted."""
        t, sides = self.tracks[user], np.array([-1, 1])
        aperture = self.aperture(t)
        width = 1 / (t.beams * aperture)
        sines, nearness = t.sine.x[0] + sides * width / 2, np.full(2, t.nearness.x[0])
        if not t.misses and t.bend_std * aperture**2 > self.s.bend_std:
            sines = np.append(sines, [t.sine.x[0]] * 2)
            nearness = np.append(nearness, nearness + sides * 0.8 / (t.bend_m * aperture**2))
        received = self.receive_pilots(
            user, make_steering(sines, 1 / nearness, self.antennas, aperture)
        )
        self.pilots += len(received)
        energy = np.sum(abs(received[:2]) ** 2)
        if energy < max(6, GATE * aperture * t.expected):
            t.record_miss()
            return False
        offset, variance, peak = split(*received[:2])
        t.sine.correct(offset * width, variance * width**2, t.age)
        if len(received) == 4:
            far, near = abs(received[2:]) + 0.1
            unit = 1 / (4 * 0.44 * 0.8 * t.bend_m * aperture**2)
            variance = 0.5 / far**2 + 0.5 / near**2 + 0.005
            t.nearness.correct(np.log(near / far) * unit, variance * unit**2, t.age)
        t.record_detection(peak / aperture, energy)
        blurred = t.bend_std * aperture**2 > 2 * self.s.bend_std
        return abs(offset) > 0.5 or blurred or self.aperture(t) > 1.3 * aperture

    def serve(self, group, effort):
        """Spend the efforts, serve, and move on. Returns the rates and the mean beam gain."""
        self.pilots = len(self.sweep) * (2 in effort)
        pending = [k for k, e in enumerate(effort) if e == 1 or (e == 2 and self.search(k))]
        for _ in range(5):
            pending = [k for k in pending if self.update(k)]
        positions = np.array(
            [[self.tracks[k].sine.x[0], 1 / self.tracks[k].nearness.x[0]] for k in group]
        )
        channel = self.world.channel[group]
        power = (
            np.abs(channel.conj() @ make_steering(*positions.reshape(-1, 2).T, self.antennas).T)
            ** 2
        )
        sinrs = power.diagonal() / (1 + power.sum(axis=1) - power.diagonal())
        gains = power.diagonal() / np.sum(np.abs(channel) ** 2, axis=1)
        rates = np.zeros(len(self.tracks))
        rates[group] = (1 - self.pilots / BLOCK_SYMBOLS) * np.log2(1 + sinrs)
        self.sinrs = dict(zip(group, sinrs, strict=True))
        self.trace = {
            "rate": rates,
            "angle_deg": np.degrees(np.arctan2(self.world.y, self.world.x)),
            "distance_m": np.hypot(self.world.x, self.world.y),
            "blocked": self.world.blocked.copy(),
            "effort": effort,
        }
        for key, values in {
            "sinr_db": 10 * np.log10(sinrs),
            "beam": np.nan,
            "beam_angle_deg": np.degrees(np.arcsin(positions.reshape(-1, 2)[:, 0])),
            "beam_distance_m": positions.reshape(-1, 2)[:, 1],
            "beam_gain_db": 10 * np.log10(gains),
        }.items():
            self.trace[key] = np.full(len(self.tracks), np.nan)
            self.trace[key][group] = values
        self.world.move()
        for k, track in enumerate(self.tracks):
            track.hear_service(self.sinrs.get(k))
            track.predict(self.s.agility)
        return rates, gains.sum() / max(len(group), 1)


def run_kalman(rng, episodes, settings, horizon=500):
    """Each episode's mean reward per block."""

    def normal(*shape):
        return (rng.standard_normal(shape) + 1j * rng.standard_normal(shape)) / np.sqrt(2)

    rewards = np.zeros(episodes)
    for episode in range(episodes):
        scheme = Kalman(World(lambda *shape: rng.random(shape), normal), normal, settings)
        for _ in range(horizon):
            group = scheme.choose()
            rewards[episode] += scheme.serve(group, scheme.usual_effort(group))[0].sum() / horizon
    return rewards
