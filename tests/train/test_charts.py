"""A run's charts, as a TensorBoard that is already running reads them."""

from types import SimpleNamespace

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata

from mumimo_envs.core.make import system_and_config
from mumimo_train.progress import Progress
from mumimo_train.reports import Charts
from mumimo_train.settings import Run, Training
from mumimo_train.validation import _name_default_baselines
from support import NEAR_FIELD

TAG = "1 who wins/2 validation: E: reward"


def record_validations(directory, progress, rewards):
    run = Run("E", "ppo", "cnn", 0, Training(steps=300))
    baselines = {"pf": SimpleNamespace(means={"reward": 5.0})}
    with Charts(directory, run, progress, baselines) as charts:
        for progress.steps, reward in rewards.items():
            progress.curve.append({"step": progress.steps, "reward": reward})
            charts.add_validation(progress.curve[-1])
        charts.add_result(progress)


@pytest.mark.parametrize("is_from_release", [False, True])
def test_a_running_tensorboard_shows_a_resumed_runs_measured_points(tmp_path, is_from_release):
    directory, progress = tmp_path / "mine", Progress(chart="E")
    record_validations(directory, progress, {0: 1.0, 100: 2.0})
    for path in list(directory.rglob("events.*")) if is_from_release else ():
        ending = "row" if path.suffix == ".row" else path.suffix.removeprefix(".t")
        path.rename(path.with_name(f"events.out.tfevents.{ending}"))
    mine, baseline = (EventAccumulator(str(directory / name)).Reload() for name in ("", "pf"))
    record_validations(directory, progress, {200: 4.0, 300: 3.0})
    for run, values in ((mine, [1, 2, 4, 3]), (baseline, [5] * 4)):
        points = [(point.step, point.value) for point in run.Reload().Scalars(TAG)]
        assert points == list(zip([0, 100, 200, 300], values, strict=True))

    rows = EventAccumulator(str(directory)).Reload().PluginTagToContent("hparams")
    row = metadata.parse_session_start_info_plugin_data(rows[metadata.SESSION_START_INFO_TAG])
    assert (row.hparams["agent"].string_value, row.hparams["reward"].number_value) == ("mine", 4)


@pytest.mark.parametrize(("trainer", "name"), [("kl-ucb", "us-nfbt"), ("survey", "ea-ucb")])
def test_a_baseline_has_its_name_in_comparisons_where_it_is_the_same_agent(trainer, name):
    run = Run(NEAR_FIELD, "es", "gnn", 0, Training(), options={"beam_training": trainer})
    config = system_and_config(NEAR_FIELD, run.options)[1]
    assert _name_default_baselines(run, config) == ["staggered", name, "random"]
