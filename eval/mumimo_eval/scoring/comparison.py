"""`evaluate` and `compare`, and the scoring step that sweeps share with them."""

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, cast

from mumimo_agents import Scheme, find_scheme
from mumimo_agents.agent import UnmeasuredError
from mumimo_envs.core.json_data import as_json
from mumimo_envs.core.make import Environment, resolve_env_id, system_and_config
from mumimo_envs.errors import MumimoError, make_unknown_name_error
from mumimo_eval.reports.result_table import ResultTable
from mumimo_eval.runtime.files import lock_new_run
from mumimo_eval.runtime.jobs import Failure, try_job
from mumimo_eval.runtime.terminal import make_progress_bar
from mumimo_eval.scoring.labels import add_error_context, get_run_directory, label_agents
from mumimo_eval.scoring.result import Result
from mumimo_eval.scoring.rollout import Evaluator, check_episodes, hold_out_data, make_evaluator
from mumimo_eval.scoring.scores import ScoredPoint
from mumimo_eval.scoring.tuning import TUNE_EPISODES, tune_for_scoring


@dataclass(frozen=True, repr=False)
class Comparison(ResultTable):
    """Results by label, all on the same channels."""

    @property
    def results(self) -> dict[str, Result]:
        """Each agent's result."""
        return {point.label: cast(Result, point.first) for point in self.points}

    def __getitem__(self, label: str) -> Result:
        if label not in self.results:
            raise make_unknown_name_error("label", label, self.results)
        return self.results[label]


class UnsavedError(OSError):
    """A finished comparison could not be saved in full. Its results are in `comparison`."""

    comparison: Comparison


class IncompleteError(MumimoError):
    """Some agents failed in mid-episode. The others' results are saved, and in `comparison`."""

    comparison: Comparison
    failures: list[Failure]


def score_agent(
    env: Environment,
    agent: Any,
    options: Mapping[str, Any],
    scored: tuple[int, int, str],
    tune: bool | None = False,
    tune_episodes: int = TUNE_EPISODES,
    evaluator: Evaluator | None = None,
    **run_options: Any,
) -> Result:
    """Tune `agent` as `tune` says, and run the `scored` (episodes, seed, split).

    `evaluator` is the untuned agent's, if the caller has one. `run_options` go to `Evaluator.run`.
    """
    tuned = tune_for_scoring(env, agent, [options], tune, tune_episodes, scored)
    if tuned or evaluator is None:
        evaluator = make_evaluator(env, Scheme(agent, tuned or {}), options)
    result, config = evaluator.run(*scored, **run_options), system_and_config(env, options)[1]
    used = {key: result.options[key] for key in result.scheme_options}
    overrides = {key: v for key, v in used.items() if v != as_json(getattr(config, key))}
    return replace(result, tuned=tuned, overrides=overrides)


def evaluate(
    env_id: Environment,
    agent: Any,
    *,
    episodes: int = 32,
    seed: int = 0,
    split: str = "test",
    env_kwargs: Mapping[str, Any] | None = None,
    agent_kwargs: Mapping[str, Any] | None = None,
) -> Result:
    """Score one agent as it is, with no tuning.

    Calls with the same `seed` and `split` see the same channels, so `Result.minus` pairs them.

    Args:
        env_id: A registered id, `module:id`, or a function that makes the environment.
        agent: A name, run directory, `Scheme`, class, object, function or SB3 model.
        episodes: How many episodes to score.
        seed: With `split`, it names the episodes.
        split: `train`, `validation` or `test`.
        env_kwargs: The environment's options.
        agent_kwargs: The agent's parameters.
    """
    check_episodes(episodes, seed, split)
    scheme = Scheme(agent).with_settings(agent_kwargs or {})
    options = hold_out_data(env_id, [scheme], env_kwargs or {}, split)
    return score_agent(env_id, scheme, options, (episodes, seed, split))


