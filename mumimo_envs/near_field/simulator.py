"""The near-field simulator."""

from collections.abc import Sequence

import numpy as np
from gymnasium.spaces import Box

from mumimo_envs.arrays import Array, Arrays, power
from mumimo_envs.compiled import dual_use, kernel
from mumimo_envs.core import spaces
from mumimo_envs.core.components import format_component, make_component
from mumimo_envs.core.simulator import Service, Simulator
from mumimo_envs.core.streams import Episode, Streams
from mumimo_envs.core.traces import convert_to_db
from mumimo_envs.errors import MumimoError
from mumimo_envs.near_field.battery import Batteries
from mumimo_envs.near_field.beam_training import BEAM_TRAINERS, BeamTrainer, Tracker
from mumimo_envs.near_field.beams import BeamSet, read_beams
from mumimo_envs.near_field.channel import CHANNEL_MODELS, ChannelModel
from mumimo_envs.near_field.config import NearFieldConfig
from mumimo_envs.near_field.links import make_links
from mumimo_envs.near_field.pilots import Pilots
from mumimo_envs.phy.precoding import compute_downlink_sinrs

_RESERVED_KEYS = {
    "last_rate",
    "average_rate",
    "progress",
    "battery",
    "eligible",
    "distance",
    "beam_power",
}
_FLOAT = np.dtype(np.float32)
_NO_BEAMS, _NO_ESTIMATE = np.empty((0, 0), np.complex64), np.empty((0, 0, 0), np.complex64)


