"""The tracking system against its plain version and against theory, and what it keeps hidden."""

from dataclasses import asdict

import gymnasium as gym
import numpy as np
import pytest

from mumimo_agents import Agent
from mumimo_agents.systems.tracking.groups import Spaced
from mumimo_envs.arrays import power
from mumimo_envs.core.streams import Episode, Streams
from mumimo_envs.errors import MumimoError
from mumimo_envs.near_field.beam_training import BEAM_TRAINERS, Beams, BeamTrainer, Focus
from mumimo_envs.near_field.beam_training.tracking.kalman import Kalman
from mumimo_envs.near_field.config import TrackingConfig
from mumimo_envs.near_field.mobility import MovingUsers
from mumimo_eval import evaluate
from reference import tracking as plain
from support import NEAR_FIELD, TRACKING, assert_same, get_small_options, make_small


def make_env_pair(seed, users=9, antennas=256, snr_db=-5, speeds_mps=(1, 5)):
    """Our environment and the plain one, which share nothing but their random numbers."""
    options = {"num_users": users, "num_antennas": antennas, "snr_db": snr_db}
    env = gym.make(TRACKING, min_speed_mps=speeds_mps[0], max_speed_mps=speeds_mps[1], **options)
    channel, noise = (Streams.of([Episode(seed)], purpose) for purpose in ("channel", "noise"))
    draws = (
        lambda *s: channel.uniform(*s)[0],
        lambda *s: channel.complex_normal(*s)[0].astype(complex),
    )
    world = plain.World(*draws, users, antennas, snr_db, speeds_mps)
    settings = asdict(Kalman()) | asdict(Spaced())
    return env, plain.Kalman(world, lambda n: noise.complex_normal(n)[0], settings)


def assert_same_block(step, scheme, group, effort):
    world, (observation, reward, _, _, info) = scheme.world, step
    np.testing.assert_allclose(info["positions_m"].T, [world.x, world.y], atol=1e-5)
    np.testing.assert_array_equal(info["blocked"], world.blocked)
    rates, gain = scheme.serve(group, effort)
    assert info["pilots"] == scheme.pilots
    np.testing.assert_allclose(info["rates"], rates, atol=0.01)
    assert (reward, info["beam_gain"]) == pytest.approx((rates.sum(), gain), rel=1e-3, abs=1e-3)
    believed = [
        (t.sine.x[0], 1 / t.nearness.x[0], t.sine.P[0, 0] / (1 - t.sine.x[0] ** 2), t.power, t.age)
        for t in scheme.tracks
    ]
    observed = [np.sin(observation["angle_rad"]), observation["distance_m"]]
    observed += [
        observation["angle_std_rad"] ** 2,
        observation["clear_power"],
        observation["heard_age"],
    ]
    np.testing.assert_allclose(np.transpose(observed), believed, rtol=5e-3, atol=1e-5)


@pytest.mark.parametrize(
    "options", [{}, {"speeds_mps": (15, 15), "antennas": 512, "users": 5}, {"snr_db": 10}]
)
def test_the_kalman_scheme_matches_block_by_block(options):
    env, scheme = make_env_pair(1, **options)
    env.unwrapped.set_tracing(True)
    observation, agent, searches = env.reset(seed=1)[0], Spaced(), 0
    agent.reset(env.unwrapped.config, Streams.of([Episode(1)], "agent"))
    for _ in range(120):
        action_mask, group = (
            agent.act({k: v[None] for k, v in observation.items()})[0],
            scheme.choose(),
        )
        assert np.flatnonzero(action_mask).tolist() == group
        step, effort = env.step(action_mask), scheme.usual_effort(group)
        assert_same_block(step, scheme, group, effort)
        (columns,) = env.unwrapped.pop_trace()
        for key, expected in scheme.trace.items():
            assert np.allclose(columns[key], expected, 5e-3, 0.03, equal_nan=True), key
        observation, searches = step[0], searches + (2 in effort)
    assert searches and step[1] > 15


