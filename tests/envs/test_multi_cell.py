"""The network of traffic cells against a plain version, against the single cell, and by its API."""

import itertools
import math
from importlib.util import find_spec

import gymnasium as gym
import numpy as np
import pytest

import mumimo_envs
from doc_examples import find_python_blocks
from mumimo_envs import wrappers
from mumimo_envs.arrays import as_complex, power
from mumimo_envs.core.streams import CellEpisode, Episode, Streams
from mumimo_envs.errors import MumimoError
from mumimo_envs.phy.sparse_rays import RAY, sum_selected_rays
from mumimo_envs.testing import sample_actions
from mumimo_envs.traffic.multi_cell.channel import Drop, NetworkRays
from mumimo_envs.traffic.multi_cell.config import MultiCellConfig
from mumimo_envs.traffic.multi_cell.system import NETWORK_SOURCES
from reference import multi_cell as plain
from reference.traffic import SLOT_S, SUBBAND_HZ, Cell
from support import MULTI_CELL, TRAFFIC_V1, assert_same, get_small_options, make_small

needs_sionna = pytest.mark.skipif(not find_spec("sionna"), reason="It needs the sionna extra.")
needs_pettingzoo = pytest.mark.skipif(not find_spec("pettingzoo"), reason="It needs that extra.")


def drop_users(network_count=1, model="rays", **options):
    config, source = MultiCellConfig(channel_model=model, **options), NETWORK_SOURCES[model]()
    streams = Streams.of([Episode(seed) for seed in range(network_count)], "channel")
    return config, source, source.drop_users(config, streams)


@pytest.mark.parametrize("site_count", [1, 3, 7, 19])
def test_users_have_the_gains_of_the_nearest_images_and_their_strongest_cell(site_count):
    config, _, (positions_m, snrs) = drop_users(num_sites=site_count, num_users=2, shadowing_db=0)
    sites_m = config.layout.sites_m
    assert (snrs[0].argmax(axis=1) == np.arange(3 * site_count).repeat(2)).all()
    for position_m, user_snrs in list(zip(positions_m[0], snrs[0], strict=True))[::site_count]:
        links = itertools.product(sites_m, range(3))
        expected = [plain.compute_link(position_m, *link, config)[0] for link in links]
        np.testing.assert_allclose(user_snrs, expected)
    # With their images, the sites fill the lattice: no two coincide.
    distances_m = np.abs(config.layout.find_offsets(sites_m))
    assert (distances_m[~np.eye(site_count, dtype=bool)] > 399.99).all()


def test_users_are_uniform_and_a_sites_cells_share_their_shadowing():
    config, _, (positions_m, snrs) = drop_users(num_users=200, min_distance_m=100)
    distances_m, directions = config.layout.find_polar_coordinates(positions_m[0])
    nearest_m, site_area = distances_m.min(axis=1), 400**2 * math.sqrt(3) / 2 - np.pi * 100**2
    assert nearest_m.min() >= 100
    assert np.mean(nearest_m < 170) == pytest.approx(
        np.pi * (170**2 - 100**2) / site_area, abs=0.04
    )
    pattern_db = np.minimum(12 * (np.degrees(directions) / 65) ** 2, 30)
    shadowing_db = 10 * np.log10(snrs[0] * (distances_m / 178.5) ** 3.5) - 15 + pattern_db
    by_site = shadowing_db.reshape(-1, 3, 3)
    assert np.ptp(by_site, axis=2).max() < 1e-9
    assert np.std(by_site[:, 0, 0] - by_site[:, 1, 0]) == pytest.approx(6 * math.sqrt(2), rel=0.06)


