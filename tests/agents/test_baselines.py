"""The baselines against brute force, plain versions and their definitions."""

import itertools

import gymnasium as gym
import numpy as np
import pytest
from scipy import stats

from mumimo_agents import Scheme, find_scheme
from mumimo_agents.classical.greedy import WeightedSearch
from mumimo_agents.classical.weights import compute_jain_weights
from mumimo_agents.systems.near_field.clique import find_cliques
from mumimo_envs.arrays import as_complex, as_interleaved
from mumimo_envs.core.streams import Episode, Streams
from mumimo_envs.core.system import System
from mumimo_envs.errors import MumimoError
from mumimo_envs.mu_mimo.config import MuMimoConfig
from mumimo_envs.near_field.config import NearFieldConfig
from mumimo_envs.phy.combining import BEAMFORMERS, compute_uplink_rates
from mumimo_envs.phy.group_search import search_greedy_groups
from reference import mu_mimo as plain
from support import RAY_DOPPLER, RAYLEIGH, draw_complex_normal

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def start_agent(name, config, row_count=1, **parameters):
    system = System(config_type=type(config), simulator=None)
    agent = find_scheme(Scheme(name, parameters), system).make_agent()
    agent.reset(config, Streams.of([Episode(row) for row in range(row_count)], "agent"))
    return agent


def make_scenario(env_id, row_count, steps=6, **options):
    """A config, and an observation from partway through episodes under `pf`."""
    envs = gym.make_vec(env_id, num_envs=row_count, **options)
    observation, _ = envs.reset(seed=0)
    pf = start_agent("pf", envs.config, row_count)
    for _ in range(steps):
        observation = envs.step(pf.act(observation))[0]
    return envs.config, observation


def make_observation(channel):
    nothing = np.zeros(channel.shape[:2], dtype=np.float32)
    return {"channel": as_interleaved(channel), "last_rate": nothing, "average_rate": nothing}


def list_subsets(users, limit):
    sizes = range(1, limit + 1)
    return [list(group) for n in sizes for group in itertools.combinations(range(users), n)]


@pytest.mark.parametrize("steps", [0, 1, 20])
@pytest.mark.parametrize("beamformer", BEAMFORMERS)
@pytest.mark.parametrize("env_id", [RAYLEIGH, RAY_DOPPLER])
def test_greedy_and_pf_choose_as_the_plain_search_does(env_id, beamformer, steps):
    config, observation = make_scenario(env_id, 1, steps, beamformer=beamformer)
    h, average_rate = as_complex(observation["channel"])[0], observation["average_rate"][0]
    pf, greedy = (start_agent(name, config).act(observation)[0] for name in ("pf", "greedy"))
    np.testing.assert_array_equal(pf, plain.select_pf(h, average_rate, beamformer))
    np.testing.assert_array_equal(greedy, plain.select_greedy(h, np.ones(40), beamformer))


@pytest.mark.parametrize("beamformer", BEAMFORMERS)
def test_optimal_is_the_best_of_all_subsets(beamformer):
    config, observation = make_scenario(
        RAYLEIGH, 4, num_users=7, num_antennas=3, beamformer=beamformer
    )
    chosen = start_agent("optimal", config, 4).act(observation)
    for row, h in enumerate(as_complex(observation["channel"]).astype(complex)):
        weights = plain.compute_pf_weights(observation["average_rate"][row])
        best = max(
            list_subsets(7, 3), key=lambda g: weights[g] @ plain.group_rates(h[g], beamformer)
        )
        assert list(np.flatnonzero(chosen[row])) == best


