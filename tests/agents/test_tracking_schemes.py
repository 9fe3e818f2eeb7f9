"""The tracking schemes, and the examples on their page."""

import itertools
import shlex
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

from doc_examples import find_code_blocks, find_python_blocks
from mumimo_agents import Scheme
from mumimo_agents.systems.tracking.groups import compute_beam_overlaps
from mumimo_agents.systems.tracking.oracle import MatchedGreedy
from mumimo_envs.arrays import as_complex, power
from mumimo_envs.core.streams import Episode, Streams
from mumimo_envs.errors import MumimoError
from mumimo_envs.near_field.config import TrackingConfig
from mumimo_envs.near_field.mobility import MovingUsers
from mumimo_envs.phy.steering import spherical_steering
from mumimo_eval import evaluate
from mumimo_eval.cli import main
from support import TRACKING, read_rows


def measure_reward(agent, episodes=4, **options):
    options = {"horizon": 100} | options
    return evaluate(TRACKING, agent, episodes=episodes, env_kwargs=options)["reward"].mean


def test_the_schemes_come_in_the_order_of_what_they_know():
    names = ("oracle", "predictive", "kalman", "neighbour", "tpbt")
    rewards = [measure_reward(name) for name in names]
    assert all(better > worse for better, worse in itertools.pairwise(rewards)), rewards
    assert rewards[1] > 0.9 * rewards[0] and rewards[3] > 2 * rewards[4]
    assert measure_reward("hierarchical") > 0.75 * rewards[0]


@pytest.mark.parametrize("tracker", ["kalman", "predictive"])
def test_a_filters_errors_are_as_large_as_it_says(tracker):
    env = gym.make_vec(TRACKING, 8, beam_training=tracker, blocked_s=0, num_users=3, horizon=100)
    observation, scores = env.reset(seed=0)[0], []
    for _ in range(99):
        before = observation
        observation, _, _, _, info = env.step(np.ones((8, 3)))
        angle = np.arctan2(info["positions_m"][..., 1], info["positions_m"][..., 0])
        scores.append(
            ((angle - before["angle_rad"]) / before["angle_std_rad"])[before["misses"] == 0]
        )
    assert 0.35 < np.median(np.abs(np.concatenate(scores[10:]))) < 1  # 0.67 for a Gaussian.


def test_predictive_keeps_up_with_fast_users():
    assert measure_reward("predictive", speed_mps=15, blocked_s=0) > 0.92 * measure_reward(
        "oracle", speed_mps=15, blocked_s=0
    )


def test_discounting_by_1_is_us_nfbt_and_discounting_helps():
    plain = {"kl_keep_ratio": 0.5, "kl_exploration": 3.0, "precoder": "none"}
    never = Scheme("discounted-nfbt", {"discount": 1, "beam_training_options.discount": 1, **plain})
    assert measure_reward(never, 2, horizon=30) == pytest.approx(
        measure_reward("us-nfbt", 2, horizon=30), rel=1e-4
    )
    assert measure_reward("discounted-nfbt", 2, horizon=300) > measure_reward(
        "us-nfbt", 2, horizon=300
    )


def test_the_oracle_is_greedy_on_the_true_rates():
    env = gym.make_vec(TRACKING, 6, beam_training="oracle-matched", precoder="rzf", num_antennas=8)
    observation, agent = env.reset(seed=0)[0], MatchedGreedy()
    agent.reset(env.config, Streams.of([Episode(0)] * 6, "agent"))
    chosen = agent.act(observation)
    _, earned, _, _, info = env.step(chosen)
    assert not info["pilots"].any() and np.allclose(info["beam_gain"], 1)

    def sum_rate(channel):
        beams = channel.T / np.linalg.norm(channel, axis=1)
        responses = channel.conj() @ beams
        beams = (
            beams
            @ responses.conj().T
            @ np.linalg.inv(responses @ responses.conj().T + np.eye(len(responses)))
        )
        received = power(channel.conj() @ beams) / power(beams).sum(axis=0)
        direct = received.diagonal()
        return np.log2(1 + direct / (1 + received.sum(axis=1) - direct)).sum()

    for row, channel in enumerate(as_complex(observation["channel"])):
        group, best = [], 0
        for _ in range(5):
            rate, larger = max(
                (sum_rate(channel[[*group, k]]), [*group, k]) for k in {*range(9)} - {*group}
            )
            group, best = (larger, rate) if rate > best else (group, best)
        assert np.flatnonzero(chosen[row]).tolist() == sorted(group)
        assert earned[row] == pytest.approx(best, rel=1e-4)


def test_predicted_overlaps_are_those_of_the_steering_vectors():
    rng = np.random.default_rng(0)
    angle, distance_m = rng.uniform(0.3, 0.4, (1, 12)), rng.uniform(6, 14, (1, 12))
    observed = {"angle_rad": angle, "distance_m": distance_m, "angle_std_rad": 0 * angle}
    observed = {
        key: value.astype(np.float32) for key, value in (observed | {"clear_power": angle}).items()
    }
    beams = spherical_steering(np.sin(angle[0]), distance_m[0], 256, 0.003)
    exact = power(beams.conj() @ beams.T) - np.eye(12)
    np.testing.assert_allclose(
        compute_beam_overlaps(observed, TrackingConfig())[0], exact, atol=0.08
    )
    assert exact.max() > 0.5


@pytest.mark.parametrize("command", find_code_blocks("reference/tracking", "sh"), ids=range(3))
def test_the_pages_commands_and_examples(command, user_directory, monkeypatch, skip_rendering):
    for block in find_python_blocks("reference/tracking"):
        Path(block.partition("\n")[0].removeprefix("# ")).write_text(block, encoding="utf-8")
    monkeypatch.setattr(sys, "path", [*sys.path, str(user_directory)])
    main([*shlex.split(command)[1:], "--episodes", "2", "--set", "horizon=40", "--out", "out"])
    scores = [float(row["reward"]) for row in read_rows("out/episodes.csv")]
    assert len(scores) >= 4 and min(scores) > 18


def test_the_pretrained_gnn_refuses_unmeasured_speeds():
    with pytest.raises(MumimoError, match="speed_mps=40"):
        measure_reward("gnn", speed_mps=40)


class Teleporting(MovingUsers):
    """Users stand still, and all jump to the mirror image of their places in block 20."""

    blocks = 0

    def walk(self, positions):
        self.blocks += 1
        return positions.conj() if self.blocks == 20 else positions


@pytest.mark.parametrize("tracker", ["kalman", "predictive"])
def test_a_user_who_turns_up_far_from_its_track_is_not_taken_to_be_fast(tracker):
    options = {"channel_model": Teleporting, "blocked_s": 0, "horizon": 240}
    rewards = evaluate(TRACKING, tracker, episodes=4, env_kwargs=options).curves["reward"]
    assert rewards[20] < 0.3 * rewards[19] and rewards[-40:].mean() > 0.95 * rewards[5:19].mean()