def test_each_link_has_its_own_rays_with_its_power_and_direction():
    config, source, (positions_m, snrs) = drop_users(num_users=12, angle_spread_deg=0)
    source.select_links(np.broadcast_to(np.arange(9), snrs.shape))
    h = source.at(7, np.arange(snrs.size)).astype(complex) / np.sqrt(snrs).reshape(-1, 1, 1)
    assert power(h).mean() == pytest.approx(1, abs=0.05)
    by_link = h[:, 0, 0].reshape(-1, 9)
    assert np.abs(np.corrcoef(by_link.T) - np.eye(9)).max() < 0.35
    links = itertools.product(positions_m[0, :3], config.layout.sites_m, range(3))
    sines = np.sin(np.radians([plain.compute_link(*link, config)[1] for link in links]))
    np.testing.assert_allclose(h[:27, 0, 1] / h[:27, 0, 0], np.exp(1j * np.pi * sines), atol=1e-3)


@pytest.mark.parametrize(("subbands", "antennas"), [(1, 1), (8, 16), (11, 37)])
def test_selected_rays_add_up_as_the_formula_says(subbands, antennas):
    rays, rng = np.zeros((5, 7), RAY), np.random.default_rng(0)
    for name in RAY.names:
        rays[name] = rng.uniform(-0.5, 0.5, rays.shape)
    actual = sum_selected_rays(rays, np.array([4, 1]), 900_001, subbands, antennas)
    expected = plain.sum_rays(rays[[4, 1]], 900_001, subbands, antennas)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


class Periodic:
    """Each user gets a packet in every fifth slot."""

    delay_budget_ms = 4

    def reset(self, config, users, offered_mbps, rng):
        pass

    def packets(self, start_ms, end_ms):
        user, slot = np.indices((3, 12)).reshape(2, -1)
        return user, (5 * slot + user) / 2, 1500 + 2500 * user


@pytest.mark.parametrize(("exact_interferers", "precoder"), [(8, "zf"), (2, "rzf")])
def test_the_plain_version_agrees_in_every_slot_on_three_sites(exact_interferers, precoder):
    sizes = {"num_users": 3, "num_subbands": 2, "num_antennas": 4, "shadowing_db": 0}
    link = {"exact_interferers": exact_interferers, "precoder": precoder, "csi_error_db": None}
    env = gym.make(MULTI_CELL, traffic=Periodic(), warmup_ms=2, speed_kmh=10, **sizes, **link)
    observation, _ = env.reset(seed=7)
    config, rng = env.unwrapped.config, np.random.default_rng(0)
    network = env.unwrapped._simulator.cells._channels
    links = itertools.product(
        network.drop.positions_m[0], 400 * np.array([0, 1, plain.TURN]), range(3)
    )
    snrs = np.array([plain.compute_link(*link, config)[0] for link in links]).reshape(9, 3, 9)
    ranking = np.argsort(-snrs, axis=2, kind="stable")[..., : 1 + exact_interferers]
    rays = network._source.rays.reshape(*ranking.shape, -1)
    cells = [Cell([8] * 3, config) for _ in range(9)]
    draws = [CellEpisode(7, cell=cell).generator("blocks") for cell in range(9)]
    idle_count = 0
    for slot in range(45):
        arrivals = [(user, 1500 + 2500 * user) for user in range(3) if slot % 5 == user]
        observed = [cell.open(arrivals) for cell in cells]
        for key in observed[0].keys() & observation.keys():
            assert np.allclose(observation[key], [o[key] for o in observed], 1e-3, 1e-5), (
                key,
                slot,
            )
        estimates = as_complex(observation["channel"])
        if slot % 10 == 0:
            np.testing.assert_allclose(
                estimates, plain.sum_rays(rays[:, :, 0], slot - 2, 2, 4), 1e-3
            )

        asked, levels = rng.random((9, 3, 2)) < rng.random((9, 1, 1)), rng.integers(4, size=(9, 3))
        observation, reward, _, _, info = env.step(np.dstack([asked, levels]).ravel())
        served = asked & np.array([o["eligible"] for o in observed])[..., None]
        idle_count += served.any() and not served.any(axis=(1, 2)).all()
        h = plain.sum_rays(rays, slot, 2, 4)
        channels = {i: dict(zip(ranking[i], h[i], strict=True)) for i in np.ndindex(9, 3)}
        other_cells = plain.compute_interference(served, estimates, channels, snrs, config)
        backoff_db = np.array(config.backoff_levels_db)[levels]
        by_cell = zip(
            cells, served, backoff_db, estimates, h[:, :, 0], other_cells, draws, strict=True
        )
        outcomes = [cell.send(*inputs, draw.random(3)) for cell, *inputs, draw in by_cell]
        delivered, timely, lost = np.concatenate(outcomes, axis=1)
        hertz_seconds = SLOT_S * SUBBAND_HZ * 2
        assert_same([info["timely_bits"], info["lost_bits"]], [timely, lost])
        assert_same(info["rates"], delivered / hertz_seconds, 1e-9)
        assert_same(info["cell_reward"], timely.reshape(9, 3).sum(axis=1) / hertz_seconds, 1e-9)
        assert reward == pytest.approx(timely.sum() / 9 / hertz_seconds)
        assert info["layers"] == pytest.approx(served.sum() / 18)
    # The network's metrics are those of one cell that had all its users.
    pooled = Cell([8] * 27, config)
    pooled.slot = 45
    for name in ("closed", "queues", "first_failures"):
        setattr(pooled, name, [item for cell in cells for item in getattr(cell, name)])
    for key, value in pooled.scores().items():
        assert info[key] == pytest.approx(value), key
        assert info[f"cell_{key}"][4] == pytest.approx(cells[4].scores()[key]), key
    delays_ms, counts = env.unwrapped.read_histograms()["packet_delay_ms"]
    assert counts.sum() == info["counted_packets"]
    assert counts[0] @ np.minimum(delays_ms, 4) / counts.sum() == pytest.approx(info["delay_ms"])
    assert 0.1 < info["lost_share"] < 0.9 and observation["interference"].max() > 1 and idle_count