@pytest.mark.parametrize(("name", "weighting"), [("greedy", "equal"), ("pf", "pf")])
@pytest.mark.parametrize("beamformer", BEAMFORMERS)
@pytest.mark.parametrize("env_id", [RAYLEIGH, RAY_DOPPLER])
def test_searches_come_close_to_optimal_and_never_pass_it(env_id, beamformer, name, weighting):
    sizes = {"num_users": 10, "num_antennas": 4, "beamformer": beamformer}
    config, observation = make_scenario(env_id, 60, 20, **sizes)
    weights = np.array([plain.compute_pf_weights(row) for row in observation["average_rate"]])

    def compute_value(agent):
        rates = compute_uplink_rates(
            as_complex(observation["channel"]), agent.act(observation), beamformer
        )
        return np.sum(rates * (weights if weighting == "pf" else 1), axis=1)

    best = compute_value(start_agent("optimal", config, 60, weights=weighting))
    shares = compute_value(start_agent(name, config, 60)) / best
    assert shares.max() <= 1 + 1e-6
    assert shares.mean() > 0.93


def compute_weighted_rate(h, weights, group, beamformer):
    return weights[group] @ plain.group_rates(h[group], beamformer) if group else 0.0


def run_reference_pass(h, weights, beamformer, first):
    group = [first]
    while len(group) < h.shape[1]:
        options = [group, *([*group, user] for user in range(len(h)) if user not in group)]
        best = max(options, key=lambda g: compute_weighted_rate(h, weights, g, beamformer))
        if best is group:
            break
        group = best
    return group


@pytest.mark.parametrize("beamformer", BEAMFORMERS)
def test_starting_from_every_user_gives_the_best_of_the_plain_passes(beamformer):
    rng = np.random.default_rng(0)
    channel, weights = 3 * draw_complex_normal(rng, 8, 9, 4), rng.uniform(0.8, 1, (8, 9))
    chosen = search_greedy_groups(channel, weights, beamformer, 4, starts=9)
    assert (chosen != search_greedy_groups(channel, weights, beamformer, 4)).any()
    for h, w, mask in zip(channel.astype(complex), weights, chosen, strict=True):
        passes = [run_reference_pass(h, w, beamformer, first) for first in range(9)]
        best = max(passes, key=lambda group: compute_weighted_rate(h, w, group, beamformer))
        assert list(np.flatnonzero(mask)) == sorted(best)


@pytest.mark.parametrize("beamformer", BEAMFORMERS)
def test_after_swaps_no_single_change_improves_the_group(beamformer):
    _, observation = make_scenario(RAY_DOPPLER, 100, 0, num_users=14, num_antennas=6)
    channel = as_complex(observation["channel"])
    weights = np.random.default_rng(0).random((100, 14))
    flips = np.eye(15, 14, dtype=bool)

    def compute_best_gain(swaps):
        chosen = search_greedy_groups(channel, weights, beamformer, 6, swaps=swaps)[:, None]
        dropped, added = chosen & ~flips, ~chosen & flips
        near = (dropped[:, :, None] | added[:, None]).reshape(100, -1, 14)
        values = np.einsum("rgk,rk->rg", compute_uplink_rates(channel, near, beamformer), weights)
        return (values * (near.sum(axis=2) <= 6)).max(axis=1) - values[:, -1]

    assert compute_best_gain(swaps=False).max() > 0.1
    assert compute_best_gain(swaps=True).max() < 1e-9


def test_the_search_takes_a_users_own_weights():
    class Mine(WeightedSearch):
        def weights(self, observation):
            return observation["mine"]

    config, observation = make_scenario(RAYLEIGH, 2, 0)
    agent, weights = start_agent(Mine, config, 2), np.tile([1.0, 0, -1, 2], (2, 10))
    chosen = agent.act(observation | {"mine": weights})
    assert chosen.sum() > 20 and (weights[chosen] > 0).all()
    for bad, cause in ((weights + np.inf, "infinite"), (weights[0], r"\(2, 40\)")):
        with pytest.raises(MumimoError, match=cause):
            agent.act(observation | {"mine": bad})


