"""Sionna's channel models against theory and TR 38.901's formulas. Most tests need the extra."""

from importlib.util import find_spec

import gymnasium as gym
import numpy as np
import pytest
from scipy import special

from mumimo_envs.arrays import power
from mumimo_envs.core.streams import Episode, Streams
from mumimo_envs.errors import MumimoError
from mumimo_envs.testing import check_system
from mumimo_envs.traffic import tr38901
from mumimo_envs.traffic.channel import CHANNEL_SOURCES
from mumimo_envs.traffic.config import TrafficConfig
from support import TRAFFIC_V1, get_small_options

needs_sionna = pytest.mark.skipif(not find_spec("sionna"), reason="It needs the sionna extra.")
#: Every user is at the reference distance, in front of the array.
RING = {"min_distance_m": 178.4, "cell_radius_m": 178.6, "sector_deg": 0}


def collect_channels(model, slots, drop_count=1, **options):
    """(slots, drops · users, subbands, antennas)."""
    config = TrafficConfig(channel_model=model, horizon=max(slots) + 1, **options)
    source = CHANNEL_SOURCES[model]()
    source.reset(config, Streams.of([Episode(seed) for seed in range(drop_count)], "channel"))
    return np.array([np.concatenate(source.at(slot, None)) for slot in slots])


@needs_sionna
@pytest.mark.parametrize("speed_kmh", [0, 3, 30])
def test_the_time_correlation_is_that_of_jakes(speed_kmh):
    """Headings are uniform, and rays reach an indoor user nearly horizontally."""
    options = {"speed_kmh": speed_kmh, "indoor_share": 1, "num_antennas": 1, "num_users": 100}
    lags = np.arange(21)
    h = collect_channels("uma", lags - 2, 3, **options)
    h /= np.sqrt(power(h).mean(axis=(0, 2, 3), keepdims=True))
    correlation = np.mean(h * h[0].conj(), axis=(1, 2, 3))
    expected = special.j0(2 * np.pi * speed_kmh / 3.6 * 3.5e9 / 3e8 * lags * 0.5e-3)
    np.testing.assert_allclose(correlation, expected, atol=0.06)


@needs_sionna
def test_interpolation_repeats_sionnas_own_samples_of_every_slot(monkeypatch):
    speed_kmh = 3 * 100 / TrafficConfig().doppler_hz  # 100 Hz, so a sample in every fifth slot.
    options = {"speed_kmh": speed_kmh, "num_users": 4, "num_antennas": 2}
    interpolated = collect_channels("cdl-a", range(-2, 40), **options)
    monkeypatch.setattr(TrafficConfig, "plan_channel_samples", lambda _: (1, 70))
    exact = collect_channels("cdl-a", range(10, 52), **options)  # Its first sample is 12 later.
    assert power(interpolated - exact).sum() < 10**-5.5 * power(exact).sum()


@needs_sionna
@pytest.mark.parametrize(
    ("model", "distance_m", "indoor_share", "loss_db"),
    [
        ("uma", 500, 0, 13.54 + 39.08 * np.log10(500) + 20 * np.log10(3.5)),
        ("uma", 2000, 0, 13.54 + 39.08 * np.log10(2000) + 20 * np.log10(3.5)),
        ("umi", 500, 0, 22.4 + 35.3 * np.log10(500) + 21.3 * np.log10(3.5)),
        # Table 7.4.3-3 adds 20 dB, and 6.25 for 12.5 m indoors. 7.5 m more height takes off 2.25.
        ("umi", 500, 1, 22.4 + 35.3 * np.log10(500) + 21.3 * np.log10(3.5) + 24),
    ],
)
def test_the_path_loss_is_that_of_table_7_4_1(
    model, distance_m, indoor_share, loss_db, monkeypatch
):
    """Few users have a line of sight here. The element has 8 dBi, less about 1.5 for the spread."""
    monkeypatch.setattr(tr38901, "_measure_gains", lambda _: np.ones(1))
    ring = {"min_distance_m": distance_m - 1, "cell_radius_m": distance_m + 1, "sector_deg": 0}
    options = {"snr_db": 0, "num_users": 1, "num_antennas": 1, "indoor_share": indoor_share}
    monkeypatch.setattr(  # Users in one drop would share their shadowing.
        tr38901,
        "_sample_cached",
        lambda radio, _, seed: tr38901._sample_drops(radio, (400, 1), seed),
    )
    gains = power(collect_channels(model, [0], **ring, **options)).mean(axis=(0, 2, 3))
    assert 10 * np.log10(np.median(gains)) == pytest.approx(6.5 - loss_db, abs=1.5)


