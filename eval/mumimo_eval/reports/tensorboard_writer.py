"""Writing TensorBoard runs. A chart overlays every run that uses its tag."""

import io
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from PIL import Image
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams.summary_v2 import HParam, hparams_config_pb, hparams_pb
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from mumimo_envs.core.json_data import as_json
from mumimo_eval.runtime.files import hash_data, write_bytes
from mumimo_eval.runtime.locks import validate_leases

#: TensorBoard sorts groups by name, digits first, and opens the first ones.
FIRST_GROUP = "1 who wins"
_ROW_SUFFIX = ".row"


def name_chart(env_id: str, options: Mapping[str, Any]) -> str:
    """Runs share a chart only if they share the environment and the options that the user gave.

    Args:
        env_id: The environment's name.
        options: Those that change the problem.
    """
    words = [f"{key}={str(value)[-24:]}" for key, value in sorted(as_json(options).items())]
    name = " ".join([env_id.rpartition(":")[2], *words])
    if len(name) > 70 or any(len(str(value)) > 24 for value in options.values()):
        name = f"{name[:62]} ~{hash_data([env_id, as_json(options)])[:6]}"
    return name.replace("/", "_")


def _name_event_file(directory: Path, suffix: str = "") -> Path:
    """A running TensorBoard never goes back to a file whose name sorts before the one it has read.

    The "t" keeps new files after the `events.out.tfevents.row` of a run stored by 0.2.0.
    """
    directory.mkdir(parents=True, exist_ok=True)
    return directory / f"events.out.tfevents.t{time.time_ns()}{suffix}"


class EventWriter:
    """One TensorBoard run. Writes are direct, so a full disk raises here and not in a thread.

    Args:
        directory: The run's, whose path under `--logdir` is its name. It is created if need be.
        restart_at: If given, TensorBoard drops what earlier files hold from that step on.
    """

    def __init__(self, directory: Path, restart_at: int | None = None) -> None:
        self._records = RecordWriter(_name_event_file(directory).open("xb"))
        self._write(file_version="brain.Event:2")
        if restart_at is not None:
            self._write(step=restart_at, session_log=SessionLog(status=SessionLog.START))

    def add_scalars(self, values: Mapping[str, float], step: int) -> None:
        """Add a point to each tag's chart.

        Args:
            values: One number for each tag.
            step: The position on the horizontal axis.
        """
        points = [Summary.Value(tag=tag, simple_value=value) for tag, value in values.items()]
        self._write(step=step, summary=Summary(value=points))

    def add_scores(
        self, group: str, means: Mapping[str, float], step: int, headline: str | None = None
    ) -> None:
        """Add a point at `step` to the chart `group`/METRIC of each metric in `means`.

        With a `headline`, the first metric also gets a chart of that name on the first screen.
        """
        values = {f"{group}/{metric}": mean for metric, mean in means.items()}
        if headline is not None:
            first, value = next(iter(means.items()))
            values[f"{FIRST_GROUP}/{headline}: {first}"] = value
        self.add_scalars(values, step)

    def add_text(self, tag: str, markdown: str) -> None:
        """Add a Markdown note.

        Args:
            tag: The card's name, as GROUP/NAME.
            markdown: The text, with any of a user's words escaped.
        """
        self._write(summary=text_pb(tag, markdown))

    def add_image(self, tag: str, png: bytes) -> None:
        """Add a card `tag` with the contents of a PNG file.

        Args:
            tag: The card's name, as GROUP/NAME.
            png: The file's bytes.
        """
        width, height = Image.open(io.BytesIO(png)).size
        image = Summary.Image(height=height, width=width, encoded_image_string=png)
        self._write(summary=Summary(value=[Summary.Value(tag=tag, image=image)]))

    def flush(self) -> None:
        """Make what was written visible to a running TensorBoard."""
        self._records.flush()

    def _write(self, **fields: Any) -> None:
        validate_leases()
        self._records.write(Event(wall_time=time.time(), **fields).SerializeToString())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._records.close()


def write_row(
    directory: Path,
    *,
    agent: str,
    chart: str,
    score: float,
    episodes: str,
    seed: int | None,
    settings: Mapping[str, Any],
) -> None:
    """Write or replace the row in HPARAMS of the run in `directory`, once its writer is closed.

    TensorBoard takes the columns from one run, so every kind of run has the same. The score is one
    of them, since a metric's tag would put all environments on one chart.

    Args:
        directory: The run's.
        agent: The agent's label.
        chart: From `name_chart`.
        score: The mean of the metric that decides who wins.
        episodes: What that is the mean of, such as "32 test".
        seed: Of the episodes, or of the training. None: neither applies.
        settings: What the user changed, by name.
    """
    shown = " ".join(f"{key}={value}" for key, value in as_json(settings).items())
    row = {
        "agent": agent,
        "environment": chart.partition(" ")[0],
        "options": chart.partition(" ")[2],
        "reward": float(score),
        "episodes": episodes,
        "settings": shown.encode(errors="backslashreplace").decode(),  # A path need not be UTF-8.
        "seed": "" if seed is None else str(seed),
    }
    # TensorBoard merges the rows that share an id.
    name = f"{agent} {hash_data([row, str(directory.absolute())])[:6]}"
    data = io.BytesIO()
    for summary in (hparams_config_pb([HParam(key) for key in row], []), hparams_pb(row, name)):
        RecordWriter(data).write(Event(wall_time=time.time(), summary=summary).SerializeToString())
    previous_rows = list(directory.glob(f"events.out.tfevents*{_ROW_SUFFIX}"))
    write_bytes(_name_event_file(directory, _ROW_SUFFIX), data.getvalue())
    for path in previous_rows:  # A running TensorBoard would stop at a file that was deleted.
        write_bytes(path, b"")
