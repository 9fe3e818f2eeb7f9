"""The physical-layer functions against closed forms and plain linear algebra."""

import numpy as np
import pytest
from scipy.special import lambertw

from mumimo_envs.arrays import power
from mumimo_envs.near_field.beam_training.kl_ucb import compute_index_factor
from mumimo_envs.near_field.config import NearFieldConfig
from mumimo_envs.phy.candidates import GrowingGroups
from mumimo_envs.phy.codebooks import compute_ring_scale_m
from mumimo_envs.phy.combining import BEAMFORMERS, compute_uplink_rates
from mumimo_envs.phy.fairness import compute_jain_index
from mumimo_envs.phy.precoding import compute_downlink_rates
from mumimo_envs.phy.steering import make_planar_steering, spherical_steering
from reference import mu_mimo, near_field
from support import draw_complex_normal


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def compute_full_group_rates(h, beamformer):
    return compute_uplink_rates(h[None], np.ones((1, len(h)), dtype=bool), beamformer)[0]


def test_a_distant_spherical_wave_is_the_dft_beam_of_the_same_sign():
    plane_wave = np.exp(1j * np.pi * 0.5 * (np.arange(256) - 127.5)) / 16
    np.testing.assert_allclose(make_planar_steering(0.5, 256), plane_wave, atol=1e-7)
    matches = [
        abs(np.vdot(plane_wave, spherical_steering(0.5, distance_m, 256, 0.003)))
        for distance_m in (6, 60, 600, 1e9, np.inf)
    ]
    assert matches[0] < 0.6 < matches[1] < matches[2] < 1
    assert matches[3:] == pytest.approx([1, 1], abs=1e-6)


@pytest.mark.parametrize("sine", [-0.9, 0, 0.3, 1])
@pytest.mark.parametrize("distance_m", [0.5, 6, 1000])
def test_spherical_steering_uses_exact_distances(sine, distance_m):
    expected = near_field.make_steering(sine, distance_m, 255, 0.003)
    np.testing.assert_allclose(
        spherical_steering(sine, distance_m, 255, 0.003), expected, atol=1e-7
    )


def test_the_default_codebook_and_energy():
    config = NearFieldConfig()
    assert compute_ring_scale_m(256, config.wavelength_m, 1.2) == pytest.approx(17.067, abs=1e-3)
    assert (config.num_rings, config.num_codewords) == (4, 1024)
    np.testing.assert_allclose(
        config.codebook, near_field.make_polar_codebook(256, 0.003), atol=1e-7
    )
    dft = config.codebook[:256]
    np.testing.assert_allclose(dft @ dft.conj().T, np.eye(256), atol=1e-5)
    assert not config.codebook.flags.writeable
    assert config.block_energy_j == pytest.approx(0.6695, abs=1e-4)


@pytest.mark.parametrize(("antennas", "rings"), [(47, 1), (49, 2), (512, 13)])
def test_the_ring_count_follows_the_aperture(antennas, rings):
    assert NearFieldConfig(num_antennas=antennas).num_rings == rings


def test_the_kl_index_is_the_lambert_w_closed_form():
    budgets = np.geomspace(1e-6, 30, 200)
    factors = np.array([compute_index_factor(budget) for budget in budgets])
    np.testing.assert_allclose(factors, -1 / lambertw(-np.exp(-1 - budgets)).real, rtol=1e-9)
    np.testing.assert_allclose(1 / factors - 1 + np.log(factors), budgets, rtol=1e-8)


def test_jains_index():
    totals = np.array([[0, 0, 0, 0], [2, 2, 2, 2], [5, 0, 0, 0], [1, 2, 3, 4]], dtype=float)
    np.testing.assert_allclose(compute_jain_index(totals), [0, 1, 0.25, 100 / 120])


@pytest.mark.parametrize("beamformer", BEAMFORMERS)
def test_one_user_alone(rng, beamformer):
    h = 3 * draw_complex_normal(rng, 1, 16)
    snr = np.abs(h).sum() ** 2 / 16 if beamformer == "analog-mrc" else power(h).sum()
    assert compute_full_group_rates(h, beamformer) == pytest.approx([np.log2(1 + snr)], rel=1e-6)


def test_mmse_is_never_below_the_other_beamformers(rng):
    h = draw_complex_normal(rng, 300, 10, 8) * 10 ** rng.uniform(-2, 3, (300, 10, 1))
    served = rng.random((300, 10)) < 0.5
    best = compute_uplink_rates(h, served, "mmse")
    for beamformer in ("zf", "mrc", "analog-mrc"):
        assert (compute_uplink_rates(h, served, beamformer) <= best + 1e-9).all()


