"""Our best tracker: shared, phase-coherent pilots, sent only when they repay their symbols."""

import numpy as np

from mumimo_envs.arrays import Array, Arrays, power
from mumimo_envs.compiled import kernel
from mumimo_envs.core.options import Fraction, NonNegative, Positive, parameters
from mumimo_envs.core.streams import Streams
from mumimo_envs.near_field.beam_training.protocol import Beams, Focus, Probe
from mumimo_envs.near_field.beam_training.tracking import shared_pilots
from mumimo_envs.near_field.beam_training.tracking.pairs import MAX_ROUNDS, Zoom
from mumimo_envs.near_field.beam_training.tracking.sweep import Sweep
from mumimo_envs.near_field.beam_training.tracking.tracker import Tracker
from mumimo_envs.near_field.beam_training.tracking.tracks import Cell, predict
from mumimo_envs.near_field.config import NearFieldConfig
from mumimo_envs.phy.steering import inner, quarter_turn, steer

_MIN_UTILITY = 0.1  # In bit/s/Hz, of finding a user who would not be served at once.
#: The track may be wholly wrong, so in the end the whole sector is swept, with this much patience.
_LAST_RESORT = 12.0
_NOISE_FLOOR = 3.0  # A cross term's surprise is believed as far as it exceeds this power.


