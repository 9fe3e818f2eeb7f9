"""The weights that ship with the package."""

import inspect
import json
import re
import shlex
from itertools import combinations

import numpy as np
import pytest

from doc_examples import ROOT
from mumimo_agents import find_scheme
from mumimo_agents.neural.policies import get_network_class
from mumimo_agents.neural.shipped import Pretrained
from mumimo_agents.runs.weights_file import read_weights
from mumimo_agents.systems import get_profile
from mumimo_envs.core.json_data import as_json
from mumimo_envs.core.make import system_and_config
from mumimo_envs.core.options import get_field_defaults
from mumimo_envs.errors import MumimoError
from mumimo_envs.phy.combining import BEAMFORMERS
from mumimo_eval import evaluate
from mumimo_eval.commands.scenarios import DIRECTORY as SCENARIOS
from mumimo_eval.sweeps import read_sweep
from mumimo_train.checkpoints import describe
from mumimo_train.cli import _make_parser, _resolve, main
from mumimo_train.presets.files import read_preset
from support import (
    MULTI_CELL,
    NEAR_FIELD,
    RAY_DOPPLER,
    RAYLEIGH,
    RECORDED,
    TRACKING,
    TRAFFIC_V1,
    get_small_options,
    read_rows,
)

RESULTS = ROOT / "docs" / "results"
RANGES = RESULTS / "conformer" / "ranges.csv"


def measure_rewards(env_id, agents, episodes=2, **options):
    results = (evaluate(env_id, agent, episodes=episodes, env_kwargs=options) for agent in agents)
    return [result["reward"].mean for result in results]


def choose_weights(env_id, name, options):
    """The weights that an agent takes for these options."""
    system, _ = system_and_config(env_id, options)
    scheme = find_scheme(name, system)
    return scheme.make_agent().choose(system_and_config(env_id, scheme.env_options(options))[1])


@pytest.mark.parametrize("beamformer", BEAMFORMERS)
def test_ia_conformer_beats_pf_at_a_size_it_never_trained_on(beamformer):
    options = {"num_users": 50, "horizon": 100, "beamformer": beamformer}
    pf, network = measure_rewards(RAY_DOPPLER, ["pf", "ia-conformer"], **options)
    assert network > pf


@pytest.mark.parametrize(("env_id", "share"), [(RAYLEIGH, 0.85), (RAY_DOPPLER, 0.7)])
def test_conformer_comes_near_pf(env_id, share):
    pf, network = measure_rewards(env_id, ["pf", "conformer"], horizon=100)
    assert network > share * pf


def test_near_field_networks_keep_up_with_the_schedulers_on_their_trainers():
    agents = ["ea-ucb", "conformer", "opportunistic", "ia-conformer"]
    bandit, conformer, opportunistic, aware = measure_rewards(NEAR_FIELD, agents, snr_db=5)
    assert conformer > bandit + 5
    assert aware > 0.98 * opportunistic


def test_every_measured_point_is_good_or_refused():
    accepted = set()
    for row in read_rows(RANGES):
        try:
            assert (
                choose_weights(row["env"], row["agent"], json.loads(row["options"]))
                == row["weights"]
            )
        except MumimoError:
            continue
        bar = 0.7 if (row["agent"], row["rival"]) == ("conformer", "pf") else 0.96
        assert float(row["over_first"]) > bar, row
        assert float(row["reward"]) > float(row["random_reward"]), row
        accepted.add((row["agent"], row["weights"]))
    assert len(accepted) == 8


def test_the_manual_gives_the_settings_of_every_pretrained_conformer():
    covered = set()
    for row in read_rows(RESULTS / "pretrained.csv"):
        if row["agent"] in ("conformer", "ia-conformer"):
            line = row["arguments"]
            run = _resolve(_make_parser().parse_args(shlex.split(line)), {}, None, None)
            expected = describe(run)
            name = choose_weights(run.env, run.policy, run.options)
            path = Pretrained(expected["system"], run.policy).get_path(name)
            stored = read_weights(path)[1]
            parameters = inspect.signature(get_network_class(run.policy).__init__).parameters
            for key, value in run.policy_options.items():
                assert stored["policy_options"].get(key, parameters[key].default) == value, line
            for key in ("env_id", "algo", "seed", "mix"):
                assert stored[key] == expected[key], line
            training = as_json(get_field_defaults(run.training)) | stored["training"]
            assert expected["training"].items() <= training.items(), line
            assert stored["options"].items() <= expected["options"].items(), line
            covered.add(path)
    files = [path for each in covered for path in each.parent.glob("*conformer-*")]
    assert covered == {path for path in files if not path.name.startswith("graph-")}


def test_manual_lists_every_pretrained_file():
    listed = [f"{row['agent']}-{row['weights']}" for row in read_rows(RESULTS / "pretrained.csv")]
    files = (ROOT / "agents").rglob("weights/*.safetensors")
    assert sorted(listed) == sorted(path.stem for path in files)


@pytest.mark.parametrize(
    ("env_id", "name", "options", "cause"),
    [
        (RAYLEIGH, "conformer", {"num_users": 12}, "num_users=12.*from 30 to 70"),
        (RAYLEIGH, "ia-conformer", {"num_antennas": 4, "beamformer": "mrc"}, "num_antennas=4"),
        (RAYLEIGH, "ia-conformer", {"snr_db": 30}, "snr_db=30"),
        (RAYLEIGH, "ia-conformer", {"csi_delay": 2}, "csi_delay=2"),
        (RAY_DOPPLER, "conformer", {"num_paths": 2}, "num_paths=2"),
        (RECORDED, "ia-conformer", get_small_options(RECORDED), "mumimo-train RecordedMUMIMO-v0"),
        (NEAR_FIELD, "conformer", {"battery_j": None}, "battery_j=None"),
    ],
)
def test_what_was_not_measured_is_refused(env_id, name, options, cause):
    with pytest.raises(MumimoError, match=cause):
        choose_weights(env_id, name, options)