@pytest.mark.parametrize("beamformer", BEAMFORMERS)
def test_a_zero_channel_gets_nothing_and_costs_nothing(rng, beamformer):
    h = draw_complex_normal(rng, 4, 6)
    h[1] = 0
    expected = np.insert(mu_mimo.group_rates(h[[0, 2, 3]].astype(complex), beamformer), 1, 0)
    np.testing.assert_allclose(compute_full_group_rates(h, beamformer), expected, rtol=1e-9)


@pytest.mark.parametrize("scale", [2**-16, 2**-6, 2**7])
def test_under_zf_users_in_the_span_of_the_others_get_nothing(rng, scale):
    h = scale * (64 * draw_complex_normal(rng, 6, 8)).round()  # Whole numbers add up exactly.
    h[4] = (3 - 2j) * h[0] + 7 * h[2]
    rates = compute_full_group_rates(h, "zf")
    assert not rates[[0, 2, 4]].any()
    without = mu_mimo.group_rates(h[[0, 1, 2, 3, 5]].astype(complex), "zf")
    np.testing.assert_allclose(rates[[1, 3, 5]], without[[1, 3, 4]], rtol=1e-5)


def test_zf_separates_users_whose_gram_matrix_is_nearly_singular(rng):
    h = 1e5 * draw_complex_normal(rng, 4, 8)
    h[3] = h[0] + 3 * draw_complex_normal(rng, 8)
    exact = h.astype(complex)
    assert np.linalg.cond(exact @ exact.conj().T) > 1e9
    np.testing.assert_allclose(
        compute_full_group_rates(h, "zf"), mu_mimo.group_rates(exact, "zf"), rtol=1e-6
    )


def assert_candidates_match(groups, channels, members, beamformer):
    """Compares with rates solved afresh for each group and each candidate."""
    gain, cost = groups.candidate_rates()
    for g, (h, group) in enumerate(zip(channels.astype(complex), members, strict=True)):
        before = mu_mimo.group_rates(h[group], beamformer) if group else np.zeros(0)
        for user in range(len(h)):
            if user in group:
                assert gain[g, user] == 0 and not cost[g, :, user].any()
                continue
            after = mu_mimo.group_rates(h[[*group, user]], beamformer)
            assert gain[g, user] == pytest.approx(after[-1], abs=1e-4)
            np.testing.assert_allclose(cost[g, : len(group), user], before - after[:-1], atol=1e-4)
            assert not cost[g, len(group) :, user].any()


@pytest.mark.parametrize("beamformer", BEAMFORMERS)
def test_candidate_rates_equal_rates_solved_afresh(rng, beamformer):
    channel = draw_complex_normal(rng, 2, 9, 5) * 10 ** rng.uniform(-1, 2, (2, 9, 1)).astype(
        np.float32
    )
    groups = GrowingGroups(channel, beamformer, limit=5, sample_count=3)
    orders = np.array([rng.permutation(9)[:4] for _ in range(6)])
    orders[1, 2:] = orders[4, 1] = -1  # One group stops early, and one misses a turn.
    for size in range(5):
        members = [[user for user in order[:size] if user >= 0] for order in orders]
        assert_candidates_match(groups, channel.repeat(3, axis=0), members, beamformer)
        if size < 4:
            groups.add(orders[:, size])


@pytest.mark.parametrize("beamformer", BEAMFORMERS)
@pytest.mark.parametrize(
    "order", [[0, 1, 2], [5, 0, 1], [0, 3, 1], [1, 0, 4, 2]], ids=["plain", "zero", "twin", "sum"]
)
def test_candidate_rates_with_duplicate_and_zero_channels(rng, beamformer, order):
    channel = (4 * draw_complex_normal(rng, 1, 8, 6)).round()  # Whole numbers add up exactly.
    channel[0, 3], channel[0, 4], channel[0, 5] = channel[0, 0], channel[0, :2].sum(axis=0), 0
    channel[0, 6, 2] = 0
    groups = GrowingGroups(channel, beamformer, limit=6)
    for size, user in enumerate(order, start=1):
        groups.add(np.array([user]))
        assert_candidates_match(groups, channel, [order[:size]], beamformer)


def test_zf_on_a_singular_estimate_uses_the_pseudo_inverse(rng):
    codebook = NearFieldConfig().codebook
    effective, estimate = 10 * draw_complex_normal(rng, 2, 1, 3, 3)
    estimate[0, 2] = estimate[0, 0]
    codewords = np.array([[5, 261, 6]])  # Two rings of one angle, which are not orthogonal.
    digital = np.linalg.pinv(estimate[0].astype(complex), rcond=1e-10)
    received = power(effective[0] @ digital) / power(codebook[codewords[0]].T @ digital).sum(axis=0)
    sinr = np.diag(received) / (received.sum(axis=1) - np.diag(received) + 1)
    rates = compute_downlink_rates(effective, estimate, codewords, codebook, "zf")
    np.testing.assert_allclose(rates[0], np.log2(1 + sinr), rtol=1e-6)
    assert not compute_downlink_rates(effective, 0 * estimate, codewords, codebook, "zf").any()
