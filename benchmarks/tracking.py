"""The tracking figures of docs/results/scores.md: `python -m benchmarks.tracking PART ...`.

tune     Search each scheme's parameters on validation episodes, and print them.
retune   The same for the settings of `kalman` that matter most, at each of the other conditions.
table    Every scheme on the test episodes of the defaults.
across   The trackers on the test episodes of every condition.
"""

import json
import sys
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from benchmarks.tables import RESULTS_DIRECTORY, save_table
from mumimo_agents import Scheme, find_scheme
from mumimo_envs.core.components import import_object
from mumimo_envs.near_field.beam_training import BEAM_TRAINERS, Tracker
from mumimo_envs.near_field.beam_training.tracking.predictive import Predictive
from mumimo_envs.near_field.mobility import MovingUsers
from mumimo_envs.near_field.system import TRACKING
from mumimo_eval import Result, evaluate
from mumimo_eval.scoring.statistics import estimate_mean

ENV = "NearFieldTracking-v0"
DIRECTORY = RESULTS_DIRECTORY / "tracking"
CONDITIONS: dict[str, dict[str, Any]] = {
    "defaults": {},
    "1 m/s": {"speed_mps": 1},
    "15 m/s": {"speed_mps": 15},
    "−10 dB": {"snr_db": -10},
    "10 dB": {"snr_db": 10},
    "5 users": {"num_users": 5},
    "20 users": {"num_users": 20},
    "128 antennas": {"num_antennas": 128},
    "512 antennas": {"num_antennas": 512},
}

#: Each setting's candidates in order. A leading dot marks an option of the beam trainer.
_PERIODS = (1, 2, 3, 4, 6, 9, 14, 25, 40, 70, 120)
_SNRS = (4, 6, 8, 10, 16, 20, 30, 45)
_PICKER = {
    "caution": (0.25, 0.5, 1, 2, 4),
    "hope": (0, 0.005, 0.02, 0.08),
    "staleness": (0, 0.002, 0.008, 0.03),
}
_SEARCH = {
    "precoder": ("none", "rzf"),
    ".search_period": _PERIODS,
    ".urgent_period": (2, 4, 6, 10, 16, 25),
    ".sweep_snr": _SNRS,
    ".dip": (0, 0.3, 0.5, 0.6, 0.7, 0.8, 0.9),
    ".bend_std": (0.07, 0.1, 0.14, 0.2, 0.28, 0.4),
    ".width_std": (0.15, 0.2, 0.3, 0.4, 0.6),
    ".least_snr": _SNRS,
}
_LOST = {
    ".poll_period": _PERIODS,
    ".patience": (1, 2, 3, 5, 8, 12, 20),
    ".neglect": (1, 1.5, 2, 3, 5, 8),
    ".margin": (0.5, 0.7, 0.85, 1, 1.2),
}
_AGILITY = {".agility": (0.35, 0.5, 0.7, 1, 1.4, 2)}
_BANDIT = {"precoder": ("none", "rzf"), "group_size": (3, 4, 5)}
_DISCOUNTS = (0.8, 0.9, 0.94, 0.97, 0.99, 0.997, 1)
LADDERS: dict[str, dict[str, Sequence[Any]]] = {
    "kalman": {
        ".served_std": (0.05, 0.065, 0.08, 0.1, 0.125, 0.15, 0.19, 0.25, 0.33),
        ".idle_std": (0.12, 0.18, 0.25, 0.4, 0.6, 1),
    }
    | _AGILITY
    | _SEARCH
    | _LOST
    | _PICKER,
    "neighbour": {".served_period": _PERIODS, ".idle_period": _PERIODS, ".reach": (1, 2, 3)}
    | {".ring_period": _PERIODS}
    | _SEARCH
    | _LOST
    | _PICKER,
    "hierarchical": {".period": _PERIODS} | _SEARCH | _PICKER,
    "predictive": {
        ".hurdle": (0.15, 0.25, 0.35, 0.5, 0.7, 1, 1.4),
        ".idle_weight": (0.01, 0.03, 0.1, 0.2, 0.4),
        ".patience": (12, 25, 50, 100, 200, 400),
        ".turn_rate": (0.3, 0.7, 1.5, 3, 6),
        ".sounding_hurdle": (0.7, 1, 1.5, 2.2, 3.3),
    }
    | _AGILITY
    | {name: _SEARCH[name] for name in (".sweep_snr", ".dip", ".width_std", ".least_snr")}
    | _PICKER,
    "discounted-nfbt": {
        "kl_keep_ratio": (0.05, 0.1, 0.15, 0.2, 0.35, 0.5, 0.7),
        ".discount": _DISCOUNTS,
        "kl_exploration": (0, 1, 3),
        "discount": _DISCOUNTS,
    }
    | _BANDIT,
}
#: Validation episodes and their length. `predictive` keeps one setting for every condition.
_EFFORT = {"kalman": (64, 500), "predictive": (16, 250), "discounted-nfbt": (4, 500)}
_MIN_GAIN = 3e-4  # Smaller steps in the mean reward are taken for noise.
_RETUNED = ("precoder", ".served_std", ".idle_std", ".agility", ".patience", ".search_period")

