"""How settings are identified in stored files, and which of them name code."""

import copy
import os
import subprocess
import sys
import threading
from functools import partial

import cloudpickle
import numpy as np
import pytest
import torch

from mumimo_envs.core.components import find_import_paths, format_component
from mumimo_envs.core.json_data import as_json, matches_stored


class Gain:
    def __init__(self, factor):
        self.factor = factor

    def __call__(self, value):
        return self.factor * value


def scale(factor, value):
    return factor * value


def make_class(factor):
    class Local:
        def __call__(self, value):
            return factor * value

    return Local


def make_script_function(source, **variables):
    exec(source, scope := {"__name__": "__main__", **variables})
    return scope["reward"]


def make_cycle(factor):
    gain = Gain(factor)
    gain.owner = [gain]
    return gain


def make_linear(factor):
    layer = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.constant_(layer.weight, factor)
    return layer


FACTORIES = {
    "instance": Gain,
    "nested instance": lambda factor: Gain({"inner": {Gain(factor).__call__}}),
    "array attribute": lambda factor: Gain(np.arange(5000) == 2000 + factor),
    "bound method": lambda factor: Gain(factor).__call__,
    "partial": lambda factor: partial(scale, factor),
    "partial keyword": lambda factor: partial(scale, factor=factor),
    "closure": lambda factor: lambda value: factor * value,
    "default": lambda factor: lambda value, gain=factor: gain * value,
    "constant": lambda factor: make_script_function(f"reward = lambda x: {factor} * x"),
    "operator": lambda factor: make_script_function(f"reward = lambda x: x {'+-'[factor % 2]} x"),
    "global": lambda factor: make_script_function("def reward(x): return G * x", G=factor),
    "local class": make_class,
    "local class instance": lambda factor: make_class(factor)(),
    "cycle": make_cycle,
    "torch module": make_linear,
    "generator": np.random.default_rng,
}


@pytest.mark.parametrize("make", FACTORIES.values(), ids=FACTORIES)
def test_objects_are_identified_by_their_state(make):
    value = make(1)
    clones = [make(1), copy.deepcopy(value), cloudpickle.loads(cloudpickle.dumps(value))]
    assert {as_json(clone) for clone in clones} == {as_json(value)}
    assert not matches_stored(as_json(value), as_json(make(10)))
    assert find_import_paths(as_json(value))
    # Release 0.2.0 stored the name alone.
    assert matches_stored({"reward": [format_component(value)]}, as_json({"reward": (value,)}))
    assert not matches_stored("other:name", as_json(value))


def test_short_state_is_readable_and_importable_names_stay_bare():
    assert as_json(Gain(10)) == f"{__name__}:Gain(factor=10)"
    assert as_json([Gain, scale]) == [f"{__name__}:Gain", f"{__name__}:scale"]
    assert as_json(Gain(threading.Lock())) == as_json(Gain(threading.Lock()))


def test_the_text_is_the_same_in_every_process():
    source = "reward = lambda x, names=set('abcdefgh'): x in {'p', 'q', 'r', 's'}"
    script = f"from mumimo_envs.core.json_data import as_json\n{source}\nprint(as_json(reward))"
    environment = os.environ | {"PYTHONHASHSEED": "1"}
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert printed.strip() == as_json(make_script_function(source))


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("xr, my_traffic:Voice,ftp", {"my_traffic:Voice"}),
        ({"options": {"inner": [("a.b:c.d",), {b"e:f"}]}}, {"a.b:c.d", "e:f"}),
        ("cafe\u0301:\u2118", {"cafe\u0301:\u2118"}),
        (["zf", r"C:\data", "C:/data", "http://host", "H[:,1]", "-5:5:20", "runs/a:b", 3], set()),
        ({"channels": "take:two.npy", "variable": "group:h"}, set()),
    ],
)
def test_import_paths_are_found_at_any_depth(value, expected):
    assert find_import_paths(value) == expected