@pytest.mark.parametrize("name", ["gnn", "graph-conformer"])
def test_node_networks_have_weights_in_every_standard_scenario_and_midway_between_two(name):
    for env_id in (NEAR_FIELD, TRACKING, RAYLEIGH, RAY_DOPPLER):
        defaults = vars(system_and_config(env_id, {})[1])
        points = [read_sweep(path).set for path in (SCENARIOS / "v1" / env_id).glob("*.toml")]
        assert len(points) >= 5
        for first, second in combinations(points, 2):
            midpoint = {
                key: (value + defaults[key]) // 2
                for key, value in second.items()
                if isinstance(value, int) and defaults[key] is not None
            }
            assert choose_weights(env_id, name, second | midpoint | first)
        assert all(choose_weights(env_id, name, options) for options in points)


@pytest.mark.parametrize(
    ("env_id", "expected"), [(TRAFFIC_V1, ["mixed"] * 7), (MULTI_CELL, ["multi-cell"] * 5)]
)
def test_gnn_has_weights_in_every_standard_scenario_of_traffic(env_id, expected):
    paths = (SCENARIOS / "v2" / env_id).glob("*.toml")
    assert [choose_weights(env_id, "gnn", read_sweep(path).set) for path in paths] == expected


@pytest.mark.parametrize(
    ("env_id", "options", "expected"),
    [
        (NEAR_FIELD, {"num_users": 7, "snr_db": 5}, "5-db"),
        (NEAR_FIELD, {"num_users": 7, "snr_db": 10}, "mixed"),
        (NEAR_FIELD, {"num_users": 12, "snr_db": 20}, "mixed"),
        (TRACKING, {"min_speed_mps": 10, "max_speed_mps": 15, "horizon": 5000}, "mixed"),
        (TRACKING, {"num_antennas": 512}, "mixed"),
        (RAYLEIGH, {"beamformer": "mrc", "num_users": 70}, "matched"),
        (RAYLEIGH, {"num_antennas": 64, "num_users": 200, "horizon": 2000}, "mu-mimo"),
    ],
)
def test_gnn_accepts_the_ranges_of_earlier_releases(env_id, options, expected):
    assert choose_weights(env_id, "gnn", options) == expected


def test_the_manual_gives_the_preset_of_every_pretrained_node_network():
    page = (RESULTS / "scores.md").read_text("utf-8")
    rows = re.findall(r"`([\w-]+)` \| `(\S+) --policy (\S+) --preset (\S+)`", page)
    assert len(rows) >= 8
    for name, env_id, policy, preset_name in rows:
        profile = get_profile(system_and_config(env_id, {})[1]).name
        saved = read_weights(Pretrained(profile, policy).get_path(name))[1]
        preset = read_preset(preset_name)
        layers = preset.layers({"network": policy})
        expected = {key: value for layer in layers for key, value in layer["train"].items()}
        assert (saved["env_id"], saved["mix"]) == (env_id, preset.mix)
        assert {key: saved["training"][key] for key in expected} == expected


@pytest.mark.parametrize(
    ("env_id", "heuristic", "episodes", "options"),
    [
        (NEAR_FIELD, "staggered", 4, {"num_users": 14, "num_antennas": 128}),
        (TRACKING, "kalman", 4, {"num_antennas": 128, "speed_mps": 15, "horizon": 200}),
        (RAYLEIGH, "jain-search", 2, {"num_users": 40, "num_antennas": 4, "horizon": 300}),
    ],
)
def test_node_networks_are_level_with_the_heuristic(env_id, heuristic, episodes, options):
    agents = [heuristic, "gnn", "graph-conformer"]
    expected, *rewards = measure_rewards(env_id, agents, episodes, **options)
    assert min(rewards) > 0.99 * expected


def test_named_weights_run_anywhere():
    options = {"num_antennas": 4, "beamformer": "mrc", "horizon": 20}
    settings = {"episodes": 2, "env_kwargs": options}
    right, wrong, searched = (
        evaluate(RAYLEIGH, "ia-conformer", agent_kwargs=parameters, **settings)["reward"].mean
        for parameters in ({"weights": "mrc"}, {"weights": "zf"}, {"weights": "mrc", "starts": 32})
    )
    assert len({right, wrong, searched}) == 3
    assert right > measure_rewards(RAYLEIGH, ["random"], **options)[0]
    with pytest.raises(MumimoError, match="Did you mean 'mrc'"):
        evaluate(RAYLEIGH, "ia-conformer", agent_kwargs={"weights": "mcr"}, **settings)


def test_the_refusals_command_trains_a_network_for_those_very_options(tmp_path):
    options = {"num_users": 6, "num_antennas": 4, "horizon": 5, "csi_error_db": -10.0}
    with pytest.raises(MumimoError, match="mumimo-train RayDopplerMUMIMO-v0") as error:
        evaluate(RAY_DOPPLER, "conformer", env_kwargs=options)
    flags = shlex.split(str(error.value).partition("mumimo-train ")[2])
    main([*flags, "train.baselines=random", "--steps", "1", "--out", str(tmp_path)])
    trained = read_weights(tmp_path / "best.safetensors")[1]
    assert trained["policy"] == "conformer" and options.items() <= trained["options"].items()
    scored = evaluate(RAY_DOPPLER, tmp_path, episodes=8, split="validation", env_kwargs=options)
    best = max(float(row["reward"]) for row in read_rows(tmp_path / "curve.csv"))
    np.testing.assert_allclose(scored["reward"].mean, best, rtol=1e-4)
