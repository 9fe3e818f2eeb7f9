"""Channel predictors, against Wiener's theory and a slow version."""

import pickle

import numpy as np
import pytest
from scipy.special import j0

from doc_examples import find_code_blocks
from mumimo_envs.arrays import as_complex, power
from mumimo_envs.channels.predictors.linear import LinearPredictor
from mumimo_envs.errors import MumimoError
from mumimo_eval import evaluate
from support import (
    MU_MIMO_IDS,
    RAY_DOPPLER,
    RAYLEIGH,
    TRAFFIC,
    assert_same,
    draw_actions,
    draw_complex_normal,
    make_small,
    make_small_vec,
)

SLOW = {"min_move_m": 0.0005, "max_move_m": 0.0005}


def make_clarke_channel(rng, doppler, users=8, entries=64, rays=30):
    """A function of time, in periods, whose entries are independent with Clarke's spectrum."""
    gains = draw_complex_normal(rng, 1, users, 1, entries, rays) / np.sqrt(rays)
    turns = doppler * np.cos(rng.uniform(0, 2 * np.pi, gains.shape))
    return lambda time: (gains * np.exp(2j * np.pi * turns * time)).sum(-1).astype(np.complex64)


def feed_predictor(soundings, error_power=0.0, **parameters):
    predictor = LinearPredictor(**parameters)
    predictor.reset(error_power)
    for sounding in soundings:
        predictor.update(sounding)
    return predictor


def compute_error_db(estimate, true):
    return 10 * np.log10(power(estimate - true).sum() / power(true).sum())


@pytest.mark.parametrize("doppler", [0.05, 0.15])
def test_it_learns_to_be_as_good_as_the_wiener_filter_that_knows_the_spectrum(doppler):
    rng, lags = np.random.default_rng(0), np.arange(8)
    channel = make_clarke_channel(rng, doppler)
    soundings = [channel(t) + 0.1 * draw_complex_normal(rng, 1, 8, 1, 64) for t in range(-29, 1)]
    predictor = feed_predictor(soundings, 0.01)
    matrix = j0(2 * np.pi * doppler * (lags - lags[:, None])) + 0.01 * np.eye(8)
    for periods in (0, 0.2, 0.5, 1, 1.1, 3):
        weights = np.linalg.solve(matrix, j0(2 * np.pi * doppler * (periods + lags)))
        wiener = compute_error_db(np.tensordot(weights, soundings[:-9:-1], 1), channel(periods))
        assert compute_error_db(predictor.predict(periods), channel(periods)) == pytest.approx(
            wiener, abs=1
        )


def test_it_equals_a_plain_weighted_least_squares_fit():
    x, taps, keep = draw_complex_normal(np.random.default_rng(1), 12, 5).astype(complex), 3, 0.75
    equations = []
    for age, end in enumerate(range(12, taps, -1)):
        window = x[end - taps - 1 : end] * keep ** (age / 2)
        equations += [window[::-1].T, window.conj().T]
    equations = np.concatenate(equations)
    weights = np.linalg.lstsq(equations[:, 1:], equations[:, 0])[0]
    future = list(x)
    for _ in range(3):
        future.append(weights @ future[: -taps - 1 : -1])
    predictor = feed_predictor(x.reshape(12, 1, 1, 1, 5), taps=taps, memory=4)
    for periods, expected in (
        (0, x[-1]),
        (1, future[12]),
        (2.25, (3 * future[13] + future[14]) / 4),
    ):
        np.testing.assert_allclose(predictor.predict(periods).ravel(), expected, atol=1e-5)


@pytest.mark.parametrize("scale", [1e-25, 1, 1e16])
def test_a_few_rays_are_continued_exactly_at_any_scale(scale):
    rays = draw_complex_normal(np.random.default_rng(2), 3, 1, 2, 2, 4) * scale
    turns = np.array([0, 0.11, -0.3])
    channels = [np.tensordot(np.exp(2j * np.pi * turns * t), rays, 1) for t in range(40)]
    assert (
        compute_error_db(feed_predictor(channels[:20]).predict(20).astype(complex), channels[39])
        < -80
    )


def test_users_and_rows_do_not_affect_each_other_and_a_silent_user_stays_silent():
    soundings = draw_complex_normal(np.random.default_rng(3), 15, 3, 4, 2, 5)
    soundings[:, 0, 0] = 0
    together = feed_predictor(soundings, 0.1).predict(1.5)
    np.testing.assert_array_equal(
        together[2:, 3:], feed_predictor(soundings[:, 2:, 3:], 0.1).predict(1.5)
    )
    assert not together[0, 0].any() and np.isfinite(together).all()


@pytest.mark.parametrize("count", [1, 2, 5, 9, 40])
def test_forecasts_of_noise_neither_blow_up_nor_vanish(count):
    predictor = feed_predictor(draw_complex_normal(np.random.default_rng(4), count, 1, 200, 1, 2))
    for periods in (1, 30, 5000):
        powers = power(predictor.predict(periods)).mean(axis=3)
        assert powers.min() > 1e-9 and powers.max() < 300


