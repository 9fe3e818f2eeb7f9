"""Late and noisy channel knowledge, against theory and a slow version."""

import numpy as np
import pytest
from scipy import stats

from mumimo_envs.arrays import as_complex
from mumimo_envs.phy.combining import BEAMFORMERS, compute_uplink_rates
from support import (
    RAY_DOPPLER,
    RAYLEIGH,
    RECORDED,
    draw_actions,
    draw_complex_normal,
    make_small_vec,
)

MU_MIMO = [RAYLEIGH, RAY_DOPPLER, RECORDED]


def compute_reference_rates(true, known, served, beamformer):
    """Combiners from `known`, applied to `true`. Both are (users, antennas)."""
    h, g = true[served].T.astype(complex), known[served].T.astype(complex)
    combiners = {
        "zf": lambda: np.linalg.pinv(g).conj().T,
        "mmse": lambda: np.linalg.solve(g @ g.conj().T + np.eye(len(g)), g),
        "mrc": lambda: g,
        "analog-mrc": lambda: np.exp(1j * np.angle(g)),
    }[beamformer]()
    rates = np.zeros(len(true))
    for i, user in enumerate(np.flatnonzero(served)):
        received = np.abs(combiners[:, i].conj() @ h) ** 2
        clutter = np.delete(received, i).sum() + np.linalg.norm(combiners[:, i]) ** 2
        rates[user] = np.log2(1 + received[i] / clutter)
    return rates


def run_episode(env_id, row_count=2, **options):
    """Observed channels, who was served and their rates, each with axes (steps, rows, users)."""
    envs = make_small_vec(env_id, row_count, **options)
    observation, steps = envs.reset(seed=5)[0], []
    for action in draw_actions(envs.config.horizon, *envs.action_space.shape):
        observed = as_complex(observation["channel"])
        observation, _, _, _, info = envs.step(action)
        steps.append((observed, info["scheduled"], info["rates"]))
    return map(np.array, zip(*steps, strict=True))


@pytest.mark.parametrize("name", MU_MIMO)
@pytest.mark.parametrize("delay", [1, 3, 10**12])
def test_a_delay_shows_the_same_channels_later(name, delay):
    true, _, _ = run_episode(name)
    observed, _, _ = run_episode(name, csi_delay=delay)
    np.testing.assert_array_equal(observed, true[np.maximum(np.arange(len(true)) - delay, 0)])


@pytest.mark.parametrize("delay", [0, 2])
def test_the_error_is_white_gaussian_at_the_stated_share_of_each_channel(delay):
    exact, _, _ = run_episode(RAYLEIGH, 64, csi_delay=delay)
    observed, _, _ = run_episode(RAYLEIGH, 64, csi_delay=delay, csi_error_db=-13)
    spread = np.sqrt(10**-1.3 * np.mean(np.abs(exact) ** 2, axis=3, keepdims=True))
    error = (observed - exact) / spread
    assert stats.kstest(np.abs(error.ravel()) ** 2, "expon").pvalue > 0.001
    neighbours = [np.roll(error, 1, axis).conj() for axis in range(4)]
    for other in (1, error, exact.conj() / np.abs(exact), *neighbours):
        assert abs(np.mean(error * other)) < 4 / np.sqrt(error.size)


@pytest.mark.parametrize("name", MU_MIMO)
@pytest.mark.parametrize("beamformer", BEAMFORMERS)
@pytest.mark.parametrize("source", ["impaired", "exact"])
def test_rates_come_from_the_true_channel_through_the_chosen_combiners(name, beamformer, source):
    true, _, _ = run_episode(name)
    impairments = {"csi_delay": 1, "csi_error_db": -10, "beamformer_csi": source}
    observed, served, rates = run_episode(name, beamformer=beamformer, **impairments)
    assert not np.allclose(observed, true)
    known = observed if source == "impaired" else true
    for at in np.ndindex(served.shape[:2]):
        expected = compute_reference_rates(true[at], known[at], served[at], beamformer)
        np.testing.assert_allclose(rates[at], expected, rtol=1e-6, atol=1e-9)


def test_an_episode_has_the_same_errors_in_any_batch():
    alone, _, _ = run_episode(RAY_DOPPLER, 1, csi_delay=2, csi_error_db=-5)
    among, _, _ = run_episode(RAY_DOPPLER, 3, csi_delay=2, csi_error_db=-5)
    np.testing.assert_array_equal(alone[:, 0], among[:, 0])


def test_zero_forcing_gives_up_only_the_users_it_takes_for_inseparable():
    true, known = draw_complex_normal(np.random.default_rng(0), 2, 5, 6)
    known[3], known[4] = 2 * known[0], 0
    served = np.ones(5, dtype=bool)
    rates = compute_uplink_rates(true[None], served[None], "zf", known[None])[0]
    with np.errstate(invalid="ignore"):
        expected = compute_reference_rates(true, known, served, "zf")
    np.testing.assert_allclose(rates[1:3], expected[1:3], rtol=1e-6)
    assert rates[1:3].all() and not rates[[0, 3, 4]].any()


def test_mrc_on_an_unrelated_estimate_loses_the_array_gain():
    """With a independent of h ~ CN(0, I), |aᴴh|²/‖a‖² is exponential with mean 1."""
    true, known = draw_complex_normal(np.random.default_rng(0), 2, 4000, 1, 16)
    sinr = 2 ** compute_uplink_rates(true, np.ones((4000, 1), dtype=bool), "mrc", known) - 1
    assert stats.kstest(sinr.ravel(), "expon").pvalue > 0.001


@pytest.mark.parametrize("amplitude", [1e-25, 1e16])
def test_the_error_keeps_its_share_where_float32_squares_would_fail(amplitude):
    class Constant:
        def reset(self, config, streams):
            self.shape = (streams.rows, config.num_users, config.num_antennas)

        def next(self):
            return np.full(self.shape, amplitude, dtype=np.complex64)

    sizes = {"num_antennas": 512, "horizon": 1}
    observed, _, _ = run_episode(RAYLEIGH, channel_model=Constant(), csi_error_db=25, **sizes)
    assert np.mean(np.abs(observed / amplitude - 1) ** 2) == pytest.approx(10**2.5, rel=0.06)
