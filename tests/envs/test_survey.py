"""The survey trainer: its parts against dense versions, and the whole against the truth."""

import pickle

import gymnasium as gym
import numpy as np
import pytest

from mumimo_envs.arrays import as_complex, power
from mumimo_envs.errors import MumimoError
from mumimo_envs.near_field.beam_training.survey import beam_model, channel_modes
from mumimo_envs.near_field.beam_training.survey.pilot_plan import plan_pilots, plan_repeats
from mumimo_envs.near_field.beam_training.survey.trainer import Survey
from mumimo_envs.near_field.channel import ScatteringClusters
from mumimo_envs.phy.steering import make_planar_steering, spherical_steering
from mumimo_eval import evaluate
from support import NEAR_FIELD, assert_same, draw_actions, draw_complex_normal, make_small

SWITCHES = ("denoise", "split_clusters", "wiener", "refine", "repeat")


def measure_scores(agent="opportunistic", episodes=2, trainer=None, **options):
    settings = {"beam_training_options": trainer} if trainer else {}
    keywords = {"episodes": episodes, "split": "validation", "agent_kwargs": settings}
    return evaluate(NEAR_FIELD, agent, env_kwargs=options, **keywords)


def make_measured_model(rng, counts, rank=3):
    """One row of two users, who have heard slot s `counts[s]` times."""
    slots = len(counts)
    model = beam_model.BeamModel(1, 2, slots, 5)
    loadings = draw_complex_normal(rng, 2 * rank, slots) * np.geomspace(30, 0.1, slots)
    model.replace(0, np.arange(slots), loadings, np.repeat([0, 1], rank))
    loadings = loadings.reshape(2, rank, slots)
    truth = np.einsum("kr,krs->ks", draw_complex_normal(rng, 2, rank), loadings)
    model.counts[0] = counts
    model.sums[0] = truth * counts + 0.5 * np.sqrt(counts) * draw_complex_normal(rng, 2, slots)
    return model, loadings


@pytest.mark.parametrize("seed", range(4))
def test_the_estimate_is_the_gaussian_posterior(seed):
    counts = np.array([1, 0, 3, 1, 0, 2, 1, 0])
    model, loadings = make_measured_model(np.random.default_rng(seed), counts)
    is_measured, served = counts > 0, np.array([[2, 4]])
    means, variances = model.estimate(np.ones((1, 2), bool))[0], model.compute_variances(served)[0]
    for k in range(2):
        prior = loadings[k].T @ loadings[k].conj()
        prior += np.diag(beam_model.MISMATCH * prior.diagonal() + beam_model.UNMODELLED)
        gain = prior[:, is_measured] @ np.linalg.inv(
            prior[is_measured][:, is_measured] + np.diag(1 / counts[is_measured])
        )
        expected = gain @ (model.sums[0, k, is_measured] / counts[is_measured])
        np.testing.assert_allclose(means[k], expected, atol=1e-4)
        posterior = (prior - gain @ prior[is_measured]).diagonal().real
        np.testing.assert_allclose(variances[k], posterior[served[0]], rtol=1e-4)


def test_a_measurement_far_from_the_model_overrules_it():
    model, _ = make_measured_model(np.random.default_rng(0), np.ones(8, dtype=int))
    model.sums[0, 0, -1] = 100  # The model gives this slot a power of about 0.03.
    assert abs(model.estimate(np.ones((1, 2), bool))[0, 0, -1] - 100) < 0.1


@pytest.mark.parametrize("seed", range(4))
def test_the_plan_takes_the_least_known_response_until_it_reaches_the_floor(seed):
    rng = np.random.default_rng(seed)
    loadings = draw_complex_normal(rng, 3, 4, 20) * (10 * rng.random((3, 1, 20)) ** 4).astype(
        np.float32
    )
    shared, dedicated = plan_pilots(loadings, np.full(3, 4), 60.0, np.full(3, 3.0))

    def extend(taken, users, floor):
        while True:
            worst = np.zeros(20)
            for w in loadings[users].astype(np.complex128):
                prior = w.T @ w.conj()
                gain = np.linalg.solve(prior[taken][:, taken] + np.eye(taken.sum()), prior[taken])
                worst = np.maximum(worst, (prior - prior[:, taken] @ gain).diagonal().real * ~taken)
            if worst.max() ** 2 / (1 + worst.max()) <= floor:
                return taken
            taken = taken | (np.arange(20) == worst.argmax())

    assert shared.any() and dedicated.any()
    assert_same(shared, extend(np.zeros(20, bool), [0, 1, 2], 60))
    for k in range(3):
        assert_same(dedicated[k], extend(shared, [k], 3) & ~shared)