def compare(
    env_id: Environment,
    agents: Sequence[Any] | Mapping[str, Any],
    *,
    episodes: int = 32,
    seed: int = 0,
    split: str = "test",
    env_kwargs: Mapping[str, Any] | None = None,
    reference: str | None = None,
    tune: bool | None = None,
    out: str | os.PathLike[str] | None = None,
    width: float | None = None,
    caption: bool = True,
    progress: bool = False,
    skip_unmeasured: bool = False,
) -> Comparison:
    """Score agents on the same episodes. Every argument is checked before any agent is scored.

    Args:
        env_id: A registered id, `module:id`, or a function that makes the environment.
        agents: A list of what `evaluate` takes as an agent, or a dict of them by label.
        episodes: How many episodes to score.
        seed: With `split`, it names the episodes.
        split: `train`, `validation` or `test`.
        env_kwargs: The environment's options.
        reference: The label that differences are taken from. None: the first.
        tune: Whether to tune agents on validation episodes. None: where their stored values do not
            apply.
        out: A new directory for the tables, the figure and TensorBoard's events.
        width: The figure's width in inches.
        caption: Whether the figure has a title and a caption.
        progress: Whether to show progress on the terminal.
        skip_unmeasured: Leave out pretrained weights outside their measured range, in place of
            refusing them.
    """
    check_episodes(episodes, seed, split)
    if isinstance(agents, str) or not isinstance(agents, Iterable):
        raise MumimoError(f"agents must be a list or a dict, such as [{agents!r}].")
    specs = label_agents(
        agents.items() if isinstance(agents, Mapping) else ((None, a) for a in agents)
    )
    if width is not None and not 2 <= width <= 30:
        raise MumimoError(f"A figure's width must be from 2 to 30 inches, not {width!r}.")
    # Outside any error context, because a bad option is no agent's fault.
    system = system_and_config(env_id, env_kwargs or {})[0]
    # A function's name holds its state, which scoring may change.
    names = as_json({key: value for key, value in (env_kwargs or {}).items() if callable(value)})
    name = resolve_env_id(env_id)
    with nullcontext() if out is None else lock_new_run(Path(out)) as path:
        runs = {label: spec for label, spec in specs.items() if get_run_directory(spec)}
        with add_error_context(", ".join(runs)):
            # All agents move to the episodes that no run has seen, and so stay paired.
            options = hold_out_data(env_id, runs.values(), env_kwargs or {}, split)
        evaluators = {}
        for label, spec in specs.items():
            with add_error_context(label):
                try:
                    evaluators[label] = make_evaluator(env_id, spec, options)
                except UnmeasuredError as error:
                    if not skip_unmeasured:
                        raise
                    print(f"Leaving out {label}. {error}", file=sys.stderr)
        if reference not in (None, *evaluators):
            raise make_unknown_name_error("reference agent", reference, evaluators)
        points: list[ScoredPoint] = []
        failures, interrupted = [], True

        def score_label(label: str) -> None:
            bar.update(task, description=label)
            run_options: dict[str, Any] = {
                "evaluator": evaluators.pop(label),
                "picture": out is not None,
            }
            run_options["advance"] = partial(bar.advance, task) if progress else None
            scored = (episodes, seed, split)
            result = score_agent(env_id, specs[label], options, scored, tune, **run_options)
            result = replace(result, label=label, env_id=name, options=result.options | names)
            points.append(ScoredPoint(label, {}, {None: result}))

        with make_progress_bar(progress) as bar, suppress(KeyboardInterrupt):
            task = bar.add_task("", total=episodes * len(evaluators))
            for label in list(evaluators):
                _, message, details = try_job(score_label, label)
                failures += [] if message is None else [Failure(label, message, details)]
            interrupted = False
        labels = [point.label for point in points] or [*specs]
        comparison = Comparison(points, reference if reference in labels else labels[0])
        if path is not None and points:
            from mumimo_eval.reports.saving import save_comparison  # It is slow to import.

            tuned = {p.label: Scheme(specs[p.label], p.first.tuned or {}) for p in points}
            schemes = {label: find_scheme(scheme, system) for label, scheme in tuned.items()}
            try:
                save_comparison(path, comparison, schemes, env_kwargs, failures, width, caption)
            except OSError as error:
                saved = ", ".join(sorted(p.name for p in path.glob("[!.]*.*"))) or "nothing"
                unsaved = UnsavedError(f"Could not finish saving: {error}. Saved in full: {saved}.")
                unsaved.comparison = comparison
                raise unsaved from None
    if interrupted:
        raise KeyboardInterrupt
    if failures:
        incomplete = IncompleteError(
            " ".join(f"{failure.cell}: {failure.error}" for failure in failures)
        )
        incomplete.comparison, incomplete.failures = comparison, failures
        for failure in (failure for failure in failures if failure.details):
            incomplete.add_note(f"In {failure.cell}:\n{failure.details}")
        raise incomplete
    return comparison