@needs_sionna
def test_the_median_user_has_snr_db_on_a_planar_dual_polarised_array():
    array = {"num_antennas": 8, "antenna_rows": 2, "polarisations": 2}
    h = collect_channels("umi", [0], 12, snr_db=7, num_users=40, **array)
    assert h.shape == (1, 480, 8, 8)
    assert 10 * np.log10(np.median(power(h).mean(axis=(0, 2, 3)))) == pytest.approx(7, abs=2)


@needs_sionna
@pytest.mark.parametrize(("model", "polarisations"), [("cdl-a", 1), ("cdl-b", 2), ("cdl-e", 1)])
def test_a_clustered_delay_line_has_its_power_and_its_delay_spread(model, polarisations):
    """At a small spacing Δf, 1 − |correlation|² is (2π·Δf·delay spread)²."""
    options = {"num_users": 1000, "num_antennas": 2, "shadowing_db": 0, "subband_mhz": 0.03}
    h = collect_channels(model, [0], snr_db=0, polarisations=polarisations, **RING, **options)
    assert power(h).mean() == pytest.approx(1, abs=0.1)
    first, second = h[0, :, 0].astype(complex), h[0, :, 1].astype(complex)
    squared = abs(np.vdot(first, second)) ** 2 / np.sum(abs(first) ** 2) / np.sum(abs(second) ** 2)
    assert np.sqrt(1 - squared) / (2 * np.pi * 0.03e6) == pytest.approx(100e-9, rel=0.1)


@needs_sionna
def test_a_clustered_delay_lines_users_fill_the_sector():
    (h,) = collect_channels("cdl-d", [0], num_users=200, num_antennas=8)
    phase = np.angle(np.sum(h[..., 1:] * h[..., :-1].conj(), axis=(1, 2)))
    quartiles_deg = np.percentile(np.degrees(np.arcsin(phase / np.pi)), [25, 50, 75])
    np.testing.assert_allclose(quartiles_deg, [-30, 0, 30], atol=7)


@needs_sionna
def test_an_episode_depends_on_its_seed_alone_and_leaves_the_global_generators_alone():
    import torch
    from sionna.phy import config

    generators, channels = (torch.default_generator, config.torch_rng("cpu")), []
    for horizon in (50, 500):
        states = [generator.seed() and generator.get_state() for generator in generators]
        channels.append(collect_channels("umi", [9, horizon], num_users=4, num_antennas=2)[0])
        assert all(map(torch.equal, states, [generator.get_state() for generator in generators]))
    np.testing.assert_allclose(*channels, rtol=1e-3)


@needs_sionna
def test_the_system_keeps_its_promises():
    check_system(TRAFFIC_V1, **get_small_options(TRAFFIC_V1, channel_model="uma"))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"channel_model": "uma"}, "needs the sionna extra"),
        ({"channel_model": "uma", "shadowing_db": 3}, "ignored by channel_model=uma"),
        ({"channel_model": "cdl-a", "indoor_share": 0}, "ignored by channel_model=cdl-a"),
        ({"polarisations": 2}, "ignored by channel_model=rays"),
        ({"channel_model": "umi", "antenna_rows": 3}, "a multiple of antenna_rows=3"),
        ({"channel_model": "umi", "min_distance_m": 5}, "min_distance_m from 10"),
        ({"channel_model": "uma", "speed_kmh": 500, "horizon": 10**6, "num_users": 500}, "GiB"),
    ],
)
def test_bad_input_is_refused_by_name(options, words, monkeypatch):
    monkeypatch.setattr(tr38901, "find_spec", lambda _: None)
    with pytest.raises(MumimoError, match=words):
        gym.make(TRAFFIC_V1, **options).reset(seed=0)
