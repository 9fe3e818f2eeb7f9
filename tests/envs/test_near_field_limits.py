"""Large arrays, settings that can only score 0, and parts that write into their arguments."""

import tracemalloc

import gymnasium as gym
import numpy as np
import pytest

from mumimo_envs.errors import MumimoError
from mumimo_envs.near_field.beam_training.tracking.kalman import Kalman
from mumimo_envs.near_field.beam_training.two_phase import TwoPhase
from mumimo_envs.near_field.mobility import MovingUsers
from mumimo_envs.phy import codebooks
from mumimo_envs.phy.codebooks import PolarCodebook, compute_dft_responses
from support import NEAR_FIELD, TRACKING, assert_same, draw_actions, draw_complex_normal, make_small


def run_episode(env):
    env.reset(seed=3)
    return [env.step(action) for action in draw_actions(8, 6)]


@pytest.mark.parametrize("antennas", [1, 7, 32])
def test_fast_products_with_the_codebook_are_exact(antennas, monkeypatch):
    monkeypatch.setattr(codebooks, "_MAX_STORED_BYTES", 0)
    book = PolarCodebook(antennas, 0.1, 1.2, 3)
    vectors = draw_complex_normal(np.random.default_rng(0), 4, antennas)
    expected = vectors @ book.get_matrix().T
    np.testing.assert_allclose(book.compute_responses(vectors), expected, atol=1e-5)
    np.testing.assert_allclose(compute_dft_responses(vectors), expected[:, :antennas], atol=1e-5)


@pytest.mark.parametrize("trainer", ["kl-ucb", "two-phase", "exhaustive", "full-csi", "survey"])
def test_a_codebook_that_is_not_stored_gives_the_same_episode(trainer, monkeypatch):
    stored = run_episode(make_small(NEAR_FIELD, beam_training=trainer))
    monkeypatch.setattr(codebooks, "_MAX_STORED_BYTES", 0)
    monkeypatch.setattr(codebooks, "make_polar_codebook", None)
    assert_same(run_episode(make_small(NEAR_FIELD, beam_training=trainer)), stored, rtol=3e-3)


def test_two_phase_on_2048_antennas_never_holds_the_codebook():
    run_episode(make_small(NEAR_FIELD, beam_training="two-phase"))
    tracemalloc.start()
    env = gym.make(NEAR_FIELD, num_antennas=2048, block_symbols=12000, beam_training="two-phase")
    env.reset(seed=0)
    reward = env.step(np.arange(9) < 5)[1]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert reward > 20 and peak < 2**28  # The codebook would take 6 GB.


@pytest.mark.parametrize(
    ("options", "name", "refused", "step"),
    [
        ({}, "battery_j", 9, 1),
        ({"beam_training": "oracle-csi", "delay_symbols": 30}, "block_symbols", 30, 1),
        ({"beam_training": "two-phase"}, "block_symbols", 32 + 3 * 3, 1),
        ({"beam_training": "exhaustive"}, "block_symbols", 32 * 3, 1),
        ({"beam_training": "full-csi", "delay_symbols": 10}, "block_symbols", 42, 1),
        ({"beam_training": "full-csi", "feedback_symbols": 1}, "block_symbols", 32 * 7, 1),
        ({"beam_training": "survey"}, "block_symbols", 32, 1),
        ({"kl_keep_ratio": 0}, "block_symbols", 32 * 4, 1),
    ],
)
def test_a_setting_is_refused_exactly_while_it_can_only_score_0(options, name, refused, step):
    with pytest.raises(MumimoError, match="can only score 0"):
        make_small(NEAR_FIELD, **options, **{name: refused})
    env = make_small(NEAR_FIELD, **options, **{name: refused + step})
    env.reset(seed=0)
    assert env.step(np.arange(6) == 0)[1] > 0


def overwrite_arrays(*arrays):
    for array in arrays:
        array[...] = 1


def test_parts_that_overwrite_what_they_are_given_or_gave_change_nothing():
    class Model(MovingUsers):
        def start(self, config, streams, positions):
            super().start(config, streams, positions.copy())
            overwrite_arrays(positions)

        def move(self):
            self.returned = super().move().copy()
            return self.returned

        def gains(self, streams, users, paths):
            overwrite_arrays(getattr(self, "returned", np.ones(1)))
            return super().gains(streams, users, paths)

    class Tracker(Kalman):
        def hear_service(self, served, sinrs):
            super().hear_service(served, sinrs)
            overwrite_arrays(served, sinrs)

        def usual_effort(self, scheduled):
            effort = super().usual_effort(scheduled)
            overwrite_arrays(scheduled)
            return effort

        def track(self, probe, scheduled, effort):
            super().track(probe, scheduled, effort)
            overwrite_arrays(scheduled, effort)

    class Trainer(TwoPhase):
        def survey(self, probe, eligible):
            eligible[:] = False
            with pytest.raises(ValueError, match="read-only"):
                overwrite_arrays(self.config.codebook)
            return {}

        def select(self, probe, scheduled):
            def probe_and_overwrite(codewords):
                received = probe(codewords)
                snapshot = type(received)(*(array.copy() for array in received))
                overwrite_arrays(codewords, *received)
                return snapshot

            beams = super().select(probe_and_overwrite, scheduled)
            overwrite_arrays(scheduled)
            return beams

    spoilt = make_small(TRACKING, channel_model=Model, beam_training=Tracker)
    assert_same(run_episode(spoilt), run_episode(make_small(TRACKING)))
    spoilt = make_small(NEAR_FIELD, beam_training=Trainer)
    assert_same(run_episode(spoilt), run_episode(make_small(NEAR_FIELD, beam_training="two-phase")))