class OneCell:
    """The channels of one cell of a running network."""

    def __init__(self, network, cell):
        self.rays = network.unwrapped._simulator.cells._channels._source.rays[6 * cell :][:6]

    def reset(self, config, streams):
        pass

    def at(self, slot, users):
        return sum_selected_rays(self.rays, np.arange(6), slot, 3, 4)[None]


def test_without_interference_each_cell_is_the_single_cell():
    timing = {"horizon": 30, "delay_budget_ms": 3}
    network = make_small(MULTI_CELL, inter_cell_interference=False, **timing)
    actions = sample_actions(network.action_space, 30)
    first, _ = network.reset(seed=5)
    steps = [network.step(action) for action in actions]
    for cell in range(3):
        env = make_small(TRAFFIC_V1, channel_model=OneCell(network, cell), **timing)
        env.unwrapped.order_episode(CellEpisode(5, cell=cell))
        assert_same(env.reset()[0], {key: values[cell] for key, values in first.items()})
        for action, (observation, *_, info) in zip(actions, steps, strict=True):
            expected, reward, _, _, expected_info = env.step(action.reshape(3, -1)[cell])
            assert_same({key: values[cell] for key, values in observation.items()}, expected)
            for key, value in (expected_info | {"reward": reward}).items():
                assert_same(info.get(f"cell_{key}", info.get(key)).reshape(3, -1)[cell], value)
    # The switch leaves the users and their channels alone, and interference costs throughput.
    coupled = make_small(MULTI_CELL, **timing)
    assert_same(coupled.reset(seed=5)[0], first)
    assert sum(coupled.step(action)[1] for action in actions) < sum(step[1] for step in steps)


def test_every_form_of_an_action_has_the_same_effect():
    env, selected = make_small(MULTI_CELL), np.arange(18).reshape(3, 6) % 4 == 0
    requests = selected[..., None].repeat(3, axis=2)
    full = np.dstack([requests, np.full((3, 6), 2)])
    rates = []
    for action in (full.ravel(), full, full.reshape(3, -1), requests, selected, selected.ravel()):
        env.reset(seed=0)
        rates.append([env.step(action)[4]["rates"] for _ in range(4)])
    assert np.any(rates[0]) and (np.array(rates) == rates[0]).all()
    with pytest.raises(MumimoError, match=r"shape \(72,\)"):
        env.step(full[0].ravel())


