"""The uplink solvers against 60-digit arithmetic and under permutations, where it is hardest."""

import gymnasium as gym
import mpmath
import numpy as np
import pytest

from mumimo_agents.classical.sus import SemiOrthogonal
from mumimo_envs.arrays import as_complex, as_interleaved, power
from mumimo_envs.mu_mimo.config import MuMimoConfig
from mumimo_envs.phy.candidates import GrowingGroups
from mumimo_envs.phy.combining import BEAMFORMERS, compute_uplink_rates, compute_uplink_sinrs
from mumimo_envs.phy.group_search import search_greedy_groups
from support import RAY_DOPPLER, draw_complex_normal

CROWDED = [{"num_paths": 2}, {"num_paths": 1, "snr_db": 40}, {"num_users": 70, "num_antennas": 64}]


def make_channels(row_count, seed=0, **options):
    envs = gym.make_vec(RAY_DOPPLER, num_envs=row_count, **options)
    return as_complex(envs.reset(seed=seed)[0]["channel"])


def compute_full_group_rates(h, beamformer, estimate=None):
    estimate = None if estimate is None else estimate[None]
    return compute_uplink_rates(h[None], np.ones((1, len(h)), dtype=bool), beamformer, estimate)[0]


@mpmath.workdps(60)
def compute_exact_rates(h, beamformer, estimate=None):
    """The definition of the SINR, with the combiners as the rows of a."""
    known = mpmath.matrix((h if estimate is None else estimate).astype(complex).tolist())
    a = known.apply(mpmath.sign) if beamformer == "analog-mrc" else known
    if beamformer in ("zf", "mmse"):
        a = (known * known.H + (beamformer == "mmse") * mpmath.eye(len(h))) ** -1 * known
    received = (a * mpmath.matrix(h.astype(complex).tolist()).H).apply(lambda z: abs(z) ** 2)
    clutter = [
        sum(received[k, :]) - received[k, k] + mpmath.norm(a[k, :]) ** 2 for k in range(len(h))
    ]
    return np.log2([1 + float(received[k, k] / clutter[k]) for k in range(len(h))])


def test_a_user_outside_a_nearly_singular_span_keeps_its_rate():
    users = [1, 2, 3, 9, 13, 15, 17, 19, 22, 25, 30, 31, 32, 37, 38, 39]
    h = make_channels(1, seed=27, num_paths=2)[0, users]
    expected = compute_exact_rates(h, "zf")
    assert expected.sum() == pytest.approx(3.82, abs=0.01)
    np.testing.assert_allclose(compute_full_group_rates(h, "zf"), expected, atol=1e-6)
    np.testing.assert_allclose(compute_full_group_rates(h[::-1], "zf")[::-1], expected, atol=1e-6)


@pytest.mark.parametrize("beamformer", BEAMFORMERS)
def test_rates_are_exact_on_crowded_channels(beamformer):
    sizes = {"num_users": 8, "num_antennas": 8, "num_paths": 1, "angle_spread_deg": 0, "snr_db": 40}
    for h in make_channels(3, **sizes):
        noisy = h * (1 + 1e-3 * draw_complex_normal(np.random.default_rng(0), 8, 8))
        for estimate in (None, h, noisy):
            expected = compute_exact_rates(h, beamformer, estimate)
            np.testing.assert_allclose(
                compute_full_group_rates(h, beamformer, estimate), expected, atol=1e-4
            )
        sinrs = compute_uplink_sinrs(h[None], np.ones((1, 8), dtype=bool), beamformer)[0]
        np.testing.assert_allclose(
            np.log2(1 + sinrs), compute_full_group_rates(h, beamformer), rtol=1e-12
        )


