"""Hearing every user's channel before scheduling, with a few pilots and a learned model."""

import numpy as np
from gymnasium.spaces import Box

from mumimo_envs.arrays import Array, Arrays, power
from mumimo_envs.core.options import Count, parameters
from mumimo_envs.core.streams import Streams
from mumimo_envs.near_field.beam_training.beam_channel import (
    make_beam_channel,
    make_beam_channel_space,
    select_responses,
)
from mumimo_envs.near_field.beam_training.protocol import Beams, BeamTrainer, Measurement, Probe
from mumimo_envs.near_field.beam_training.selection import indices_of, serve_best
from mumimo_envs.near_field.beam_training.survey import channel_modes
from mumimo_envs.near_field.beam_training.survey.beam_model import BeamModel
from mumimo_envs.near_field.beam_training.survey.pilot_plan import plan_pilots, plan_repeats
from mumimo_envs.near_field.beam_training.survey.sweeps import Sweeps
from mumimo_envs.near_field.config import NearFieldConfig

_MAX_MODES = 16
#: A pilot must remove this many times (its price in bit/s/Hz × a beam's power) of variance.
_HURDLE = 2.0
#: Above this power, pilots are worth more for the sidelobes they predict than for the beam.
_SIDELOBE_POWER = 300.0


@parameters
class Survey(BeamTrainer):
    """Rare DFT sweeps teach each user's covariance, and a few pilots then give the whole channel.

    It reads the codebook and the price of a symbol, and nothing about clusters, paths or the SNR.
    The switches are for ablations. With N antennas and a noise power of 1:

    1. A sweep of all N DFT beams gives x = h* + CN(0, I) for each user. It keeps twice
       `first_sweeps` of them, and starts again if a sweep finds a user's strongest codeword at over
       20 times its mean power.
    2. Orthogonal least squares fits a user's sweeps with a few waves at half-beam steps, which
       reproduce the far sidelobes that cause interference. Each cluster of waves is reduced to its
       principal components fᵢ, so that h* = Σ zᵢ·fᵢ with z ~ CN(0, I) new in each block.
    3. The response to the codeword d is wᵀz plus a small model error, with wᵢ = fᵢᵀd. Each block's
       pilots give the Wiener estimate of z, and so of the response to every codeword in the pool. A
       measurement that is far from its prediction overrules the model.
    4. A pilot is sent while the variance that it removes repays its symbol and its reports: first
       those that all users share, then the scheduled users' own, and then repeats of the serving
       codewords.

    A change of the channel goes unnoticed until the next sweep, which must fit in one block.
    """

    #: Sweeps in a row, at the start and whenever a later sweep shows that the channel has changed.
    first_sweeps: Count = 8
    #: Blocks from one later sweep to the next. None: never look again.
    sweep_period: Count | None = 64
    #: The codewords of highest mean power that each user adds to the pool of candidates.
    shortlist: Count = 12
    #: Fit the sweeps with a few waves before taking their principal components.
    denoise: bool = True
    #: Take waves that are far apart in angle to fade independently. Needs `denoise`.
    split_clusters: bool = True
    #: Estimate each response from all the pilots, and not only from its own.
    wiener: bool = True
    #: After scheduling, probe more of the scheduled users' codewords.
    refine: bool = True
    #: Probe the serving codewords again while that removes enough interference.
    repeat: bool = True

    def observation_spaces(self, config: NearFieldConfig) -> dict[str, Box]:
        """`beam_channel`: each user's estimated response to each one's strongest codeword."""
        return make_beam_channel_space(config.num_users)

    def unavoidable_overhead(self, config: NearFieldConfig) -> tuple[int, int]:
        """One pilot between sweeps. A sweep must fit in a block, and need not leave room in it."""
        always_sweeps = config.horizon <= self.first_sweeps or self.sweep_period == 1
        sweep_fits = config.num_antennas <= config.block_symbols
        pilots = 1 if sweep_fits and not always_sweeps else config.num_antennas
        return pilots, pilots * config.num_users

    def reset(self, config: NearFieldConfig, streams: Streams) -> None:
        """Forget everything."""
        super().reset(config, streams)
        row_count, users = streams.rows, config.num_users
        slots = min(users * self.shortlist, config.num_codewords)
        self._sweeps = [
            Sweeps(config.polar, self.first_sweeps, self.sweep_period) for _ in range(row_count)
        ]
        self._model = BeamModel(row_count, users, slots, _MAX_MODES)
        self._waits = np.zeros(row_count)  # Blocks until each row's next sweep.
        self._shared = np.zeros((row_count, slots), dtype=np.bool_)
        self._dedicated = np.zeros((row_count, users, slots), dtype=np.bool_)
        self._prices = np.zeros(row_count)  # Of a pilot after scheduling, in bit/s/Hz.

    def survey(self, probe: Probe, eligible: Array) -> Arrays:
        """Sweep where a sweep is due, and send the shared pilots in the other rows."""
        self._model.start_block()
        self._sweeping = (self._waits == 0) & eligible.any(axis=1)
        if self._sweeping.any():
            beams = np.where(self._sweeping[:, None], np.arange(self.config.num_antennas), -1)
            received = probe(beams).values
            for row in np.flatnonzero(self._sweeping):
                self._learn(int(row), received[row], eligible[row])
        self._waits -= 1
        self._model.probe_slots(probe, indices_of(self._shared & ~self._sweeping[:, None]))
        return make_beam_channel(self._model.estimate(eligible, self.wiener), eligible)

    def select(self, probe: Probe, scheduled: Array) -> Beams:
        """Hear the scheduled users better, choose their codewords, then settle the cross terms."""
        model = self._model
        if self.refine:
            listeners = scheduled & ~self._sweeping[:, None]
            model.probe_slots(
                probe, indices_of((self._dedicated & listeners[:, :, None]).any(axis=1))
            )
        responses = model.estimate(scheduled, self.wiener)
        pool = np.where(model.pool[:, :-1] >= 0, np.arange(responses.shape[2]), -1)
        slots, estimate = serve_best(Measurement(pool, responses), scheduled)
        if self.repeat:
            variances = model.compute_variances(slots, self.wiener)
            repeats = plan_repeats(variances, slots, self._prices, self.config.block_symbols // 4)
            if repeats.size:
                model.probe_slots(probe, repeats)
                estimate = select_responses(model.estimate(scheduled, self.wiener), slots)
        return Beams(model.codewords(slots), estimate)

    def _learn(self, row: int, received: Array, eligible: Array) -> None:
        """Add a (users, antennas) sweep to one row, and rebuild its model."""
        model, sweeps, codebook = self._model, self._sweeps[row], self.config.polar
        self._waits[row] = sweeps.add(received)
        users = np.flatnonzero(eligible)
        channels, powers = sweeps.channels()[users], sweeps.mean_power[users]
        if self.denoise:
            gap = channel_modes.CLUSTER_GAP if self.split_clusters else 2 * channels.shape[2]
            components = channel_modes.fit_sparse_components(
                channels, codebook.vectors(powers.argmax(axis=1)), gap
            )
        else:
            components = channel_modes.make_raw_components(channels)
        modes, owners = channel_modes.find_strongest_modes(components, _MAX_MODES)
        length = min(self.shortlist, codebook.size)
        pool = np.unique(np.argpartition(powers, -length, axis=1)[:, -length:])
        vectors = codebook.vectors(pool)
        model.replace(row, pool, modes @ vectors.T, users[owners])
        # The sweep has measured every codeword of this block, as well as one pilot would.
        model.sums[row, :, : len(pool)] = sweeps.latest @ vectors.T
        model.counts[row, : len(pool)] = 1
        self._plan_pilots(row, users)

    def _plan_pilots(self, row: int, users: Array) -> None:
        """Price a pilot from the rates that one row can expect, and choose those that repay it."""
        config, loadings = self.config, self._model.loadings[row]
        beam_powers = power(loadings).sum(axis=1).max(axis=1).astype(np.float64)
        leaders = np.sort(beam_powers[users])[-config.user_limit :]
        symbol_price = np.log2(1 + leaders).sum() / config.block_symbols
        shared_price = symbol_price * (1 + config.feedback_symbols * len(users))
        self._prices[row] = price = symbol_price * (1 + config.feedback_symbols * len(leaders))
        if self._waits[row] > 1:  # Otherwise the next block sweeps too, and needs no plan.
            # However dear pilots are, the users who are likely to be served get one each.
            shared_floor = min(_HURDLE * shared_price, 0.5) * leaders[0]
            user_floors = min(_HURDLE * price, 0.5) * np.minimum(beam_powers, _SIDELOBE_POWER)
            self._shared[row], self._dedicated[row] = plan_pilots(
                loadings, self._model.ranks[row], shared_floor, user_floors
            )