def test_chosen_efforts_match_block_by_block():
    (env, scheme), rng = make_env_pair(2), np.random.default_rng(0)
    env.reset(seed=2)
    for _ in range(40):
        served = rng.permutation(9) < rng.integers(6)
        effort = rng.choice(3, 9, p=[0.45, 0.45, 0.1])
        step = env.step(np.column_stack([served, effort]).ravel())
        assert_same_block(step, scheme, np.flatnonzero(served).tolist(), effort.tolist())


def simulate_motion(**options):
    """The model, and each user's position and blockage over one second: (blocks, users)."""
    config, model = TrackingConfig(num_antennas=5, **options), MovingUsers()
    streams = Streams.of([Episode(0)], "channel")
    drop = model.drop(config, streams.generators[0])
    model.start(config, streams, (drop.distance_m * np.exp(1j * drop.angle_rad)).T)
    history = [(model.places, model.blocked)] + [(model.move(), model.blocked) for _ in range(250)]
    return model, *(np.concatenate(series) for series in zip(*history, strict=True))


@pytest.mark.parametrize(
    "region",
    [
        {"cluster_distances_m": (10, 10.01)},
        {"cluster_distances_m": (10, 10.2)},
        {"cluster_distances_m": (10, 12)},
        {"cluster_angles_deg": (20, 20.01)},
    ],
)
def test_users_keep_their_speed_and_travel_in_a_narrow_region(region):
    model, positions, _ = simulate_motion(num_users=300, speed_mps=30, **region)
    assert model.inside(positions).all()
    np.testing.assert_allclose(abs(np.diff(positions, axis=0)) / 0.004, 30, rtol=0.015)
    assert abs(positions[10:] - positions[:-10]).mean() > 0.6 * 30 * 0.04
    # No boundary collects users: half of them are in the middle half of the narrow side.
    (name, (low, high)) = next(iter(region.items()))
    across = abs(positions) if name == "cluster_distances_m" else np.angle(positions, deg=True)
    assert (abs((across - low) / (high - low) - 0.5) < 0.25).mean() == pytest.approx(0.5, abs=0.05)


def test_a_region_smaller_than_a_step_is_refused():
    with pytest.raises(MumimoError, match="room for two such steps"):
        simulate_motion(speed_mps=30, cluster_distances_m=(10, 10.1), cluster_angles_deg=(0, 0.5))


def test_motion_and_blockage_follow_their_laws():
    model, positions, blocked = simulate_motion(num_users=2000)
    assert model.inside(positions).all() and np.abs(np.angle(positions)).max() > 1.04
    steps = np.diff(positions, axis=0) / 0.004
    free = (steps != 0).all(axis=0)  # Never turned back.
    np.testing.assert_allclose(np.abs(steps[:, free]) / model.speed_mps[0, free], 1)
    assert (model.speed_mps.min(), model.speed_mps.max()) == pytest.approx((1, 5), abs=0.02)
    turns = np.angle(steps[1:, free] / steps[:-1, free])
    assert np.degrees(turns.std()) * 250**0.5 == pytest.approx(60, rel=0.02)
    assert (blocked[0].mean(), blocked.mean()) == pytest.approx((1 / 11, 1 / 11), abs=0.015)
    changes = blocked[1:] != blocked[:-1]
    stays_s = [0.004 / changes[blocked[:-1] == state].mean() for state in (False, True)]
    assert stays_s == pytest.approx([1, 0.1], rel=0.07)


class Elsewhere(MovingUsers):
    """User 0 is put in another place, with another blockage."""

    def start(self, config, streams, positions):
        super().start(config, streams, positions)
        self.blocked[:, 0] ^= True

    def drop(self, config, rng):
        drop = super().drop(config, rng)
        drop.angle_rad[0], drop.distance_m[0] = -drop.angle_rad[0], 20 - drop.distance_m[0]
        return drop


