"""`check_system` passes every system of ours and one from outside, and finds each kind of fault."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest

import mumimo_envs
from mumimo_envs.core.metrics import Metric
from mumimo_envs.core.traces import TraceColumn
from mumimo_envs.near_field.beam_training import BEAM_TRAINERS
from mumimo_envs.testing import check_system
from outside.my_subbands import SUBBANDS, SubbandSimulator
from support import COVERED_IDS, ENV_IDS, NEAR_FIELD, get_small_options


@pytest.mark.parametrize("env_id", [*ENV_IDS, *COVERED_IDS])
def test_every_registered_system(env_id):
    check_system(env_id, **get_small_options(env_id))


@pytest.mark.parametrize("trainer", [name for name in BEAM_TRAINERS if name != "kl-ucb"])
def test_every_beam_trainer(trainer, monkeypatch):
    monkeypatch.setattr("mumimo_envs.testing._check_picture", lambda *_: None)  # Slow, and alike.
    check_system(NEAR_FIELD, **get_small_options(NEAR_FIELD, beam_training=trainer, battery_j=11))


def test_a_system_from_outside():
    check_system("Subbands-v0", horizon=5)


class Unseeded(SubbandSimulator):
    def advance(self):
        self.snr = np.random.default_rng().random((self.rows, 4, 3))


class FirstRowsStream(SubbandSimulator):
    def advance(self):
        self.snr = self.streams.generators[0].random((self.rows, 4, 3))


class OneEpisode(SubbandSimulator):
    def advance(self):
        self.snr = np.ones((self.rows, 4, 3))

    def admit(self, action):
        return np.zeros((self.rows, 4, 3), dtype=bool), np.zeros(self.rows, dtype=bool)


class SharedArray(SubbandSimulator):
    def observe(self):
        return {"snr": self.snr}


class Decibels(SubbandSimulator):
    def observe(self):
        return {"snr": 10 * np.log10(self.snr)}


class UndeclaredInfo(SubbandSimulator):
    def blank_info(self):
        return {}


class TracesSnr(SubbandSimulator):
    def trace_state(self):
        return {"snr": self.snr}


class TracesFairness(SubbandSimulator):
    def trace_state(self):
        return {"fairness": self.total_rates}


class TracingDraws(SubbandSimulator):
    def trace_state(self):
        self.streams.uniform(1)
        return {}


LABEL = TraceColumn("label")


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"simulator": Unseeded}, "Draw only from Streams"),
        ({"simulator": FirstRowsStream}, "a row of a batch"),
        ({"simulator": OneEpisode}, "different names differ"),
        ({"simulator": SharedArray}, "Return copies"),
        ({"simulator": Decibels}, "lie in their spaces. snr does not"),
        ({"simulator": UndeclaredInfo}, "blank_info.*energy_j"),
        ({"hidden_info": ("energy",)}, r"\['energy'\] are not"),
        ({"metrics": {"each": Metric("each", 1, lambda e: e.user_rates)}}, "each is not"),
        ({"simulator": TracingDraws}, "tracing changes nothing"),
        ({"simulator": TracesSnr}, "does not declare 'snr'"),
        ({"simulator": TracesSnr, "trace_columns": {"snr": LABEL}}, r"with shape \(1, 4, 3\)"),
        ({"simulator": TracesFairness, "trace_columns": {"fairness": LABEL}}, "name of a metric"),
        ({"trace_columns": {"user": LABEL}}, "cannot declare 'user'"),
        ({"histograms": {"delay": "delay"}}, "declares 'delay'.*no such array"),
    ],
)
def test_a_fault_is_named(fault, message, monkeypatch):
    monkeypatch.setattr(SubbandSimulator, "draw", lambda *_: np.zeros((1, 1, 3), np.uint8))
    mumimo_envs.register("Faulty-v0", replace(SUBBANDS, **fault))
    try:
        with pytest.raises(AssertionError, match=message):
            check_system("Faulty-v0", horizon=5)
    finally:
        del gym.registry["Faulty-v0"]
