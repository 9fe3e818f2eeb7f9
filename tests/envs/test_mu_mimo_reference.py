"""The MU-MIMO simulator against the plain version in `reference.mu_mimo`, and against theory."""

import gymnasium as gym
import numpy as np
import pytest
from scipy import stats

from mumimo_envs.arrays import as_complex, power
from mumimo_envs.core.streams import Episode, Streams
from mumimo_envs.mu_mimo.config import MuMimoConfig
from mumimo_envs.mu_mimo.mobility import Mobility
from mumimo_envs.phy.combining import BEAMFORMERS
from reference import mu_mimo as plain
from support import RAY_DOPPLER, RAYLEIGH, draw_actions

LAWS = {
    RAYLEIGH: plain.generate_rayleigh_channels,
    RAY_DOPPLER: plain.generate_ray_doppler_channels,
}


def is_nearly_dependent(h):
    unit = h.astype(complex) / np.linalg.norm(h, axis=1, keepdims=True)
    return len(h) > 1 and np.linalg.svd(unit, compute_uv=False)[-1] < 4e-7


def check_against_reference(
    env_id, actions, beamformer="zf", fair_penalty=True, end_penalty=True, **options
):
    """Plays `actions`, checking every step against the plain version. Returns the infos."""
    horizon, users = actions.shape
    penalties = {"fair_penalty": fair_penalty, "end_penalty": end_penalty}
    env = gym.make(env_id, horizon=horizon, beamformer=beamformer, **penalties, **options)
    totals, limit = plain.RateTotals(users, horizon, **penalties), env.unwrapped.config.num_antennas
    env.unwrapped.set_tracing(True)
    observation, _ = env.reset(seed=3)
    infos = []
    for step, action in enumerate(actions, start=1):
        channel = as_complex(observation["channel"])
        observation, reward, terminated, truncated, info = env.step(action)
        assert info["violation"] == (action.sum() > limit)
        assert info["scheduled"].sum() == min(action.sum(), limit)
        assert action[info["scheduled"]].all()
        rates = plain.compute_rates(channel, info["scheduled"], beamformer)
        if beamformer == "zf" and is_nearly_dependent(channel[info["scheduled"]]):
            rates[info["rates"] == 0] = 0  # The plain version takes complex64 values as exact.
        np.testing.assert_allclose(info["rates"], rates, rtol=1e-6, atol=1e-7)
        assert reward == pytest.approx(totals.reward(rates, info["violation"]), rel=1e-5, abs=1e-6)
        assert info["sum_rate"] == pytest.approx(rates.sum(), abs=1e-5)
        assert info["fairness"] == pytest.approx(plain.compute_jain_index(totals.totals), rel=1e-5)
        np.testing.assert_allclose(observation["last_rate"], rates, atol=1e-5)
        np.testing.assert_allclose(observation["average_rate"], totals.totals / step, atol=1e-5)
        assert observation["violations"] == pytest.approx([totals.violations / horizon])
        assert observation["progress"] == pytest.approx([step / horizon])
        assert (terminated, truncated) == (step == horizon, False)
        (columns,) = env.unwrapped.pop_trace()
        sinrs = np.where(info["scheduled"], 2**rates - 1, np.nan)
        assert np.allclose(10 ** (columns["sinr_db"] / 10), sinrs, 1e-4, 1e-6, equal_nan=True)
        gains_db = 20 * np.log10(np.linalg.norm(channel, axis=1))
        assert np.allclose(columns["channel_gain_db"], gains_db, atol=1e-4)
        infos.append(info | {"reward": reward})
    return infos


@pytest.mark.parametrize("beamformer", BEAMFORMERS)
@pytest.mark.parametrize("env_id", LAWS)
def test_every_step_matches_at_full_size(env_id, beamformer):
    actions = draw_actions(40, 40)
    actions[0], actions[1] = 0, np.arange(40) < 3
    infos = check_against_reference(env_id, actions, beamformer)
    assert infos[0]["reward"] == infos[0]["fairness"] == 0
    assert 5 < sum(info["violation"] for info in infos) < 35


@pytest.mark.parametrize("end_penalty", [False, True])
@pytest.mark.parametrize("fair_penalty", [False, True])
def test_penalties_when_every_step_breaks_the_limit(fair_penalty, end_penalty):
    actions = np.ones((20, 6), dtype=int)
    infos = check_against_reference(
        RAYLEIGH, actions, "mmse", fair_penalty, end_penalty, num_users=6, num_antennas=3
    )
    penalty_factors = [info["reward"] / (info["sum_rate"] * info["fairness"]) for info in infos]
    assert penalty_factors[3] == pytest.approx(
        1 - 0.2 * fair_penalty
    )  # The last step of the first fifth.
    assert penalty_factors[4] == pytest.approx(1 - 0.2 * fair_penalty - 0.25 * end_penalty)
    assert penalty_factors[19] == pytest.approx(0 if end_penalty else 1 - 0.2 * fair_penalty)