def test_repeats_go_to_the_unknown_cross_term_while_they_repay_their_price():
    # After n repeats the variance is 1/(n + 1), and the next wins 1/((n + 2)²·ln 2) bit/s/Hz.
    variances = np.tile([[9.0, 1.0, 5.0], [0.0, 9.0, 5.0], [5.0, 5.0, 5.0]], (2, 1, 1))
    slots = np.array([[4, 7, -1], [4, 7, -1]])
    repeats = plan_repeats(variances, slots, 1 / np.array([30, 5]) / np.log(2), 50)
    assert repeats.tolist() == [[7, 7, 7, 7], [7, -1, -1, -1]]


def make_noisy_sweeps(rng, sines, count=8, antennas=256):
    """One user at 20 dB, with three paths about each sine, 9 m away."""
    path_sines = (np.array(sines)[:, None] + rng.uniform(-0.008, 0.008, (len(sines), 3))).ravel()
    paths = spherical_steering(path_sines, 9.0, antennas, 0.003)
    clean = draw_complex_normal(rng, count, len(paths)) @ paths.conj() * (100 * antennas / 3) ** 0.5
    return clean, (clean + draw_complex_normal(rng, count, antennas))[None], paths[:1]


@pytest.mark.parametrize("sines", [[0.3], [-0.5, 0.5], [-0.7, 0.0, 0.26]])
def test_the_sparse_fit_finds_the_clusters_and_their_sidelobes(sines):
    clean, sweeps, focus = make_noisy_sweeps(np.random.default_rng(1), sines)
    components = channel_modes.fit_sparse_components(sweeps, focus)
    assert len(components.users) == len(sines)
    far_beams = make_planar_steering(np.linspace(0.7, 0.9, 30), 256).T
    error = power((components.signals.sum(axis=0) - clean) @ far_beams).mean()
    assert error < 0.02  # A sweep alone has an error of 1,
    assert error < power(clean @ far_beams).mean() / 10  # and guessing 0 is far worse too.


def test_modes_give_the_sample_covariance_without_its_noise():
    clean, sweeps, focus = make_noisy_sweeps(np.random.default_rng(2), [0.3])
    modes, _ = channel_modes.find_strongest_modes(
        channel_modes.fit_sparse_components(sweeps, focus), 16
    )
    expected = clean.T @ clean.conj() / 8
    assert np.linalg.norm(modes.T @ modes.conj() - expected) < 0.02 * np.linalg.norm(expected)
    assert len(modes) <= 5
    capped, users = channel_modes.find_strongest_modes(
        channel_modes.make_raw_components(sweeps[[0, 0]]), 2
    )
    assert users.tolist() == [0, 0, 1, 1]
    np.testing.assert_allclose(power(capped[:2]).sum(1), power(modes[:2]).sum(1), rtol=0.02)


def test_the_oracles_beam_channel_is_the_channel_on_each_strongest_codeword():
    env = make_small(NEAR_FIELD, beam_training="oracle-csi")
    observation, _ = env.reset(seed=0)
    responses = as_complex(observation["channel"]).conj() @ env.unwrapped.config.codebook.T
    expected = responses[:, power(responses).argmax(axis=1)]
    np.testing.assert_allclose(as_complex(observation["beam_channel"]), expected, atol=1e-3)


def test_the_survey_knows_cross_terms_better_than_a_pilot_would_measure_them():
    envs = [gym.make(NEAR_FIELD, beam_training=name) for name in ("survey", "oracle-csi")]
    for env in envs:
        env.reset(seed=3)
    errors, pilots = [], []
    for _ in range(40):
        steps = [env.step(np.zeros(9)) for env in envs]
        guess, truth = (as_complex(step[0]["beam_channel"]) for step in steps)
        same_beam = np.abs(guess.diagonal() - truth.diagonal()) < 3
        errors.append(power(guess - truth)[~np.eye(9, dtype=bool) & same_beam])
        pilots.append(steps[0][4]["pilots"])
    assert pilots[:8] == [256] * 8 and 0 < max(pilots[8:]) < 27
    errors = np.concatenate(errors[8:])
    assert len(errors) > 32 * 72 / 3 and errors.mean() < 0.2


@pytest.mark.parametrize("trainer", ["survey", "oracle-csi"])
def test_users_out_of_charge_have_zero_rows_and_columns(trainer):
    env = make_small(NEAR_FIELD, beam_training=trainer, battery_j=10.01, horizon=20)
    env.reset(seed=0)
    for user in range(6):  # One service ends a battery, until none is left.
        for _ in range(3):
            observation, *_ = env.step(np.arange(6) == user)
            channel, flat = as_complex(observation["beam_channel"]), np.arange(6) <= user
            assert_same(observation["eligible"] == 0, flat)
            assert not channel[flat].any() and not channel[:, flat].any()
            assert channel.diagonal()[~flat].all()


