"""A disk that fills up after a comparison has been computed, and nowhere to cache kernels."""

import errno
from pathlib import Path

import numba.core.caching
import pytest

from mumimo_envs import compiled
from mumimo_eval import compare, evaluate
from mumimo_eval.cli import main
from mumimo_eval.runtime import files
from mumimo_eval.scoring.comparison import UnsavedError
from support import RAYLEIGH

pytestmark = pytest.mark.usefixtures("user_directory")


@pytest.fixture
def fill_disk_at(monkeypatch):
    def fill(name):
        write = files.write_bytes

        def fail_write(path, data):
            if path.name == name:
                raise OSError(errno.ENOSPC, "No space left on device", str(path))
            write(path, data)

        monkeypatch.setattr(files, "write_bytes", fail_write)
        monkeypatch.setattr("mumimo_envs.core.simulator.Simulator.picture", lambda *_: None)

    return fill


@pytest.mark.parametrize(
    ("name", "preserved"),
    [("episodes.csv", "nothing"), ("comparison.json", "episodes.csv, summary.csv")],
)
def test_the_command_still_prints_the_table_and_names_what_it_kept(
    name, preserved, fill_disk_at, capsys
):
    fill_disk_at(name)
    with pytest.raises(SystemExit) as exit_:
        main(f"compare {RAYLEIGH} --agents pf --episodes 2 --set horizon=3 --out out".split())
    printed = capsys.readouterr()
    expected = evaluate(RAYLEIGH, "pf", episodes=2, env_kwargs={"horizon": 3})["reward"]
    assert f"{expected:.2f}" in printed.out
    assert exit_.value.code == 2 and printed.err.count("\n") == 1
    assert "No space left" in printed.err and f"Saved in full: {preserved}." in printed.err
    assert Path("out").exists() == (preserved != "nothing")


@pytest.mark.usefixtures("skip_rendering")
def test_in_python_the_error_holds_the_results(fill_disk_at):
    fill_disk_at("episodes.csv")
    keywords = {"episodes": 2, "env_kwargs": {"horizon": 3}}
    with pytest.raises(UnsavedError) as error:
        compare(RAYLEIGH, ["pf"], out="out", **keywords)
    assert error.value.comparison["pf"]["reward"] == evaluate(RAYLEIGH, "pf", **keywords)["reward"]


def test_a_kernel_runs_when_numba_can_cache_it_nowhere(monkeypatch):
    def deny_write(self):
        raise PermissionError

    def double(x):
        return 2 * x

    monkeypatch.setattr(numba.core.caching._CacheLocator, "ensure_cache_path", deny_write)
    compiled._warn_of_no_cache.cache_clear()
    with pytest.warns(UserWarning, match="NUMBA_CACHE_DIR"):
        assert compiled.kernel(double)(21) == 42