class NearFieldSimulator(Simulator[NearFieldConfig]):
    """Downlink scheduling with beam training and batteries.

    A block runs: the trainer's survey, the agent's choice, the trainer's choice of beams, the
    precoder, and rates from the true channel. Observation, beside the common keys: `battery`,
    `eligible`, `distance`, `beam_power`, and the trainer's own. Reward: the sum of the rates
    after overhead.

    Args:
        config: The system's options.
        rows: The number of parallel episodes.
    """

    def __init__(self, config: NearFieldConfig, rows: int) -> None:
        super().__init__(config, rows)
        self._model: ChannelModel = make_component(
            config.channel_model, CHANNEL_MODELS, "channel model", ["drop", "gains"]
        )
        self._trainer: BeamTrainer = make_component(
            config.beam_training,
            BEAM_TRAINERS,
            "beam trainer",
            ["observation_spaces", "reset", "survey", "select"],
            config.beam_training_options,
        )
        self._trainer_spaces = self._trainer.observation_spaces(config)
        if taken := _RESERVED_KEYS & set(self._trainer_spaces):
            raise MumimoError(f"A beam trainer cannot declare {sorted(taken)}: rename its keys.")
        self._survey_shapes = {k: (rows, *box.shape) for k, box in self._trainer_spaces.items()}
        self._tracker = self._trainer if isinstance(self._trainer, Tracker) else None
        self._codebook, self._distance_range_m = config.polar, config.distance_range_m
        self._validate_overhead()

    def _validate_overhead(self) -> None:
        config, trainer = self.config, self._trainer
        if trainer.oracle or not hasattr(trainer, "unavoidable_overhead"):
            return
        pilots, reports = trainer.unavoidable_overhead(config)
        overhead = _count_overhead(pilots, reports, config.delay_symbols, config.feedback_symbols)
        if overhead >= config.block_symbols:
            raise MumimoError(
                f"beam_training={format_component(config.beam_training)} can only score 0 here: "
                f"with {config.num_antennas} antennas it needs {pilots} pilots, which with "
                f"delay_symbols={config.delay_symbols:g} and {config.feedback_symbols * reports:g} "
                f"symbols of feedback leave no time for data in block_symbols="
                f"{config.block_symbols}. Use longer blocks, fewer antennas or another trainer."
            )

    def observation_spaces(self) -> dict[str, Box]:
        config, users = self.config, self.config.num_users
        return {
            "battery": spaces.magnitudes(users, high=config.capacity_j),
            "eligible": spaces.fractions(users),
            "distance": spaces.fractions(users),
            "beam_power": spaces.magnitudes(users, config.num_antennas),
            **self._trainer_spaces,
        }

    def blank_info(self) -> Arrays:
        counts = ("pilots", "feedback", "eligible_users")
        blank = {key: np.zeros(self.rows, dtype=np.int64) for key in counts}
        return blank | {"energy_j": np.zeros(self.rows), "bits": np.zeros(self.rows)}

    def start(self, episodes: Sequence[Episode]) -> None:
        config = self.config
        # Free the last episodes' projections before making more.
        for name in ("_links", "_pilots", "_probe_eligible"):
            vars(self).pop(name, None)
        self._links = make_links(config, self._model, Streams.of(episodes, "channel"))
        noise = Streams.of(episodes, "noise")
        self._pilots = Pilots(config, self._links, noise, self._trainer.oracle)
        self._batteries = Batteries(config, self.rows)
        self.eligible = self._batteries.eligible  # `spend_energy` updates it in place.
        self._probe_eligible = self._pilots.probe_for(self.eligible)
        self._beams = BeamSet(np.full(self.eligible.shape, -1))
        self._sinrs: Array | None = None
        self._blocked = self._links.blocked
        self._fixed_distances = self._scale_distances(self._links.distance_m)
        self._trainer.reset(config, Streams.of(episodes, "trainer"))

    def advance(self) -> None:
        self._links.advance()
        self._pilots.start_block()
        if self._tracker and self._sinrs is not None:
            self._tracker.hear_service(self.last_scheduled.copy(), self._sinrs)
        self._surveyed = self._trainer.survey(self._probe_eligible, self.eligible.copy())

    def observe(self) -> Arrays:
        observation = {
            "battery": self._batteries.charge_j.astype(_FLOAT),
            "eligible": self.eligible.astype(_FLOAT),
            "distance": self._observe_distances(),
            "beam_power": self._pilots.beam_power.means.copy(),
        }
        shapes = {}
        for key, value in self._surveyed.items():
            observation[key] = array = np.array(value, _FLOAT, order="C")
            shapes[key] = array.shape
        if shapes != self._survey_shapes:
            raise MumimoError(
                f"The beam trainer declares {self._survey_shapes}, but survey() gave {shapes}."
            )
        return observation

    def _observe_distances(self) -> Array:
        if self._links.trail:
            return self._scale_distances(self._links.distance_m)
        return self._fixed_distances.copy()

    def _scale_distances(self, distance_m: Array) -> Array:
        scaled = np.empty(distance_m.shape, _FLOAT)
        _fill_scaled(distance_m, *self._distance_range_m, scaled)
        return scaled

    def serve(self, group: Array) -> Service:
        return self._serve(group, None)

    def _serve(self, group: Array, effort: Array | None) -> Service:
        """Without an `effort`, a tracker follows its own rule."""
        config, pilots = self.config, self._pilots
        if tracker := self._tracker:
            effort = tracker.usual_effort(group.copy()) if effort is None else effort
            self._effort = effort * self.eligible
            tracker.track(self._probe_eligible, group.copy(), self._effort)
        beams, served, estimate = self._select_beams(group)
        self._effective = self._links.compute_responses(served[:, :, None], beams)
        if estimate is None:  # Without a precoder, neither it nor the vectors are read.
            estimate, numbers, table = self._effective, beams.numbers, _NO_BEAMS
        else:
            numbers, table = beams.list_vectors(self._codebook)
        self._sinrs = compute_downlink_sinrs(
            self._effective, estimate, numbers, table, config.precoder
        )
        raw_rates, rates = np.empty(served.shape), np.empty(served.shape)
        symbols = config.delay_symbols, config.feedback_symbols, config.block_symbols
        _compute_rates(self._sinrs, pilots.counts, *symbols, raw_rates, rates)
        info = self._batteries.spend_energy(served, rates)
        info["pilots"], info["feedback"] = pilots.counts[0], pilots.counts[1]
        self._beams, self._blocked = beams, self._links.blocked
        return Service(served, raw_rates, rates, info)

    def _select_beams(self, group: Array) -> tuple[BeamSet, Array, Array | None]:
        """The trainer's beams, the mask of who has one, and their estimate if it will be read."""
        chosen, estimate = self._trainer.select(self._pilots.probe_for(group), group.copy())
        beams = read_beams(chosen, self.rows, self._codebook, "select()")
        (row_count, users), beam_shape = group.shape, beams.numbers.shape
        expected_shape = estimate_shape = (row_count, users, users)
        if estimate is not None:
            estimate = np.ascontiguousarray(estimate, np.complex64)
            estimate_shape = estimate.shape
        if beam_shape != (row_count, users) or estimate_shape != expected_shape:
            raise MumimoError(
                f"select() must return beams or codewords {group.shape} and an estimate "
                f"{expected_shape}, not {beam_shape} and {estimate_shape}."
            )
        served = group.copy()
        if not _keep_usable(beams.numbers, served, _NO_ESTIMATE if estimate is None else estimate):
            raise MumimoError(
                "select() must give each served user a different codeword of the codebook, and a "
                "finite estimate. serve_best() does both."
            )
        if self.config.precoder == "none":
            return beams, served, None
        if estimate is None:
            probes = BeamSet(beams.numbers.copy(), beams.get_foci, beams.vectors)
            estimate = self._pilots.send(served[:, :, None], probes).values
        return beams, served, estimate

    def trace_state(self) -> Arrays:
        return {"battery_j": self._batteries.charge_j}

    def trace_service(self, service: Service) -> Arrays:
        """The SINR, and the analog beam with its gain |hᴴd|²/‖h‖² before precoding."""
        assert self._sinrs is not None
        served, beams = service.scheduled, self._beams
        received = power(self._effective.diagonal(axis1=1, axis2=2))
        gains = received / np.maximum(power(self._links.channel()).sum(axis=2), 1e-30)
        # A beam given as a vector has no focus, and only a codeword has an index.
        foci = np.full((2, *served.shape), np.nan) if beams.get_foci is None else beams.get_foci[:2]
        if beams.are_codewords:
            foci[:] = self._codebook.get_foci(beams.numbers.clip(min=0))
        sine, distance_m = np.where(served, foci, np.nan)
        return {
            "sinr_db": convert_to_db(self._sinrs, served),
            "beam": np.where(served & beams.are_codewords, beams.numbers, np.nan),
            "beam_angle_deg": np.degrees(np.arcsin(sine.clip(-1, 1))),
            "beam_distance_m": distance_m,
            "beam_gain_db": convert_to_db(gains, served),
        }

    def draw(self, row: int) -> Array:
        from mumimo_envs.near_field.picture import Scene, draw_array

        links, (index, table) = self._links, self._beams.list_vectors(self._codebook)
        trail = np.array([positions[row] for positions in links.trail])
        if 0 < self.steps < self.config.horizon:  # The users have moved on since they were served.
            trail = trail[:-1]
        scene = Scene(
            positions=trail[-1][:, None] if len(trail) else links.dropped_at[row],
            trail=trail,
            beams=table[index[row][index[row] >= 0]],
            served=index[row] >= 0,
            blocked=self._blocked[row],
            eligible=self.eligible[row],
            rates=self.last_rates[row],
            mean_rates=self.total_rates[row] / max(self.steps, 1),
            charge_j=self._batteries.charge_j[row],
        )
        return draw_array(self.config, self.steps, scene)


