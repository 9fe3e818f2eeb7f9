"""The random streams, and the compiled Gaussian generator behind them."""

import copy

import numpy as np
import pytest
from scipy import stats

from mumimo_envs.arrays import power
from mumimo_envs.core.streams import SPLITS, Episode, Streams


def make_streams(*seeds):
    return Streams.of([Episode(seed) for seed in seeds], "channel")


def test_uniform_values_are_numpys_own():
    expected = [Episode(seed).generator("channel").random((3, 5)) for seed in (4, 9)]
    np.testing.assert_array_equal(make_streams(4, 9).uniform(3, 5), expected)


def test_gaussians_are_box_muller_with_numpys_log_sin_and_cos():
    words = Episode(0).generator("channel").bit_generator.random_raw(500_000)
    low, high = words.view(np.int32).reshape(-1, 2).T.astype(np.float64)
    exponential = -np.log((np.abs(low) + 0.5) / 2**31)
    values = make_streams(0).complex_normal(500_000)[0].astype(complex)
    np.testing.assert_allclose(power(values), exponential, rtol=3e-6, atol=2e-7)
    turned = values * np.exp(-2j * np.pi * high / 2**32)
    assert np.abs(np.angle(turned)).max() < 2e-6


def test_gaussians_are_circular_unit_normal_and_uncorrelated():
    values = make_streams(0, 1).complex_normal(200_000).astype(complex)
    z = values[0]
    assert stats.kstest(z.real * np.sqrt(2), "norm").pvalue > 1e-3
    assert stats.kstest(z.imag * np.sqrt(2), "norm").pvalue > 1e-3
    assert stats.kstest(power(z), "expon").pvalue > 1e-3
    assert stats.kstest(np.angle(z), stats.uniform(-np.pi, 2 * np.pi).cdf).pvalue > 1e-3
    for tail, probability in ((power(z) > 7, np.exp(-7)), (power(z) < 1e-3, -np.expm1(-1e-3))):
        assert stats.binomtest(int(tail.sum()), len(z), probability).pvalue > 1e-3
    for product in (z, z * z, z[1:] * z[:-1].conj(), z * values[1].conj(), z * (power(z) - 1)):
        assert abs(product.mean()) < 4 * product.std() / np.sqrt(len(z))


def test_a_value_does_not_depend_on_what_is_drawn_with_it():
    whole = make_streams(7).complex_normal(3000)[0]
    batch = make_streams(1, 7, 2)
    pieces = [batch.complex_normal(count)[1] for count in (1, 63, 1025, 1911)]
    np.testing.assert_array_equal(np.concatenate(pieces), whole)


def test_scale_multiplies_each_vector():
    scale = np.arange(12, dtype=np.float32).reshape(2, 2, 3)
    expected = scale[..., None] * make_streams(0, 1).complex_normal(2, 3, 5)
    np.testing.assert_allclose(
        make_streams(0, 1).complex_normal(2, 3, 5, scale=scale), expected, 1e-6
    )


def test_a_copy_draws_on_its_own():
    original = make_streams(0)
    original.complex_normal(3)
    twin = copy.deepcopy(original)
    np.testing.assert_array_equal(twin.complex_normal(9), original.complex_normal(9))


@pytest.mark.parametrize("purpose", ["channel", "noise"])
def test_every_episode_and_purpose_has_its_own_stream(purpose):
    episodes = [Episode(s, split, i) for s in (0, 1, 11) for split in SPLITS for i in (0, 1, 11)]
    firsts = {e.generator(name).random() for e in episodes for name in (purpose, "agent")}
    assert len(firsts) == 2 * len(episodes)
