"""Fixtures for every test directory."""

import gc
import sys

import numpy as np
import pytest
from PIL import Image

from mumimo_envs.compiled import set_threads
from support import ENV_IDS

# Garbage collection took 7% of the suite's time, most of it on the libraries' permanent objects.
gc.set_threshold(50_000)


def pytest_collection_finish():
    gc.freeze()


def pytest_unconfigure():
    gc.unfreeze()  # Extension modules would otherwise report leaks at exit.


@pytest.fixture(params=ENV_IDS)
def env_id(request):
    """Each registered environment in turn, so that a new one is tested without being listed."""
    return request.param


@pytest.fixture
def threads():
    """`set_threads`, undone when the test ends."""
    previous = set_threads(1)
    yield set_threads
    set_threads(previous)


@pytest.fixture
def skip_rendering(monkeypatch):
    """Figures and simulators' pictures are one pixel, for tests that look at neither."""

    def save_pixel(figure, file, **options):
        Image.new("RGB", (1, 1)).save(file, "PNG")

    monkeypatch.setattr("matplotlib.figure.Figure.savefig", save_pixel)
    monkeypatch.setattr(
        "mumimo_envs.core.simulator.Simulator.picture", lambda *_: np.zeros((1, 1, 3), np.uint8)
    )


@pytest.fixture
def user_directory(tmp_path, monkeypatch):
    """An empty working directory. Modules imported from it are forgotten afterwards."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield tmp_path
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]