@pytest.mark.parametrize("trainer", [name for name in BEAM_TRAINERS if "oracle" not in name])
def test_the_truth_reaches_the_observation_only_through_pilots_and_rates(trainer):
    """With the signal far below the noise, two different worlds must look exactly alike."""
    runs = []
    for model in (MovingUsers, Elsewhere):
        env = make_small(TRACKING, beam_training=trainer, channel_model=model, snr_db=-100)
        first = env.reset(seed=0)[0]
        steps = [env.step(np.tile([k % 2, k % 3], 6) * (np.arange(12) < 8)) for k in range(8)]
        runs.append(([first] + [step[0] for step in steps], steps[0][4]["positions_m"]))
    assert_same(runs[0][0], runs[1][0], rtol=0.01)
    assert np.abs(runs[0][1] - runs[1][1]).max() > 1


def test_the_harness_shows_an_agent_no_hidden_key():
    observed = set()

    class InfoRecorder(Agent):
        def act(self, observation):
            return observation["last_rate"] * 0 + (np.arange(6) < 2)

        def observe(self, observation, reward, info):
            observed.update(key.lstrip("_") for key in (*observation, *info))

    result = evaluate(TRACKING, InfoRecorder, episodes=32, env_kwargs=get_small_options(TRACKING))
    assert "pilots" in observed and not observed & {"beam_gain", "blocked", "positions_m"}
    assert 0.6 < result["beam_gain"].mean < 1


@pytest.mark.parametrize("trainer", ["kalman", "predictive", "neighbour", "hierarchical"])
def test_a_tracker_is_told_no_speed_or_blockage(trainer):
    """The world stays the same while the config that the tracker reads says otherwise."""

    class Unmoved(MovingUsers):
        def start(self, config, streams, positions):
            super().start(TrackingConfig(**get_small_options(TRACKING)), streams, positions)

    lies = {"speed_mps": 90, "turn_deg": 1, "clear_s": 50, "blocked_s": 9, "blockage_loss_db": 1}
    options = get_small_options(TRACKING, channel_model=Unmoved, beam_training=trainer, horizon=60)
    told, lied_to = (
        evaluate(TRACKING, "spaced", episodes=2, env_kwargs=options | more).user_rates
        for more in ({}, lies)
    )
    np.testing.assert_array_equal(told, lied_to)


def test_no_effort_sends_no_pilots_and_other_trainers_ignore_it():
    env = make_small(TRACKING)
    env.reset(seed=0)
    assert env.step(np.tile([1, 0], 6))[4]["pilots"] == 0
    assert env.step(np.tile([0, 2], 6))[4]["pilots"] > 0
    env, rewards = make_small(TRACKING, beam_training="two-phase"), set()
    for action in ([1, 1, 0, 0, 0, 0], [1, 0, 1, 2, 0, 2, 0, 1, 0, 0, 0, 0]):
        env.reset(seed=0)
        rewards.add(env.step(np.array(action))[1])
    assert len(rewards) == 1 and rewards.pop() > 5


@pytest.mark.parametrize("effort", [3, -1, 0.5, np.nan])
def test_a_bad_effort_is_named(effort):
    env = make_small(TRACKING)
    env.reset(seed=0)
    with pytest.raises(MumimoError, match="from 0 to 2, but user 1"):
        env.step(np.array([1, 0, 1, effort] + [0] * 8))


def test_users_move_alike_in_both_environments():
    options = get_small_options(
        TRACKING, channel_model="moving", beam_training="kalman", precoder="none"
    )
    options |= {"block_symbols": 448, "battery_j": None}
    ours, theirs = (
        evaluate(env_id, "round-robin", episodes=2, env_kwargs=options).user_rates
        for env_id in (TRACKING, NEAR_FIELD)
    )
    np.testing.assert_array_equal(ours, theirs)
    assert ours.all()


class Replay(BeamTrainer):
    """Probes and serves what it is given, and notes what it hears."""

    oracle = True

    def __init__(self, beams, note, listeners=None):
        self.beams, self.note, self.listeners = beams, note, listeners

    def select(self, probe, scheduled):
        self.note(probe(self.beams, self.listeners))
        return Beams(self.beams)


def run_first_block(env_id, beams, listeners=None, oracle=True, **options):
    received = []
    trainer = Replay(beams, lambda measurement: received.append(measurement), listeners)
    trainer.oracle = oracle
    env = make_small(env_id, beam_training=trainer, max_scheduled=6, **options)
    env.reset(seed=0)
    return env.step(np.ones(6))[4], received[0]


