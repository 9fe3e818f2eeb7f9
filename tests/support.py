"""Small versions of every environment, and the helpers that several test files share."""

import csv
from pathlib import Path

import gymnasium as gym
import numpy as np

import mumimo_envs
from mumimo_envs.testing import assert_same, get_row  # noqa: F401 (Most tests want these too.)

NEAR_FIELD = "NearFieldXLMIMO-v0"
RAYLEIGH = "RayleighMUMIMO-v0"
RAY_DOPPLER = "RayDopplerMUMIMO-v0"
RECORDED = "RecordedMUMIMO-v0"
TRAFFIC = "TrafficMUMIMO-v0"
TRAFFIC_V1 = "TrafficMUMIMO-v1"
MULTI_CELL = "MultiCellMUMIMO-v0"
RECORDED_TRAFFIC = "RecordedTrafficMUMIMO-v0"
TRACKING = "NearFieldTracking-v0"
#: Traffic's four ids combine two links with two channel sources, so two of them cover all four.
#: A network's arrays have an axis of cells, so `test_multi_cell*.py` run those tests for it.
COVERED_IDS = (TRAFFIC, "RecordedTrafficMUMIMO-v1", MULTI_CELL)
ENV_IDS = [env_id for env_id in mumimo_envs.list_env_ids() if env_id not in COVERED_IDS]
MU_MIMO_IDS = (RAYLEIGH, RAY_DOPPLER, RECORDED)


def draw_complex_normal(rng, *shape):
    values = rng.standard_normal(shape) + 1j * rng.standard_normal(shape)
    return (values / np.sqrt(2)).astype(np.complex64)


def get_small_options(env_id, **options):
    """Keywords for a quick version of any registered environment, with `options` on top."""
    antennas = 32 if env_id in (NEAR_FIELD, TRACKING) else 4
    options = {"num_users": 6, "num_antennas": antennas, "horizon": 8, **options}
    if env_id == MULTI_CELL:
        return get_small_options(TRAFFIC, **{"num_sites": 1, **options})
    if env_id.startswith("Traffic"):  # At the usual frame rate, so few slots may hold no packet.
        traffic = {"frames_per_second": 2000, "offered_mbps": 10, "warmup_ms": 0}
        return {**traffic, "num_subbands": 3, **options}
    if env_id.startswith("RecordedTraffic"):
        options = get_small_options(TRAFFIC, **options)
        sizes = 12 * options["num_users"], options["num_subbands"], options.pop("num_antennas")
        channels = draw_complex_normal(np.random.default_rng(0), 100, *sizes)
        return {"channels": channels, "axes": "time,user,subcarrier,antenna", **options}
    if env_id == TRACKING:
        options = {"snr_db": 10, **options}
    if env_id in (NEAR_FIELD, TRACKING):
        # A low carrier puts users in the near field of even a small array.
        return {"max_scheduled": min(4, options["num_antennas"]), "carrier_ghz": 3.0, **options}
    if env_id == RECORDED:
        # Ten times the users and more, so that each split has its own and episodes differ.
        shape = (400, 12 * options["num_users"], options.pop("num_antennas"))
        channels = draw_complex_normal(np.random.default_rng(0), *shape)
        return {"channels": channels, "axes": "time,user,antenna", **options}
    return options


def make_small(env_id, **options):
    return gym.make(env_id, **get_small_options(env_id, **options))


def make_small_vec(env_id, row_count, **options):
    return gym.make_vec(env_id, num_envs=row_count, **get_small_options(env_id, **options))


def draw_actions(*shape, seed=0):
    """0/1 requests whose density changes from step to step, so that some break the limit."""
    rng = np.random.default_rng(seed)
    return (rng.random(shape) < rng.random((*shape[:-1], 1))).astype(np.int64)


def read_rows(path, **where):
    """The rows of a CSV file whose columns have these values."""
    with Path(path).open(newline="") as file:
        return [r for r in csv.DictReader(file) if all(r[k] == v for k, v in where.items())]