def test_the_excess_is_cut_uniformly():
    envs = gym.make_vec(RAYLEIGH, num_envs=50, num_users=6, num_antennas=2, horizon=40)
    envs.reset(seed=0)
    action = np.tile([1, 1, 0, 1, 1, 1], (50, 1))
    served = np.concatenate([envs.step(action)[4]["scheduled"] for _ in range(40)])
    subsets, counts = np.unique(served, axis=0, return_counts=True)
    assert len(subsets) == 10 and not subsets[:, 2].any()
    assert stats.chisquare(counts).pvalue > 1e-3


def test_users_walk_and_reflect_as_in_the_plain_version():
    mobility = Mobility(MuMimoConfig(num_users=200), Streams.of([Episode(0)], "channel"))
    distances, travels = (values[0] for values in mobility.walk(120))
    moves = np.diff(travels, axis=0)
    assert stats.kstest(moves.ravel(), stats.uniform(-5, 15).cdf).pvalue > 1e-3
    errors = []
    for first_heading in (-1.0, 1.0):
        path, heading = [distances[0].astype(float)], np.full(200, first_heading)
        for move in moves:
            distance, heading = plain.walk(path[-1], heading, move)
            path.append(distance)
        errors.append(np.abs(path - distances).max(axis=0))
    assert np.min(errors, axis=0).max() < 1e-3
    assert stats.binomtest(int(np.argmin(errors, axis=0).sum()), 200).pvalue > 1e-3


def collect_channels(env_id, steps, **options):
    """(steps, 1500 users, antennas). Users are independent, so one cell is a large sample."""
    env = gym.make(env_id, num_users=1500, disable_env_checker=True, **options)
    observations = [env.reset(seed=0)[0]] + [env.step(np.zeros(1500))[0] for _ in range(steps - 1)]
    return np.array([as_complex(observation["channel"]) for observation in observations])


@pytest.mark.parametrize("moves_m", [(-5, 10), (0, 0.002)], ids=["fast", "slow"])
@pytest.mark.parametrize("env_id", LAWS)
def test_channels_follow_the_same_law(env_id, moves_m):
    ours = collect_channels(env_id, 30, min_move_m=moves_m[0], max_move_m=moves_m[1])
    rng = np.random.default_rng(0)
    theirs = np.array(list(LAWS[env_id](rng, 30, num_users=1500, step_range_m=moves_m)))

    def compute_features(h):
        snr = power(h).sum(axis=2)
        unit = h / np.sqrt(snr)[..., None]
        neighbours = np.sum(unit[..., 1:] * unit[..., :-1].conj(), axis=2)
        return {
            "first SNR": snr[0],
            "last SNR": snr[-1],
            "change of SNR": snr[-1] / snr[0],
            "correlation in time": np.abs(np.sum(unit[1] * unit[0].conj(), axis=1)),
            "correlation over many steps": np.abs(np.sum(unit[17] * unit[7].conj(), axis=1)),
            "correlation of users": np.abs(np.sum(unit[0, ::2] * unit[0, 1::2].conj(), axis=1)),
            "angular spread": np.abs(neighbours.mean(axis=0)),
            "direction": np.angle(neighbours[0]),
        }

    ours, theirs = compute_features(ours), compute_features(theirs)
    for name in ours:
        assert stats.ks_2samp(ours[name], theirs[name]).pvalue > 1e-3, name


@pytest.mark.parametrize("env_id", LAWS)
def test_without_path_loss_the_mean_snr_per_antenna_is_snr_db(env_id):
    h = collect_channels(env_id, 4, snr_db=7, path_loss_exponent=0, shadowing_db=0)
    assert power(h).mean() == pytest.approx(10**0.7, rel=0.04)


@pytest.mark.parametrize("served", [1, 12, 16])
def test_zero_forcing_sinr_is_gamma_distributed(served):
    envs = gym.make_vec(RAYLEIGH, num_envs=100, snr_db=10, path_loss_exponent=0, shadowing_db=0)
    envs.reset(seed=0)
    action = np.tile(np.arange(40) < served, (100, 1))
    rates = np.concatenate([envs.step(action)[4]["rates"][:, 0] for _ in range(30)])
    assert stats.kstest((2**rates - 1) / 10, stats.gamma(16 - served + 1).cdf).pvalue > 1e-3
