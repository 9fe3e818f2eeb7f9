"""Regenerate the figures on `opportunistic` in docs/results/scores.md, on test episodes.

Run `python -m benchmarks.opportunistic`, or name some of its tables. Each is written as a CSV
file, in which a column ending in `_ci` is the half-width of a 95% interval.
"""

from collections.abc import Iterator
from itertools import product
from typing import Any

from numpy.typing import ArrayLike

from benchmarks.tables import estimate_ratio, run_studies
from mumimo_agents import Scheme
from mumimo_envs.arrays import Array
from mumimo_envs.phy.precoding import PRECODERS
from mumimo_eval import Result, evaluate
from mumimo_eval.scoring.statistics import estimate_mean

Row = dict[str, Any]
SNRS_DB = (-5, 5, 20)
PAPER_SCHEMES = {
    f"{name} {precoder}": Scheme(name, options={"precoder": precoder})
    for name, precoder in product(("us-nfbt", "tpbt", "icsig"), PRECODERS)
} | {  # With no exploration term, 0.1 is the best ratio at 5 dB and 0.5 at 20 dB.
    f"us-nfbt c=0 rho={ratio} {precoder}": Scheme(
        "us-nfbt", options={"precoder": precoder, "kl_exploration": 0, "kl_keep_ratio": ratio}
    )
    for ratio, precoder in product((0.1, 0.5), PRECODERS)
}


def make_variant(
    agent: str = "battery-aware",
    parameters: dict[str, Any] | None = None,
    *,
    precoder: str = "rzf",
    **trainer: Any,
) -> Scheme:
    """`opportunistic`, with something changed."""
    options = {"beam_training": "survey", "beam_training_options": trainer, "precoder": precoder}
    return Scheme(agent, parameters or {}, options)


OURS = {f"survey {precoder}": make_variant(precoder=precoder) for precoder in PRECODERS}
OPPORTUNISTIC = "survey rzf"
ABLATIONS = {
    "opportunistic": make_variant(),
    "no hearing before scheduling": make_variant("ea-ucb"),
    "no denoise": make_variant(denoise=False),
    "no split_clusters": make_variant(split_clusters=False),
    "no wiener": make_variant(wiener=False),
    "no refine": make_variant(refine=False),
    "no repeat": make_variant(repeat=False),
    "no wiener or repeat": make_variant(wiener=False, repeat=False),
    "no later sweeps": make_variant(sweep_period=None),
    "no avoid_interference": make_variant(parameters={"avoid_interference": False}),
    "no thrift": make_variant(parameters={"thrift": 0}),
    "zf": make_variant(precoder="zf"),
    "none": make_variant(precoder="none"),
}


def evaluate_schemes(schemes: dict[str, Any], episodes: int, options: Row) -> dict[str, Result]:
    """Every scheme on the same test episodes."""
    return {
        label: evaluate("NearFieldXLMIMO-v0", scheme, episodes=episodes, env_kwargs=options)
        for label, scheme in schemes.items()
    }


def format_cells(name: str, samples: ArrayLike) -> Row:
    """A mean and its interval."""
    mean, half_width = estimate_mean(samples)
    return {name: round(mean, 2), f"{name}_ci": round(half_width, 2)}


def format_oracle_cells(reward: Array, oracle: Array) -> Row:
    """A mean reward in percent of the oracle's, and its interval."""
    percent, half_width = estimate_ratio(100 * reward, oracle)
    return {"percent_of_oracle": round(percent, 2), "percent_of_oracle_ci": round(half_width, 2)}


def measure_rewards(results: dict[str, Result]) -> dict[str, Array]:
    """Each scheme's reward in each episode."""
    return {label: result.episodes["reward"] for label, result in results.items()}


def find_best_paper_scheme(reward: dict[str, Array], precoder: str = "") -> str:
    """The label of the best on these very episodes, which can only flatter it."""
    labels = [label for label in PAPER_SCHEMES if label.endswith(f" {precoder}".rstrip())]
    return max(labels, key=lambda label: reward[label].mean())