@parameters
class Predictive(Tracker):
    """`kalman`'s filter, fed before scheduling by pilots that several users share.

    It prices each pilot at the rate that its symbol would carry, and so ignores an agent's efforts.
    A lost user is looked for only where it could have got to. The precoder's estimate comes from
    the geometry, and is measured only while scatterers cause interference that repays it.

    Two pilots serve many users at once. Each is a sum of their beams, shaped so that the phases
    that a user receives give its errors in angle and in distance. Each update weighs three
    hypotheses: the user went on, turned sharply, or is blocked.
    """

    #: As for `kalman`.
    agility: Positive = 1.4
    #: As for `kalman`.
    sweep_snr: Positive = 20.0
    #: As for `kalman`.
    width_std: Positive = 0.3
    #: As for `kalman`.
    least_snr: Positive = 16.0
    #: How many sharp turns, or blockages, the filter expects of a user in a second.
    turn_rate: Positive = 1.5
    #: Shared pilots are sent if they save this share of their price in the coming block alone.
    hurdle: Positive = 0.5
    #: What a pointing error counts for a user who is not being served.
    idle_weight: Fraction = 0.1
    #: A served user's SINR below this share of the usual is put down to its angle.
    dip: Fraction = 0.6
    #: A lost user waits √(this · the price of looking / the rate that finding it would add) blocks.
    patience: NonNegative = 50.0
    #: The serving beams are measured while interference costs this many times their price.
    sounding_hurdle: Positive = 2.2

    def reset(self, config: NearFieldConfig, streams: Streams) -> None:
        """Nobody has been found, served or interfered with."""
        super().reset(config, streams)
        self._sweep = Sweep(self.cell, self.sweep_snr, config.block_symbols)
        self._zoom = Zoom(self.width_std, self.least_snr, np.inf)
        self._served = np.zeros(self.tracks.shape, dtype=np.bool_)
        #: Blocks spent lost of late. A scatterer that is taken for the user does not clear it.
        self._absence = np.zeros(self.tracks.shape)
        self._sounded = np.zeros(streams.rows, dtype=np.bool_)
        self._interference_loss = np.zeros(streams.rows)  # In bit/s/Hz, smoothed.

    def hear_service(self, served: Array, sinrs: Array) -> None:
        """A dip in the SINR casts doubt on the angle. A lasting shortfall is interference."""
        super().hear_service(served, sinrs)
        tracks, self._served = self.tracks, served
        change, is_measured = tracks["sinr_change"], served & (tracks["misses"] == 0)
        slipped = is_measured & (change < self.dip)
        tracks["sine"]["var"] += (
            slipped * (1 - change) / (np.pi**2 / 3 * self.cell.beams_per_sine**2)
        )
        shortfall = np.log2((1 + tracks["clear_power"]) / (1 + sinrs))
        self._record_interference(
            ~self._sounded, (is_measured * (shortfall - 0.3).clip(0, 3)).sum(axis=1)
        )

    def _record_interference(self, rows: Array, loss: Array) -> None:
        self._interference_loss += 0.3 * rows * (loss - self._interference_loss)

    def survey(self, probe: Probe, eligible: Array) -> Arrays:
        """Probe before scheduling, so that the agent knows who is blocked in this very block."""
        tracks = self.tracks
        predict(tracks, self.cell, self.agility)
        absent = (tracks["misses"] > 0) | ~self._is_credible()
        self._absence = np.maximum(self._absence + np.where(absent, 1, -0.3), 0)
        self._search_lost_users(probe, eligible)
        for _ in range(MAX_ROUNDS):
            misses = tracks["misses"].copy()
            if not self._share_pilots(probe, eligible):
                break
            if (just_lost := (misses == 0) & (tracks["misses"] > 0)).any():
                self._search_lost_users(probe, just_lost)
        return super().survey(probe, eligible)

    def _is_credible(self) -> Array:
        """A track far weaker than any direct path is probably following a scatterer."""
        return self.tracks["clear_power"] > 0.5 * self.cell.faintest

    def _predict_rates(self, eligible: Array) -> tuple[Array, Array]:
        """Each user's rate alone, and the rate of the weakest that could be served: (rows, 1)."""
        rates = np.log2(1 + self.tracks["clear_power"])
        tracked_rates = np.where(eligible & (self.tracks["misses"] == 0), rates, 0)
        leaders = np.sort(tracked_rates, axis=1)[:, -self.config.user_limit :]
        self._price = np.maximum(leaders.sum(axis=1), 1) / self.config.block_symbols
        return rates, leaders[:, :1]

    def _share_pilots(self, probe: Probe, eligible: Array) -> bool:
        """One round. False if no row gains enough from it."""
        rates, weakest = self._predict_rates(eligible)
        weights = eligible * np.where(self._served | (rates >= weakest), 1.0, self.idle_weight)
        reports = self.config.feedback_symbols * self.config.user_limit
        hurdles = self.hurdle * shared_pilots.PILOTS * (1 + reports) * self._price
        state = self.tracks, self.cell
        shares, apertures = shared_pilots.plan_shares(*state, self._zoom, weights, hurdles)
        if not shares.any():
            return False
        received = probe(
            shared_pilots.make_pilot_vectors(*state, shares, apertures), shares.any(axis=2)
        ).values
        shared_pilots.read_phases(*state, shares, apertures, received, self.turn_rate)
        return True

    def _search_lost_users(self, probe: Probe, candidates: Array) -> None:
        """Send the part of the sweep that covers where each user who is due could be."""
        tracks, sweep = self.tracks, self._sweep
        misses, known = tracks["misses"], self._is_credible()
        lost = candidates & (misses > 0)
        # Each failure widens the window beyond what the filter claims, as the filter may be wrong.
        reach = 2 * np.sqrt(tracks["sine"]["var"]) * (1 + misses / 8) + sweep.spacing
        count = np.minimum(2 * reach / sweep.spacing, len(sweep.sines))
        rates, weakest = self._predict_rates(np.ones_like(candidates))
        rates = np.where(known, rates, self.config.peak_rate)
        utility = np.maximum(rates - weakest, 0) + np.where(known, _MIN_UTILITY, 0.5)
        waited = tracks["age"] ** 2 * utility >= self.patience * count * self._price[:, None]
        wait2 = _LAST_RESORT * self.patience * len(sweep.sines) * self._price[:, None]
        hopeless = (lost | candidates & ~known) & (self._absence**2 * utility >= wait2)
        misses += hopeless & ~lost
        lost |= hopeless
        reach[lost & hopeless.any(axis=1, keepdims=True)] = np.inf
        due = lost & (waited | (misses == 1)) | hopeless
        if due.any():
            windows = np.abs(sweep.sines - self.sine[:, :, None]) <= reach[:, :, None]
            windows &= lost[:, :, None]
            sent = (windows & due[:, :, None]).any(axis=1, keepdims=True)
            everywhere = (windows & sent).all(axis=2)
            self.search_age[everywhere] = self._absence[everywhere] = 0
            sweep.search(probe, tracks, windows & sent, due)

    def track(self, probe: Probe, scheduled: Array, effort: Array) -> None:
        """`survey` has done it."""

    def select(self, probe: Probe, scheduled: Array) -> Beams:
        """The direct paths' effective channel needs no pilots. Scatterers' cross terms do."""
        focus = Focus(self.sine, self.distance_m, scheduled)
        if self.config.precoder == "none":
            return Beams(focus)
        estimate, count = (
            _compute_direct_paths(self.tracks, self.cell, scheduled),
            scheduled.sum(axis=1),
        )
        price = self._price * count * (1 + self.config.feedback_symbols * count)
        self._sounded = self._interference_loss > self.sounding_hurdle * price
        if self._sounded.any():
            received = probe(focus, scheduled & self._sounded[:, None]).values
            # A row's common phase is unknown, and does not matter to the precoder.
            direct = np.einsum("rkk->rk", received)[:, :, None]
            prediction_error = (received * np.exp(-1j * np.angle(direct)) - estimate) * (
                received != 0
            )
            prediction_error *= np.maximum(1 - _NOISE_FLOOR / (power(prediction_error) + 1e-9), 0)
            estimate += prediction_error
            leaks = (power(prediction_error) * (1 - np.eye(received.shape[1]))).sum(axis=2)
            self._record_interference(self._sounded, np.log2(1 + leaks).sum(axis=1))
        return Beams(focus, estimate)


@kernel
def _compute_direct_paths(tracks: Array, cell: Cell, scheduled: Array) -> Array:
    """(rows, users, users): √powerᵢ · bᵢᴴbⱼ, with b the steering vectors of the estimates."""
    (row_count, users), floats = tracks.shape, round(4 * cell.beams_per_sine)
    estimate = np.zeros((row_count, users, users), dtype=np.complex64)
    beams, turned = np.empty((users, floats), np.float32), np.empty(floats, np.float32)
    for row in range(row_count):
        group: Array = np.flatnonzero(scheduled[row])
        for k in group:
            track = tracks[row, k]
            steer(track.sine.value, track.nearness.value, 1.0, cell.wavelength_m, beams[k])
        for j in group:
            quarter_turn(beams[j], turned)
            for i in group:
                amplitude = (tracks[row, i].clear_power + 1) ** 0.5
                estimate[row, i, j] = amplitude * inner(beams[i], beams[j], turned)
    return estimate