def test_it_reads_nothing_about_clusters_or_paths():
    read = set()

    class Watched:
        def __init__(self, config):
            self._config = config

        def __getattr__(self, name):
            read.add(name)
            return getattr(self._config, name)

    class Trainer(Survey):
        def observation_spaces(self, config):
            return super().observation_spaces(Watched(config))

        def reset(self, config, streams):
            super().reset(Watched(config), streams)

    measure_scores("battery-aware", 1, beam_training=Trainer, num_antennas=32, horizon=12)
    sizes = {"num_users", "num_antennas", "num_codewords", "user_limit"}
    assert read == sizes | {"polar", "block_symbols", "feedback_symbols"}


class Swapping(ScatteringClusters):
    """Each user has two clusters: one for the first 12 blocks, and the other from then on."""

    def drop(self, config, rng):
        self.block = 0
        return super().drop(config, rng)

    def gains(self, streams, users, paths):
        self.block += 1
        live = (np.arange(paths) < paths // 2) == (self.block <= 12)
        return super().gains(streams, users, paths) * live


SWAP = {"channel_model": Swapping, "num_clusters": 2, "num_antennas": 64, "horizon": 60}


def test_it_recovers_when_everything_it_learned_turns_wrong():
    def measure_late_reward(*args, **keywords):
        return measure_scores(*args, **keywords, **SWAP).curves["reward"][40:].mean()

    best = measure_late_reward("oracle")
    assert measure_late_reward(trainer={"sweep_period": 16}) > 0.9 * best
    assert measure_late_reward(trainer={"sweep_period": None}) < 0.8 * best


def test_a_steady_channel_is_swept_only_on_schedule():
    result = measure_scores(episodes=1, num_antennas=128, horizon=150)
    assert np.flatnonzero(result.curves["pilots"] >= 128).tolist() == [*range(8), 71, 135]


def test_an_episode_does_not_depend_on_its_batch():
    # At this SNR some episodes notice the swap and others do not, so rows sweep out of step.
    options = SWAP | {"snr_db": -5, "num_users": 2, "trainer": {"sweep_period": 10}}
    many, few = measure_scores(episodes=6, **options), measure_scores(episodes=2, **options)
    assert ((many.curves["pilots"] > 22) & (many.curves["pilots"] < 60)).any()
    assert_same(many.user_rates[:2], few.user_rates)
    assert_same(many.episodes["pilots"][:2], few.episodes["pilots"])


def test_a_copy_made_mid_episode_goes_on_alike():
    env = make_small(NEAR_FIELD, beam_training="survey", horizon=20)
    env.reset(seed=0)
    actions = draw_actions(14, 6)
    for action in actions[:10]:
        env.step(action)
    copy = pickle.loads(pickle.dumps(env))
    for action in actions[10:]:
        assert_same(env.step(action), copy.step(action))


@pytest.mark.parametrize(
    "options",
    [
        {"num_antennas": 1},
        {"num_antennas": 2, "num_users": 9},
        {"num_users": 1},
        {"snr_db": -100, "battery_j": None},
        {"snr_db": 100},
        {"block_symbols": 32},
        {"feedback_symbols": 200},
        {"beam_training_options": {"first_sweeps": 1, "sweep_period": 1, "shortlist": 1}},
        {"beam_training_options": {"first_sweeps": 2, "shortlist": 10_000}},
        {"beam_training_options": dict.fromkeys(SWITCHES, False), "snr_db": -30},
    ],
    ids=str,
)
def test_any_request_has_a_finite_outcome_in_extreme_settings(options):
    env = make_small(NEAR_FIELD, beam_training="survey", horizon=14, **options)
    env.reset(seed=0)
    for action in draw_actions(14, env.unwrapped.config.num_users):
        observation, reward, *_ = env.step(action)
        assert observation in env.observation_space and 0 <= reward < np.inf


def test_a_sweep_that_cannot_fit_in_a_block_is_refused():
    with pytest.raises(MumimoError, match=r"only score 0.*32 pilots"):
        make_small(NEAR_FIELD, beam_training="survey", block_symbols=31)


def test_each_ingredient_earns_its_place_with_three_clusters():
    options = {"num_clusters": 3, "num_antennas": 128, "horizon": 60}
    whole = measure_scores(**options)["reward"].mean
    for switch in SWITCHES:
        assert measure_scores(trainer={switch: False}, **options)["reward"].mean < whole, switch