@pytest.mark.parametrize("options", CROWDED)
@pytest.mark.parametrize("beamformer", BEAMFORMERS)
def test_rates_do_not_depend_on_the_users_order(beamformer, options):
    h = make_channels(60, **options)
    h = h[:, : h.shape[2]].copy()
    h[:10, 3] = 2 * h[:10, 7]  # An exact twin, among users who are nearly dependent.
    order, everyone = np.random.default_rng(0).permutation(h.shape[1]), np.ones(h.shape[:2], bool)
    rates = compute_uplink_rates(h, everyone, beamformer)
    shuffled = compute_uplink_rates(h[:, order], everyone, beamformer)
    np.testing.assert_allclose(shuffled, rates[:, order], atol=1e-4)


@pytest.mark.parametrize("options", CROWDED)
@pytest.mark.parametrize("beamformer", BEAMFORMERS)
def test_candidate_rates_hold_until_a_pick_is_all_but_in_the_span(beamformer, options):
    """`compute_uplink_rates` is the yardstick here, as it is checked above."""
    h = make_channels(30, **options)
    row_count, users, antennas = h.shape
    groups, served = (
        GrowingGroups(h, beamformer, antennas),
        np.zeros((row_count, users), dtype=bool),
    )
    before = np.zeros((row_count, users))
    for user in range(antennas):
        gain, cost = groups.candidate_rates()
        groups.add(np.full(row_count, user))
        served[:, user] = True
        after = compute_uplink_rates(h, served, beamformer)
        outside = compute_uplink_sinrs(h, served, beamformer) / power(h).sum(axis=2)
        held = (outside[:, : user + 1].min(axis=1) > 1e-10) | (beamformer != "zf")
        assert held.sum() >= row_count // (1 if user < antennas // 3 else 3)
        np.testing.assert_allclose(gain[held, user], after[held, user], atol=1e-3)
        np.testing.assert_allclose(cost[held, :, user], (before - after)[held, :user], atol=1e-3)
        before = after


@pytest.mark.parametrize("options", CROWDED)
@pytest.mark.parametrize("beamformer", BEAMFORMERS)
def test_the_search_does_not_depend_on_the_users_order(beamformer, options):
    h, rng = make_channels(12, **options), np.random.default_rng(0)
    weights, order = rng.random(h.shape[:2]), rng.permutation(h.shape[1])
    for search in ({}, {"starts": 4}, {"starts": 4, "swaps": True}):
        chosen = search_greedy_groups(h, weights, beamformer, h.shape[2], **search)
        shuffled = search_greedy_groups(
            h[:, order], weights[:, order], beamformer, h.shape[2], **search
        )
        np.testing.assert_array_equal(shuffled, chosen[:, order])


@mpmath.workdps(60)
def run_exact_sus(h, alpha):
    whole = {k: mpmath.matrix(row.astype(complex).tolist()) for k, row in enumerate(h)}
    left, selected = dict(whole), []
    while left and len(selected) < h.shape[1]:
        selected.append(max(left, key=lambda k: mpmath.norm(left[k])))
        unit = left[selected[-1]] / mpmath.norm(left.pop(selected[-1]))
        along = {k: (unit.H * whole[k])[0] for k in left}
        near = {k for k in left if abs(along[k]) > alpha * mpmath.norm(whole[k])}
        left = {k: left[k] - along[k] * unit for k in left if k not in near}
    return sorted(selected)


@pytest.mark.parametrize("alpha", [0.6, 1.0])
def test_sus_is_exact_in_any_order(alpha):
    sizes = {"num_users": 12, "num_antennas": 8}
    h, agent = make_channels(4, num_paths=1, **sizes), SemiOrthogonal(alpha=alpha, group_size=8)
    agent.reset(MuMimoConfig(**sizes), None)
    chosen = agent.act({"channel": as_interleaved(h)})
    assert [list(np.flatnonzero(mask)) for mask in chosen] == [
        run_exact_sus(row, alpha) for row in h
    ]
    np.testing.assert_array_equal(
        agent.act({"channel": as_interleaved(h[:, ::-1])}), chosen[:, ::-1]
    )
