"""Running a sweep: train and score what its directory lacks, then write the tables and figures."""

import os
from collections import defaultdict
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from mumimo_envs.core.json_data import as_json
from mumimo_envs.errors import MumimoError
from mumimo_eval.reports.result_table import ResultTable
from mumimo_eval.runtime.files import hash_data
from mumimo_eval.runtime.jobs import Failure, Finished, Runner
from mumimo_eval.runtime.overrides import format_settings
from mumimo_eval.scoring.rollout import hold_out_data
from mumimo_eval.scoring.scores import ScoredPoint
from mumimo_eval.sweeps.evaluation_job import EvaluationJob, load_result, save_result, score_cell
from mumimo_eval.sweeps.networks import Job
from mumimo_eval.sweeps.plan import check_metrics, plan_sweep
from mumimo_eval.sweeps.settings import Sweep


@dataclass(frozen=True, repr=False)
class SweepReport(ResultTable):
    """What a sweep measured, what failed, and how many cells were scored now or reused."""

    #: Each cell that failed, with its error.
    failures: list[Failure]
    #: The count of cells that this call scored.
    scored: int
    #: The count of stored cells that it kept.
    reused: int

    def notes(self) -> list[str]:
        """The notes end with the cells that failed."""
        return [
            *super().notes(),
            *(f"failed: {failure.cell}: {failure.error}" for failure in self.failures),
        ]


def run_sweep(
    sweep: Sweep,
    out: str | os.PathLike[str],
    runner: Runner | None = None,
    progress: str | None = None,
    trained: str | os.PathLike[str] | None = None,
    strict: bool = True,
    reuse: bool = False,
) -> SweepReport:
    """Run or resume a sweep, and write its tables and figures.

    Args:
        sweep: What to score.
        out: The output directory, whose finished cells are kept.
        runner: Where cells run. None: on every local core.
        progress: A title for the progress bar. None: no bar.
        trained: The directory for the runs that it trains, which sweeps may share. None:
            `trained` under `out`.
        strict: If False, an agent that fits no cell fails its own cells, and does not stop the
            sweep.
        reuse: Keep stored cells and runs that involve your own code, if a replay of the first
            episode or the best validation gives the stored scores.
    """
    from mumimo_eval.sweeps import directory  # It imports pandas, TensorBoard and Matplotlib.

    cells = plan_sweep(sweep, Path(trained or Path(out, "trained")), strict)
    workers = nullcontext(runner) if runner else Runner()
    with directory.open_sweep_directory(Path(out), sweep) as store, workers as runner:
        _train_networks(cells, runner, progress, reuse)
        ready = [cell for cell in cells if cell.outcome.error is None]
        _hold_out_episodes(ready)
        counts = _score_cells(ready, store, runner, progress, reuse)
        points, failures = _collect_points(cells)
        report = SweepReport(points, (points or cells)[0].label, failures, *counts)
        directory.write_outputs(Path(out), sweep, report, failures)
    if points and not failures:  # What a wrapper reports is known only now.
        counted = {name for point in points for name in point.first.distributions}
        check_metrics(sweep, report.displays, counted)
    return report


def _train_networks(
    cells: list[EvaluationJob], runner: Runner, progress: str | None, reuse: bool
) -> None:
    """Make each trained run its cells' agent, or its failure their outcome."""
    jobs = {cell.job.directory: cell.job._replace(reuse=reuse) for cell in cells if cell.job}
    on_user_code = {path: job for path, job in jobs.items() if job.sources.has_user_code}
    todo = {path: job for path, job in jobs.items() if not job.run.is_finished(path)} | on_user_code
    if progress and jobs:
        print(f"{progress}: training {len(todo)} of {len(jobs)} runs.", flush=True)
        if not reuse and any(map(Path.exists, on_user_code)):
            print("Runs on your own code are trained again, unless you add --reuse.", flush=True)
    ends = {end.key: end for end in runner.run(Job.train, todo, progress and "training")}
    for cell in cells:
        if cell.job:
            cell.outcome = ends.get(cell.job.directory, Finished(None, cell.job.directory))
            cell.agent, cell.job = str(cell.outcome.value), None


def _hold_out_episodes(cells: list[EvaluationJob]) -> None:
    """Move all agents at the same options to episodes that none of them has trained on."""
    groups = defaultdict(list)
    for cell in cells:
        groups[repr(as_json([cell.env, cell.options]))].append(cell)
    for group in groups.values():
        with suppress(MumimoError):  # A run that has seen the episodes then fails its own cells.
            first, schemes = group[0], [cell.scheme for cell in group]
            options = hold_out_data(first.env, schemes, first.options, first.scored[2])
            for cell in group:
                cell.options = options


def _score_cells(
    cells: list[EvaluationJob], store: Path, runner: Runner, progress: str | None, reuse: bool
) -> tuple[int, int]:
    """Give each cell its outcome. Returns how many distinct ones were scored, and reused."""
    keys, jobs, outcomes, discarded, scored_count = [], {}, {}, False, 0
    for cell in cells:
        sources = cell.find_sources()
        # With the label, because two classes of a user's may have one name.
        keys.append(
            key := hash_data([cell.as_json(), sources, sources.has_user_code and cell.label])
        )
        if (stored := load_result(store, key)) and not sources.has_user_code:
            outcomes[key] = Finished(key, stored)
        else:
            jobs[key] = (cell, sources, stored if reuse else None)
            discarded |= bool(stored) and not reuse
    if progress and discarded:
        print("Cells with your own code are scored again, unless you add --reuse.", flush=True)
    for end in runner.run(score_cell, jobs, progress):
        cell, _, stored = jobs[end.key]
        if end.value:
            save_result(store, end.key, cell, end.value)
            scored_count += 1
        outcomes[end.key] = end._replace(value=end.value or stored)
    for key, cell in zip(keys, cells, strict=True):
        cell.outcome = outcomes[key]
    return scored_count, sum(end.error is None for end in outcomes.values()) - scored_count


def _collect_points(cells: list[EvaluationJob]) -> tuple[list[ScoredPoint], list[Failure]]:
    points: dict[str, ScoredPoint] = {}
    failures = []
    for cell in cells:
        label, at, seed, end = cell.label, as_json(cell.at), cell.training_seed, cell.outcome
        if end.error is None:
            point = points.setdefault(repr([label, at]), ScoredPoint(label, at, {}))
            point.scores[seed] = replace(end.value, label=label)
        else:
            words = [
                label,
                format_settings(at, "="),
                "" if seed is None else f"training seed {seed}",
            ]
            failures.append(Failure(", ".join(filter(None, words)), end.error, end.details))
    return list(points.values()), failures