_BASELINES = ("kalman", "neighbour", "hierarchical")
_SCHEMES = ("oracle", "predictive", *_BASELINES, "discounted-nfbt")
_SCHEMES += ("us-nfbt", "tpbt", "icsig", "opportunistic")
_VARIANTS: dict[str, tuple[str, dict[str, Any]]] = {
    "two-phase on five random users": ("random", {"beam_training": "two-phase"}),
    "kalman, everyone in every block": ("kalman", {".served_std": 1e-6, ".idle_std": 1e-6}),
    "predictive, no precoder": ("spaced", {"beam_training": "predictive"}),
    "predictive, never measuring its beams": ("predictive", {".sounding_hurdle": 1e9}),
}


class RecordingMobility(MovingUsers):
    """The usual model, which `Genie` can find."""

    current: RecordingMobility

    def start(self, config: Any, streams: Any, places: Any) -> None:
        """Become the model of the batch that is being played."""
        super().start(config, streams, places)
        RecordingMobility.current = self


class Genie(Predictive):
    """`predictive`, told every position and blockage for free: what perfect tracking would earn."""

    def survey(self, probe: Any, eligible: Any) -> Any:
        """Look the truth up."""
        world, config = RecordingMobility.current, self.config
        distance_m = np.abs(world.places)
        power = config.snr * config.num_antennas * (config.reference_distance_m / distance_m) ** 2
        self.locate(eligible, world.places.imag / distance_m, distance_m, power)
        self.lose(world.blocked)
        self._predict_rates(eligible)
        return Tracker.survey(self, probe, eligible)


def evaluate_scheme(
    name: str, settings: Mapping[str, Any], options: Mapping[str, Any], **how: Any
) -> Result:
    """A scheme with some settings changed."""
    named = {("beam_training_options" + k if k[0] == "." else k): v for k, v in settings.items()}
    return evaluate(ENV, Scheme(name, named), env_kwargs=options, **how)


def get_default_value(name: str, setting: str) -> Any:
    """What the scheme uses unless it is told otherwise."""
    scheme = find_scheme(name, TRACKING)
    config = TRACKING.configure(scheme.env_options({}))
    if setting[0] == ".":
        trainer = import_object(BEAM_TRAINERS[config.beam_training])
        return getattr(trainer(**config.beam_training_options), setting[1:])
    owner = config if setting in TRACKING.scheme_options else scheme.make_agent()
    return getattr(owner, setting) or (5 if setting == "group_size" else 0)


