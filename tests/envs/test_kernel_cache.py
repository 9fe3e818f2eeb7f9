"""A cached kernel is recompiled after any edit that reaches it, and after damage."""

import importlib
import linecache
import sys

import pytest

from mumimo_envs import kernel_cache

SOURCES = {
    "cache_constants": "import numpy as np\nOFFSET = 1\nTABLE = np.zeros(2000)\nSCALE = 10\n",
    "cache_helper": (
        "from cache_constants import OFFSET, TABLE\n"
        "from mumimo_envs.compiled import inline\n"
        "@inline\n"
        "def add_offset(x): return x + OFFSET + TABLE[1000]\n"
    ),
    "cache_intrinsic": (
        "from numba.extending import intrinsic\n"
        "@intrinsic\n"
        "def combine(context, x, y):\n"
        "    return x(x, y), lambda context, builder, signature, values: builder.add(*values)\n"
    ),
    "cache_kernel": (
        "import cache_constants\n"
        "from cache_helper import add_offset\n"
        "from cache_intrinsic import combine\n"
        "from mumimo_envs.compiled import kernel\n"
        "@kernel\n"
        "def compute(x): return add_offset(combine(x, x)) * cache_constants.SCALE\n"
    ),
}


@pytest.fixture
def run_kernel(user_directory, monkeypatch):
    """Returns compute(3) and the count of cache hits, as a new process would."""
    monkeypatch.syspath_prepend(user_directory)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    for name, source in SOURCES.items():
        (user_directory / f"{name}.py").write_text(source)

    def run():
        for name in SOURCES:
            sys.modules.pop(name, None)
        linecache.clearcache()
        kernel_cache._hash_file.cache_clear()
        compute = importlib.import_module("cache_kernel").compute
        return compute(3), compute.stats.cache_hits.total()

    assert run() == (70, 0)
    return run


@pytest.mark.parametrize(
    ("module", "old", "new", "expected"),
    [
        ("cache_constants", "OFFSET = 1", "OFFSET = 2", (80, 0)),
        ("cache_constants", "SCALE = 10", "SCALE = 20", (140, 0)),
        ("cache_constants", "SCALE = 10", "SCALE = 10; TABLE[1000] = 3", (100, 0)),
        ("cache_intrinsic", "builder.add", "builder.mul", (100, 0)),
        ("cache_constants", "SCALE = 10", "SCALE = 10; UNREAD = 5", (70, 1)),
    ],
)
def test_only_an_edit_that_reaches_the_kernel_recompiles_it(
    run_kernel, user_directory, module, old, new, expected
):
    (user_directory / f"{module}.py").write_text(SOURCES[module].replace(old, new))
    assert run_kernel() == expected


def test_a_truncated_file_is_replaced(run_kernel, user_directory):
    (path,) = user_directory.rglob("*.nbc")
    path.write_bytes(path.read_bytes()[:500])
    assert [run_kernel(), run_kernel()] == [(70, 0), (70, 1)]
