"""The manual's generated tables follow their CSV files and configs."""

import runpy

import pytest

from doc_examples import ROOT
from mumimo_envs.core.options import Count, Several, options

GENERATOR = runpy.run_path(str(ROOT / "docs" / "generate.py"))
SCORES = """agent,snr_db,metric,mean,ci95
pf,0,reward,1.26,0.11
pf,0,fairness,0.9,0.01
pf,5,reward,2,0.2
gnn,5,reward,3,0.3
gnn,0,reward,,
"""


@options
class Base:
    #: Users in the cell.
    num_users: Count = 4
    #: Distances, as |x|,
    #: in metres.
    distances_m: Several[float] | None = (1.0, 2.5)


@options
class Larger(Base):
    num_users: Count = 8


@options
class Undocumented(Base):
    rank: int = 1


@pytest.fixture
def render_table(tmp_path, monkeypatch):
    (tmp_path / "scores.csv").write_text(SCORES)
    monkeypatch.setattr("pkgutil.resolve_name", lambda name: globals()[name.partition(":")[2]])

    def render(marker):
        (tmp_path / "page.md").write_text(f"Before.\n\n<!-- {marker} -->\n| stale |\n\nAfter.\n")
        lines = GENERATOR["render_page"](tmp_path / "page.md").splitlines()
        assert lines[:3] + lines[-2:] == ["Before.", "", f"<!-- {marker} -->", "", "After."]
        return lines[3:-2]

    return render


def test_every_generated_file_is_current():
    files = GENERATOR["render_files"]()
    stale = [path for path, text in files.items() if path.read_text(encoding="utf-8") != text]
    assert stale == [], "Run `python docs/generate.py`."


def test_a_heading_with_a_field_pivots_in_the_order_of_the_filter(render_table):
    columns = '"SNR: {snr_db}" "{agent}: {mean:.1f} ± {ci95:.1f}"'
    assert render_table(f"table scores.csv metric=reward agent=gnn|pf {columns}") == [
        "| SNR | gnn | pf |",
        "|---|---|---|",
        "| 5 | 3.0 ± 0.3 | 2.0 ± 0.2 |",
        "| 0 |  | 1.3 ± 0.1 |",
    ]


def test_options_have_their_types_defaults_and_comments(render_table):
    assert render_table("options test:Larger")[2:] == [
        "| `num_users` | int | `8` | Users in the cell. |",
        r"| `distances_m` | tuple, None | `1,2.5` | Distances, as \|x\|, in metres. |",
    ]
    assert render_table("options test:Larger base=test:Base")[::2] == [
        "| Option | Default |",
        "| `num_users` | `8` |",
    ]


@pytest.mark.parametrize(
    ("marker", "cause"),
    [
        ('table scores.csv "SNR: {snr_db}" "{agent}: {mean}"', "both '1.26' and '0.9'"),
        ('table scores.csv agent=pf|sus "SNR: {snr_db}"', "agent='sus'"),
        ('table absent.csv "SNR: {snr_db}"', "absent.csv"),
        ("options test:Undocumented", "'rank'"),
    ],
)
def test_an_ambiguous_or_incomplete_table_is_refused(render_table, marker, cause):
    with pytest.raises(ValueError, match=cause):
        render_table(marker)