def test_jain_search_follows_its_equation():
    envs = gym.make_vec(RAYLEIGH, num_envs=1, num_users=7, num_antennas=3, horizon=9)
    agent, solos = start_agent("jain-search", envs.config, fairness_cap=0.9, opportunism=0.25), []
    observation, totals = envs.reset(seed=0)[0], np.zeros(7)
    for t in range(9):
        solos.append(np.log2(1 + np.sum(observation["channel"][0].astype(float) ** 2, axis=1)))
        mean_solos, ahead = np.mean(solos, axis=0), totals + solos[-1] / 2
        x = (t * ahead / ahead.mean() + 7 / 3 * mean_solos / mean_solos.mean()) / (t + 7 / 3)
        g = min(np.log(9 / (t + 1)), 0.9)
        slope = np.maximum(1 + 2 * g * (1 - x / np.mean(x**2)), 0.01)
        expected = (
            slope
            * (solos[-1] / mean_solos) ** (g / 4)
            / (mean_solos / mean_solos.mean()) ** (0.15 * g)
        )
        np.testing.assert_allclose(agent.weights(observation)[0], expected, rtol=1e-4)
        observation, *_, info = envs.step(np.eye(7, dtype=int)[[t % 3]])
        totals += info["rates"][0]


@pytest.mark.parametrize("alpha", [0.1, 0.35, 0.6, 1.0])
@pytest.mark.parametrize("env_id", [RAYLEIGH, RAY_DOPPLER])
def test_sus_chooses_as_the_plain_version_does(env_id, alpha):
    config, observation = make_scenario(env_id, 6, 0)
    expected = [plain.select_sus(h, alpha) for h in as_complex(observation["channel"])]
    chosen = start_agent("sus", config, 6, alpha=alpha, group_size=16).act(observation)
    np.testing.assert_array_equal(chosen, expected)


@pytest.mark.parametrize("name", ["greedy", "pf", "sus"])
def test_under_zf_searches_avoid_zero_channels_and_twins(name):
    channel = 10 * draw_complex_normal(np.random.default_rng(0), 20, 5, 8)
    channel[:, 1], channel[:, 2], channel[0] = channel[:, 0], 0, 0
    config = MuMimoConfig(num_users=5, num_antennas=8)
    parameters = {"alpha": 1} if name == "sus" else {}
    chosen = start_agent(name, config, 20, **parameters).act(make_observation(channel))
    assert not chosen[0].any() and not chosen[:, 2].any()
    assert (chosen[1:, :2].sum(axis=1) == 1).all() and chosen[1:, 3:].all()


def test_pf_top_k_ranks_by_solo_rate_over_average_rate():
    config, observation = make_scenario(RAYLEIGH, 3, 30)
    solo = np.log2(1 + np.sum(np.abs(as_complex(observation["channel"])) ** 2, axis=2))
    chosen = start_agent("pf-top-k", config, 3, group_size=7).act(observation)
    for row in range(3):
        scores = solo[row] * plain.compute_pf_weights(observation["average_rate"][row])
        assert set(np.flatnonzero(chosen[row])) == set(np.argsort(-scores)[:7])


def test_jain_weights_are_the_slope_of_the_reward():
    rates = np.random.default_rng(0).uniform(2, 4, 6)

    def measure_reward(x):
        return x.sum() * plain.compute_jain_index(x)

    slopes = [
        (measure_reward(rates + step) - measure_reward(rates - step)) / 2e-5
        for step in 1e-5 * np.eye(6)
    ]
    np.testing.assert_allclose(
        compute_jain_weights(rates[None])[0] * plain.compute_jain_index(rates), slopes, rtol=1e-6
    )


@pytest.mark.parametrize("limit", [1, 3, 9])
@pytest.mark.parametrize("density", [0, 0.3, 0.7, 1])
def test_the_heaviest_clique_is_the_one_brute_force_finds(density, limit):
    rng = np.random.default_rng(limit)
    weights = rng.random((8, 9)) * (rng.random((8, 9)) < 0.85)
    joined = np.triu(rng.random((8, 9, 9)) < density, 1)
    joined |= joined.swapaxes(1, 2)
    chosen = find_cliques(weights, joined, np.argsort(-weights, axis=1), limit, 100_000)
    for row in range(8):
        cliques = [
            group
            for group in list_subsets(9, limit)
            if all(joined[row, i, j] for i, j in itertools.combinations(group, 2))
        ]
        assert list(np.flatnonzero(chosen[row])) in cliques
        best = max(weights[row, group].sum() for group in cliques)
        assert weights[row, chosen[row]].sum() == pytest.approx(best)