@pytest.mark.parametrize("wrapper", ["BinaryAction", "PriorityAction", "SubsetAction"])
def test_a_wrapper_applies_to_each_cell(wrapper):
    network, cell = (
        getattr(wrappers, wrapper)(wrappers.ScaledFeatures(make_small(env_id)))
        for env_id in (MULTI_CELL, TRAFFIC_V1)
    )
    bare, (features, _) = make_small(MULTI_CELL), network.reset(seed=0)
    assert features.shape == (3, *cell.observation_space.shape)
    assert_same(features, cell.env.recoding.observation(bare.reset(seed=0)[0]))
    # Only the cell whose part of the action asks for users serves any.
    action = np.zeros(network.action_space.shape, network.action_space.dtype)
    action.reshape(3, -1)[1] = 1
    scheduled = np.array([network.step(action)[4]["scheduled"] for _ in range(4)])
    assert scheduled.reshape(4, 3, 6).any(axis=(0, 2)).tolist() == [False, True, False]


class WrongShape(NetworkRays):
    def at(self, slot, links):
        return super().at(slot, links)[..., 1:]


class WrongDrop(NetworkRays):
    def drop_users(self, config, streams):
        return Drop(*(values[:, 1:] for values in super().drop_users(config, streams)))


class NanInterferers(NetworkRays):
    def at(self, slot, links):
        return super().at(slot, links) * np.where(links % 3, np.nan, 1)[:, None, None]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_sites": 4}, "num_sites=4. Only 1, 3, 7 or 19 sites have a wrap-around"),
        ({"num_sites": 19, "num_users": 10**6}, "57 × 1000000 users × 4 antennas would need"),
        ({"site_distance_m": 70}, "min_distance_m=35 must be below half of site_distance_m=70"),
        ({"cell_radius_m": 100}, "cell_radius_m=100.*Set site_distance_m"),
        ({"channel_model": "cdl-a"}, "cdl-a.*rays, uma, umi"),
        ({"channel_model": "uma", "site_distance_m": 9000}, "site_distance_m .* up to 5000"),
        ({"channel_model": "uma", "shadowing_db": 3}, "shadowing_db=3.0 would be ignored"),
        ({"channel_model": "mumimo_envs.traffic.channel:Rays"}, "drop_users"),
        ({"channel_model": WrongShape}, r"must return \(links, subbands, antennas\)"),
        ({"channel_model": WrongDrop}, r"must return snrs .* \(1, 18, 3\)"),
        ({"channel_model": NanInterferers}, "gave a NaN"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(MumimoError, match=message):
        env = make_small(MULTI_CELL, **options)
        env.reset(seed=0)
        for _ in range(3):
            env.step(np.ones(18))


@needs_pettingzoo
@pytest.mark.filterwarnings("error")
def test_the_parallel_env_passes_pettingzoos_tests():
    from pettingzoo.test import parallel_api_test, parallel_seed_test

    def make_env():
        return mumimo_envs.parallel_env(MULTI_CELL, **get_small_options(MULTI_CELL))

    parallel_api_test(make_env(), num_cycles=12)
    parallel_seed_test(make_env, num_cycles=12)


@needs_pettingzoo
@pytest.mark.parametrize("neighbour_weight", [0, 0.5, 1])
def test_the_parallel_env_runs_the_episodes_of_gym_make(neighbour_weight):
    options = get_small_options(MULTI_CELL)
    env = mumimo_envs.parallel_env(MULTI_CELL, neighbour_weight=neighbour_weight, **options)
    network, cell = make_small(MULTI_CELL), make_small(TRAFFIC_V1)
    assert env.observation_space("cell_2") == cell.observation_space
    assert env.action_space("cell_2") == cell.action_space
    names = {"seed": 3, "options": {"split": "test", "episode": 2}}
    env.reset(**names)
    network.reset(**names)
    weights = neighbour_weight + (1 - neighbour_weight) * np.eye(3)
    for action in sample_actions(network.action_space, 8):
        actions = dict(zip(env.agents, action.reshape(3, -1), strict=True))
        observations, rewards, _, truncated, infos = env.step(actions)
        observation, *_, info = network.step(action)
        assert_same(observations["cell_1"], {key: v[1] for key, v in observation.items()})
        assert_same([*rewards.values()], weights @ info["cell_reward"] / weights[0].sum(), 1e-12)
        assert infos["cell_1"]["open_bits"] == info["cell_open_bits"][1]
        assert_same(env.state(), gym.spaces.flatten(network.observation_space, observation))
    assert env.state() in env.state_space and all(truncated.values()) and not env.agents


@needs_pettingzoo
def test_the_manuals_loop_runs():
    names = {}
    exec(find_python_blocks("reference/multi-cell")[0], names)
    assert names["truncated"] == {"cell_0": True, "cell_1": True, "cell_2": True}


@needs_pettingzoo
def test_the_parallel_env_refuses_bad_input():
    with pytest.raises(MumimoError, match="no axis of cells"):
        mumimo_envs.parallel_env(TRAFFIC_V1)
    with pytest.raises(MumimoError, match="neighbour_weight=2"):
        mumimo_envs.parallel_env(MULTI_CELL, neighbour_weight=2)
    env = mumimo_envs.parallel_env(MULTI_CELL, num_sites=1)
    with pytest.raises(gym.error.ResetNeeded):
        env.step({})
    env.reset(seed=0)
    with pytest.raises(MumimoError, match="missing or unknown: cell_1, cell_2"):
        env.step({"cell_0": np.zeros(8)})
    with pytest.raises(MumimoError, match=r"shape \(72,\)"):
        env.step(dict.fromkeys(env.agents, np.zeros(5)))


@needs_sionna
@pytest.mark.parametrize(("ring_count", "site_count"), [(1, 7), (2, 19)])
def test_the_wrap_around_is_that_of_sionnas_hexagonal_grid(ring_count, site_count):
    from sionna.sys import HexGrid

    grid = HexGrid(num_rings=ring_count, isd=400.0, device="cpu")
    users_m, images_m, _ = (x.numpy()[..., :2] @ [1, 1j] for x in grid(1, 1, 35.0))
    users_m = users_m.reshape(-1, 1)
    expected_m = np.sort(np.abs(users_m - images_m.reshape(len(users_m), -1)))
    # Its lattice is ours turned by 30°, and either lattice may repeat in either handedness.
    layout = MultiCellConfig(num_sites=site_count).layout
    turned_m = users_m[:, 0] * np.exp(1j * np.pi / 6)
    actual_m = (np.sort(np.abs(layout.find_offsets(x))) for x in (turned_m, turned_m.conj()))
    assert any(np.allclose(distances_m, expected_m, atol=0.01) for distances_m in actual_m)


@needs_sionna
def test_uma_users_have_their_strongest_cell_and_the_channels_that_chose_it():
    sizes = {"num_sites": 1, "num_users": 2, "num_antennas": 4, "horizon": 8}
    config, source, (positions_m, snrs) = drop_users(model="uma", indoor_share=0, **sizes)
    assert (snrs[0].argmax(axis=1) == [0, 0, 1, 1, 2, 2]).all()
    _, directions = config.layout.find_polar_coordinates(positions_m[0])
    assert np.median(np.abs(directions[range(6), [0, 0, 1, 1, 2, 2]])) < np.pi / 3
    source.select_links(np.broadcast_to(np.arange(3), snrs.shape))
    np.testing.assert_allclose(power(source._samples[0]).mean(axis=(1, 2)), snrs.ravel(), 1e-3)
    env = make_small(MULTI_CELL, channel_model="uma", **sizes)
    env.reset(seed=0)
    assert [env.step(np.ones(6)) for _ in range(8)][-1][0]["interference"].any()
