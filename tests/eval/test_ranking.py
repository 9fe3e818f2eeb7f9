"""The first card in TensorBoard: who wins, by paired differences."""

import numpy as np
import pytest
from matplotlib.figure import Figure

from mumimo_eval.reports.ranking import draw_ranking, format_verdict
from mumimo_eval.reports.result_table import ResultTable
from mumimo_eval.reports.saving import save_charts
from mumimo_eval.scoring.metrics import Display
from mumimo_eval.scoring.scores import ScoredPoint, Scores

SHARED = np.array([10.0, 20, 30])  # The episodes differ far more than the agents do.


def make_points(**rewards):
    def make_scores(values):
        episodes, displays = {"reward": np.array(values)}, {"reward": Display("reward", 1)}
        return Scores("E", 0, "test", {}, episodes, displays, {}, np.empty((len(values), 0)))

    return [ScoredPoint(name, {}, {None: make_scores(values)}) for name, values in rewards.items()]


@pytest.mark.parametrize(
    ("rewards", "verdict"),
    [
        ({"a": SHARED, "b": SHARED + 1}, "b wins"),
        ({"a": SHARED, "b": [13, 19, 30], "c": SHARED - 9}, "b and a tie"),
        ({"a": SHARED, "b": SHARED - 0.1, "c": [1, 29, 20]}, "a and c tie"),
        ({"a": SHARED, "b": SHARED}, "a and b tie"),
        ({"a": [1.0], "b": [2.0]}, "b leads, with too few samples for an interval"),
        ({"a": SHARED}, "a"),
    ],
)
def test_the_verdict_rests_on_paired_intervals(rewards, verdict):
    assert format_verdict(make_points(**rewards), "reward") == verdict


def test_the_picture_lists_the_best_first_with_intervals(monkeypatch):
    drawn = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: drawn.append(figure))
    draw_ranking(make_points(a=SHARED, b=SHARED + 1), "reward", "note")
    texts = [text.get_text() for text in drawn[0].axes[0].texts]
    assert texts[3:] == ["b", "21.0 ± 24.8", "", "a", "20.0 ± 24.8", "-1.0 ± 0.0"]


def test_a_label_never_takes_the_name_of_a_file(tmp_path):
    points = make_points(**{"summary.csv": SHARED, "a.tfevents.b": SHARED})
    save_charts(tmp_path, ResultTable(points, "summary.csv"), {}, {})
    assert {path.name for path in tmp_path.glob("*/")} == {"summary.csv~0", "a._.b~1"}