def compare_with_baselines(results: dict[str, Result]) -> Row:
    """`opportunistic` against the best paper scheme and the oracle."""
    reward = measure_rewards(results)
    ours, baseline = reward[OPPORTUNISTIC], find_best_paper_scheme(reward)
    row = {"episodes": len(ours)} | format_cells("reward", ours) | {"rival": baseline}
    row |= format_cells("rival_reward", reward[baseline]) | format_cells(
        "lead", ours - reward[baseline]
    )
    if "oracle" in reward:
        row |= format_cells("oracle", reward["oracle"])
        row |= format_oracle_cells(ours, reward["oracle"])
    for precoder in PRECODERS:
        if f"survey {precoder}" in reward:  # Both sides held to the same precoder.
            lead = reward[f"survey {precoder}"] - reward[find_best_paper_scheme(reward, precoder)]
            row |= format_cells(f"lead_under_{precoder}", lead)
    for name, label in (("", OPPORTUNISTIC), ("rival_", baseline)):
        for metric in ("pilots", "feedback", "fairness"):
            row[name + metric] = round(results[label][metric].mean, 2)
    return row


def measure_headline() -> Iterator[Row]:
    """Every scheme under every precoder, at the defaults."""
    for snr_db in SNRS_DB:
        schemes = {"opportunistic": "opportunistic", "oracle": "oracle"} | PAPER_SCHEMES
        results = evaluate_schemes(schemes, 64, {"snr_db": snr_db})
        reward = measure_rewards(results)
        for label, result in results.items():
            row = {"snr_db": snr_db, "scheme": label} | format_cells("reward", reward[label])
            row |= format_cells("lead", reward["opportunistic"] - reward[label])
            row |= format_oracle_cells(reward[label], reward["oracle"])
            yield row | {m: round(result[m].mean, 2) for m in ("pilots", "feedback", "fairness")}


def measure_grid() -> Iterator[Row]:
    """The paper's range of users, limits and clusters."""
    names = ("num_clusters", "snr_db", "num_users", "max_scheduled")
    for values in product((1, 3), SNRS_DB, (9, 11, 14), (3, 5, 8)):
        options = dict(zip(names, values, strict=True))
        yield options | compare_with_baselines(
            evaluate_schemes(OURS | {"oracle": "oracle"} | PAPER_SCHEMES, 8, options)
        )


def measure_feedback() -> Iterator[Row]:
    """Charging every scheme for each value that a user reports."""
    for snr_db in SNRS_DB:
        free = None
        for symbols in (0, 0.5, 1, 2, 3, 4, 8, 16, 32):
            options = {"snr_db": snr_db, "feedback_symbols": symbols}
            results = evaluate_schemes({OPPORTUNISTIC: "opportunistic"} | PAPER_SCHEMES, 8, options)
            reward = measure_rewards(results)
            free = reward[find_best_paper_scheme(reward)] if free is None else free
            over_free = format_cells("lead_over_free_feedback", reward[OPPORTUNISTIC] - free)
            yield options | compare_with_baselines(results) | over_free


def measure_ablation() -> Iterator[Row]:
    """One ingredient taken out at a time."""
    for clusters, snr_db in [*product((1,), SNRS_DB), (3, -5), (3, 20)]:
        options = {"num_clusters": clusters, "snr_db": snr_db}
        reward = measure_rewards(evaluate_schemes(ABLATIONS, 16, options))
        for label, values in reward.items():
            change = format_cells("change", values - reward["opportunistic"])
            yield options | {"variant": label} | format_cells("reward", values) | change


if __name__ == "__main__":
    run_studies(
        "opportunistic",
        __doc__,
        [measure_headline, measure_grid, measure_feedback, measure_ablation],
    )