def tune_settings(
    name: str, conditions: Sequence[str], episodes: int, horizon: int, only: Sequence[str] = ()
) -> dict[str, Any]:
    """Walk each setting along its ladder while that helps, once over all. Returns the changes."""
    defaults = {setting: get_default_value(name, setting) for setting in LADDERS[name]}

    @cache
    def score(changes: tuple[tuple[str, Any], ...]) -> float:
        how = {"episodes": episodes, "split": "validation"}
        runs = (
            evaluate_scheme(name, dict(changes), CONDITIONS[c] | {"horizon": horizon}, **how)
            for c in conditions
        )
        return float(np.mean([np.log(run["reward"].mean) for run in runs]))

    best: dict[str, Any] = {}
    for setting in only or LADDERS[name]:
        ladder = LADDERS[name][setting]
        start = ladder.index(defaults[setting])
        for rungs in (ladder[start + 1 :], ladder[:start][::-1]):
            for value in rungs if setting not in best else ():
                evaluator = best | {setting: value}
                if score(tuple(evaluator.items())) < score(tuple(best.items())) + _MIN_GAIN:
                    break
                best = evaluator
    before, after = np.exp([score(()), score(tuple(best.items()))])
    print(f"{name} on {', '.join(conditions)}: {before:.2f} → {after:.2f} with {best}", flush=True)
    return best


def tune(*names: str) -> None:
    """The shipped defaults are where this search ended, started from its own results.

    `kalman` had two passes, `discounted-nfbt` two, and the others one. That of `predictive` covered
    its nine main parameters.
    """
    for name in names or LADDERS:
        conditions = ["defaults", "15 m/s", "−10 dB"] if name == "predictive" else ["defaults"]
        tune_settings(name, conditions, *_EFFORT.get(name, (16, 250)))


def retune() -> None:
    """The strongest baseline gets settings of its own for each condition. `predictive` does not."""
    chosen = {c: tune_settings("kalman", [c], 16, 250, _RETUNED) for c in list(CONDITIONS)[1:]}
    (DIRECTORY / "retuned.json").write_text(json.dumps(chosen, indent=1) + "\n")


def _make_cells(name: str, samples: Any, decimals: int = 2) -> dict[str, float]:
    mean, half_width = estimate_mean(samples)
    return {name: round(mean, decimals), f"{name}_ci95": round(half_width, decimals)}


def table() -> None:
    """The schemes, then variants that show what each idea is worth."""
    runs = {name: evaluate_scheme(name, {}, {}, episodes=32) for name in _SCHEMES}
    runs |= {
        label: evaluate_scheme(*variant, {}, episodes=32) for label, variant in _VARIANTS.items()
    }
    oracle, kalman = (runs[name].episodes["reward"] for name in ("oracle", "kalman"))
    rows = [
        {"scheme": label}
        | _make_cells("reward", run.episodes["reward"])
        | _make_cells("percent_of_oracle", 100 * run.episodes["reward"] / oracle, 1)
        | _make_cells("minus_kalman", run.episodes["reward"] - kalman)
        | {"pilots": round(run["pilots"].mean, 1), "beam_gain": round(run["beam_gain"].mean, 3)}
        for label, run in runs.items()
    ]
    save_table("tracking/schemes.csv", rows)


def across() -> None:
    """Each tracker's gap to `oracle` in percent, and its paired difference from `predictive`."""
    retuned, rows = json.loads((DIRECTORY / "retuned.json").read_bytes()), []
    for condition, options in CONDITIONS.items():
        schemes = {name: (name, {}) for name in ("oracle", "predictive", *_BASELINES)}
        schemes["kalman, retuned"] = ("kalman", retuned.get(condition, {}))
        schemes["genie"] = ("spaced", {"beam_training": Genie, "precoder": "rzf"})
        rewards = {}
        for label, scheme in schemes.items():
            watched = {"channel_model": RecordingMobility} if label == "genie" else {}
            rewards[label] = evaluate_scheme(*scheme, options | watched, episodes=16).episodes[
                "reward"
            ]
        rows += [
            {"condition": condition, "scheme": label}
            | _make_cells("reward", reward)
            | _make_cells("gap_percent", 100 * (1 - reward / rewards["oracle"]), 1)
            | _make_cells("behind_predictive", rewards["predictive"] - reward)
            for label, reward in rewards.items()
        ]
    save_table("tracking/range.csv", rows)


if __name__ == "__main__":
    for command in sys.argv[1:]:
        {command.__name__: command for command in (tune, retune, table, across)}[command]()