@dual_use
def _count_overhead(pilots: int, reports: int, delay: float, symbols_per_report: float) -> float:
    """The symbols of a block that carry no data."""
    return pilots + (delay + symbols_per_report * reports)


@kernel
def _compute_rates(
    sinrs: Array,
    counts: Array,
    delay_symbols: float,
    feedback_symbols: float,
    block_symbols: int,
    raw_rates: Array,
    rates: Array,
) -> None:
    """Fill in log₂(1 + SINR), before and after the overhead of `Pilots.counts`."""
    for row in range(len(sinrs)):
        overhead = _count_overhead(counts[0, row], counts[1, row], delay_symbols, feedback_symbols)
        data_share = max(1 - overhead / block_symbols, 0.0)
        for k in range(sinrs.shape[1]):
            raw_rates[row, k] = np.log2(1 + sinrs[row, k]) if sinrs[row, k] else 0.0
            rates[row, k] = raw_rates[row, k] * data_share


@kernel
def _fill_scaled(distance_m: Array, near_m: float, far_m: float, out: Array) -> None:
    """Map the range from `near_m` to `far_m` onto 0 to 1, or onto 0 if it is one point."""
    span_m = far_m - near_m or np.inf
    for row in range(len(out)):
        for k in range(out.shape[1]):
            out[row, k] = min(max((distance_m[row, k] - near_m) / span_m, 0.0), 1.0)


@kernel
def _keep_usable(numbers: Array, group: Array, estimate: Array) -> bool:
    """Keep only the users who are in `group` and have a beam, in both arrays.

    False if two beams clash or an estimate is not finite.
    """
    row_count, users = numbers.shape
    for row in range(row_count):
        for i in range(users):
            group[row, i] &= numbers[row, i] >= 0
            numbers[row, i] = numbers[row, i] if group[row, i] else -1
        for i in range(users):
            for j in range(users):
                if numbers[row, i] >= 0 and numbers[row, j] >= 0:
                    clash = j != i and numbers[row, j] == numbers[row, i]
                    entry = estimate[row, i, j] if len(estimate) else np.complex64(0)
                    if clash or not abs(entry.real) + abs(entry.imag) < np.inf:
                        return False
    return True
