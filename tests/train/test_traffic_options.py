"""Traffic's derived and unused options in sweeps, mixes and stored runs."""

import json
import shutil
from pathlib import Path

import pytest

from mumimo_agents.runs.weights_file import encode_weights, read_weights
from mumimo_eval.cli import main
from mumimo_train import train
from support import TRAFFIC, read_rows

STORED_RUN = Path(__file__).parents[1] / "stored" / "v2" / "es-traffic"
SWEEP = f"""
env = "{TRAFFIC}"
agents = ["random"]
episodes = 2
tune = false
set = {{ num_users = 4, horizon = 40 }}
grid = {{ traffic = ["xr", "full-buffer"], offered_mbps = [1, 2] }}
"""
pytestmark = pytest.mark.usefixtures("user_directory")


def read_run_file():
    return json.loads(Path("run/run.json").read_bytes())


@pytest.mark.usefixtures("skip_rendering")
def test_a_sweep_may_vary_an_option_that_only_some_points_read():
    Path("study.toml").write_text(SWEEP)
    main(["sweep", "study.toml", "--out", "sweep", "--workers", "0"])
    for traffic, distinct_count in (("xr", 2), ("full-buffer", 1)):
        points = read_rows("sweep/summary.csv", traffic=traffic, metric="reward")
        assert len(points) == 2 and len({point["mean"] for point in points}) == distinct_count


def test_a_mix_may_share_an_option_that_only_some_members_read():
    Path("mix.toml").write_text('[[mix]]\nslot_ms = 1\n[[mix]]\ntraffic = "ftp"\n')
    options = {"num_users": 4, "horizon": 8, "jitter_ms": 1, "file_megabytes": 0.001}
    settings = {"num_envs": 4, "validations": 1, "validation_episodes": 2, "baselines": ()}
    train(TRAFFIC, "es", "gnn", "run", steps=32, preset="mix.toml", env_kwargs=options, **settings)
    trained_on = read_run_file()["trained_on"]
    values = [(o["jitter_ms"], o["file_megabytes"], o["subband_symbols"]) for o in trained_on]
    assert values == [(1, 0.5, 3744), (2, 0.001, 1872)]
    train(TRAFFIC, out="run", resume=True, steps=128)
    assert read_run_file()["trained_on"] == trained_on


def test_a_run_resumes_with_options_that_only_0_2_0_accepted():
    checkpoint = shutil.copytree(STORED_RUN, Path("run")) / "last.safetensors"
    tensors, description = read_weights(checkpoint)
    description["options"] |= {"slot_ms": 0.25, "file_megabytes": 1.0}
    checkpoint.write_bytes(encode_weights(tensors, description))
    train(TRAFFIC, out="run", resume=True)
    assert read_run_file()["options"]["subband_symbols"] == 936
    assert read_weights(checkpoint)[1]["progress"]["steps"] > description["progress"]["steps"]