@pytest.mark.parametrize("precoder", ["none", "zf"])
@pytest.mark.parametrize("env_id", [NEAR_FIELD, TRACKING])
def test_the_three_forms_of_a_beam_agree_and_its_norm_is_enforced(env_id, precoder):
    codebook = make_small(env_id).unwrapped.config.polar
    codewords = np.array([3, 9, 46, 19, 55, 28])
    scales = np.array([1e-15, 1e15, 1, 1, 7, 1])[:, None]
    forms = codewords, Focus(*codebook.get_foci(codewords)), codebook.vectors(codewords) * scales
    (info, received), *others = (run_first_block(env_id, form, precoder=precoder) for form in forms)
    assert power(received.values).max() > 1
    for other_info, other_received in others:
        np.testing.assert_allclose(other_received.values, received.values, atol=1e-3)
        np.testing.assert_allclose(other_info["rates"], info["rates"], atol=1e-2)


@pytest.mark.parametrize("beams", [np.arange(6), Focus(np.linspace(-0.5, 0.5, 6), 9.0, 0.5)])
@pytest.mark.parametrize("env_id", [NEAR_FIELD, TRACKING])
def test_pilots_and_reports_are_counted_for_any_beams_and_listeners(env_id, beams):
    listeners = np.tri(6, k=-1, dtype=bool)[None]  # Nobody hears the last beam.
    info, received = run_first_block(env_id, beams, listeners, oracle=False, precoder="none")
    assert (info["pilots"], info["feedback"]) == (5, 15) and received.codewords[0, 5] == -1
    np.testing.assert_array_equal(received.values != 0, listeners)
    info, _ = run_first_block(env_id, beams, listeners, oracle=False, precoder="rzf")
    assert (info["pilots"], info["feedback"]) == (5 + 6, 15 + 36)  # The estimate is measured.


@pytest.mark.parametrize(
    ("beams", "listeners", "message"),
    [
        (np.full((6, 32), np.nan, complex), None, "NaN"),
        (np.ones((6, 31), complex), None, r"shape \(n, 32\)"),
        (np.ones(32, complex), None, r"shape \(n, 32\)"),
        (np.ones((6, 32)), None, "complex vectors"),
        (Focus(np.zeros(6), 0.0), None, "no beam"),
        (Focus(np.full(6, np.nan), 9.0), None, "no beam"),
        (Focus(np.zeros(6), 9.0, 2.0), None, "no beam"),
        (Focus(np.zeros(6), np.ones(5)), None, "broadcast"),
        (Focus(np.zeros(5), 9.0), None, r"must return beams or codewords \(1, 6\)"),
        (np.arange(6), np.ones(6, bool), "boolean mask"),
    ],
)
def test_bad_beams_are_named(beams, listeners, message):
    with pytest.raises(MumimoError, match=message):
        run_first_block(TRACKING, beams, listeners)


@pytest.mark.parametrize(
    ("env_id", "options", "message"),
    [
        (TRACKING, {"min_speed_mps": 9}, "cannot exceed max_speed_mps"),
        (TRACKING, {"speed_mps": True}, "not true or false"),
        (TRACKING, {"beam_training_options": {"served_std": True}}, "not true or false"),
        (TRACKING, {"num_clusters": 3}, "no effect"),
        (NEAR_FIELD, {"speed_mps": 3}, "belongs to channel_model=moving"),
        (TRACKING, {"cluster_distances_m": 8}, "need room"),
    ],
)
def test_bad_options_are_named(env_id, options, message):
    with pytest.raises(MumimoError, match=message):
        make_small(env_id, **options).reset(seed=0)


def test_a_subclass_that_resizes_the_motion_arrays_is_refused():
    class OneSpeed(MovingUsers):
        def start(self, config, streams, positions):
            super().start(config, streams, positions)
            self.speed_mps = np.ones((1, 1))

    env = make_small(TRACKING, channel_model=OneSpeed)
    env.reset(seed=0)
    with pytest.raises(MumimoError, match="speed_mps and blocked must be"):
        env.step(np.zeros(6))