def test_clique_joins_users_below_the_correlation_threshold():
    # User 0 is the strongest, and its correlation with each of the orthogonal 1 and 2 is 0.707.
    channel = np.array([[[9, 9, 0], [10, 0, 0], [0, 10j, 0], [0, 0, 50]]], dtype=np.complex64)
    observation = make_observation(channel) | {"eligible": np.array([[1, 1, 1, 0]])}
    config = NearFieldConfig(num_users=4, num_antennas=3, max_scheduled=3)
    for threshold, expected in ((0.7, [0, 1, 1, 0]), (0.71, [1, 1, 1, 0]), (0, [1, 0, 0, 0])):
        assert start_agent("clique", config, threshold=threshold).act(observation).tolist() == [
            expected
        ]


def test_round_robin_takes_turns_and_skips_spent_users():
    agent = start_agent("round-robin", NearFieldConfig(num_users=5), group_size=2)
    turns = [
        np.flatnonzero(agent.act({"eligible": np.array([eligible])})).tolist()
        for eligible in [[1] * 5] * 3 + [[1, 0, 1, 1, 1]] * 2 + [[0] * 5, [1] * 5]
    ]
    assert turns == [[0, 1], [2, 3], [0, 4], [2, 3], [0, 4], [], [1, 2]]


def test_random_draws_uniformly_among_eligible_users():
    agent = start_agent("random", NearFieldConfig(num_users=6), 50, group_size=2)
    observation = {"eligible": np.tile([1, 1, 0, 1, 1, 1], (50, 1))}
    drawn = np.concatenate([agent.act(observation) for _ in range(40)])
    groups, counts = np.unique(drawn, axis=0, return_counts=True)
    assert len(groups) == 10 and not groups[:, 2].any()
    assert stats.chisquare(counts).pvalue > 1e-3


def feed_rates(agent, rates, steps, row_count):
    """Serves as the agent asks, at fixed rates. Returns (steps, rows, users) masks."""
    observation, groups = {"last_rate": np.zeros((row_count, len(rates)))}, []
    for _ in range(steps):
        groups.append(agent.act(observation))
        observation = {"last_rate": groups[-1] * rates}
        agent.observe(observation, np.zeros(row_count), {"scheduled": groups[-1]})
    return np.array(groups)


def test_ucb_follows_its_index_on_mu_mimo():
    config, rates = MuMimoConfig(num_users=4), np.array([1.0, 4.0, 2.5, 3.7])
    peak = np.log2(1 + 16 * 10**0.5)
    sums, counts = np.full(4, peak), np.ones(4)
    for t, group in enumerate(
        feed_rates(start_agent("ucb", config, group_size=1), rates, 80, 1), start=1
    ):
        user = np.argmax(sums / counts + np.sqrt(peak * np.log(t) / counts))
        assert np.flatnonzero(group).tolist() == [user]
        sums[user] += rates[user]
        counts[user] += 1


def test_thompson_samples_the_beta_posterior():
    config = MuMimoConfig(num_users=3)
    agent = start_agent("thompson", config, 1000, group_size=3)
    feed_rates(agent, np.array([0, 0.3, 2]) * config.peak_rate, 5, 1000)
    never, sometimes, always = agent.score({}).T
    assert stats.kstest(never, stats.beta(1, 6).cdf).pvalue > 1e-3
    assert stats.kstest(always, stats.beta(6, 1).cdf).pvalue > 1e-3
    assert stats.ttest_1samp(sometimes, (1 + 5 * 0.3) / 7).pvalue > 1e-3


@pytest.mark.parametrize("name", ["ucb", "thompson"])
def test_bandits_settle_on_the_best_users(name):
    agent = start_agent(name, MuMimoConfig(num_users=6), 10, group_size=2)
    groups = feed_rates(agent, np.array([1, 5, 2, 0.5, 4.5, 1.5]), 200, 10)
    assert groups[100:, :, [1, 4]].mean() > 0.9