def test_it_wins_back_what_pf_loses_to_a_delay():
    def measure_reward(**options):
        options = {"num_users": 12, "num_antennas": 8, "horizon": 100, **SLOW, **options}
        return evaluate(RAY_DOPPLER, "pf", episodes=4, env_kwargs=options)["reward"].mean

    exact, late = measure_reward(), measure_reward(csi_delay=4)
    assert late < 0.9 * exact
    assert measure_reward(csi_delay=4, csi_predictor="linear") > late + 0.8 * (exact - late)


@pytest.mark.parametrize("name", [*MU_MIMO_IDS, TRAFFIC])
def test_an_episode_is_the_same_in_any_batch_after_any_other_and_in_a_pickle(name):
    options = {"csi_delay": 1, "csi_error_db": -15, "csi_predictor": "linear", "horizon": 25}
    env, envs = make_small(name, **options), make_small_vec(name, 3, **options)
    actions = draw_actions(25, *envs.action_space.shape)
    env.reset(seed=9)
    env.step(actions[0, 0])
    env.reset(seed=2)
    envs.reset(seed=0)
    for step, action in enumerate(actions):
        env = pickle.loads(pickle.dumps(env)) if step == 12 else env
        assert_same(env.step(action[2])[0]["channel"], envs.step(action)[0]["channel"][2], 1e-4)


class MutatingPredictor:
    """Holds the last sounding, and then overwrites every array that it has had its hands on."""

    def reset(self, error_power):
        self.soundings = []

    def update(self, sounding):
        self.last = sounding.copy()
        sounding[...] = 0

    def predict(self, periods):
        for array in self.soundings:
            array[...] = 0
        self.soundings.append(self.last.copy())
        return self.soundings[-1]


@pytest.mark.parametrize("name", [RAYLEIGH, TRAFFIC])
@pytest.mark.parametrize("delay", [0, 2])
def test_a_predictor_cannot_change_the_simulators_arrays(name, delay):
    envs = [
        make_small(name, csi_delay=delay, csi_predictor=p) for p in ("none", MutatingPredictor())
    ]
    actions = draw_actions(8, *envs[0].action_space.shape)
    assert_same(*([env.reset(seed=0), *map(env.step, actions)] for env in envs), rtol=1e-9)


def test_a_source_that_reuses_its_array_cannot_change_a_step_already_observed():
    shared = draw_complex_normal(np.random.default_rng(5), 1, 6, 4)

    class Source:
        def reset(self, config, streams):
            pass

        def next(self):
            return shared

    env = make_small(RAYLEIGH, channel_model=Source())
    channel = as_complex(env.reset(seed=0)[0]["channel"])
    shared *= 0
    rate = env.step(np.arange(6) == 0)[4]["sum_rate"]
    assert rate == pytest.approx(np.log2(1 + power(channel[0]).sum()), rel=1e-5)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [(lambda h: h[:, :, 0], "must return .rows, users, subbands"), (lambda h: h * np.nan, "NaN")],
)
def test_a_bad_estimate_is_blamed_on_the_predictor(spoil, cause):
    class Bad(MutatingPredictor):
        def predict(self, periods):
            return spoil(self.last)

    with pytest.raises(MumimoError, match=f"CSI predictor.*{cause}"):
        make_small(RAYLEIGH, csi_predictor=Bad).reset(seed=0)


def test_the_command_lines_none_is_the_predictor_of_that_name():
    assert make_small(RAYLEIGH, csi_predictor=None).unwrapped.config.csi_predictor == "none"
    with pytest.raises(MumimoError, match="Did you mean 'linear'"):
        make_small(RAYLEIGH, csi_predictor="Linear")


def test_the_manuals_predictor_beats_none_in_both_systems():
    page = {}
    for block in find_code_blocks("reference/imperfect-csi", "python"):
        exec(block, page)

    def error(name, exact, **options):
        envs = [make_small(name, horizon=40, **options | extra) for extra in ({}, exact)]
        idle = np.zeros((39, *envs[0].action_space.shape))
        episodes = [[env.reset(seed=0), *map(env.step, idle)] for env in envs]
        return compute_error_db(
            *(as_complex([step[0]["channel"] for step in s[12:]]) for s in episodes)
        )

    exact = {"csi_delay": 0, "csi_predictor": "none"}
    cases = [(RAY_DOPPLER, exact, SLOW), (TRAFFIC, exact | {"csi_period": 1}, {})]
    for name, exact, options in cases:
        late = {"csi_delay": 2, "csi_error_db": None, **options}
        held = error(name, exact, **late)
        assert error(name, exact, csi_predictor=page["StraightLine"], **late) < held - 3
