"""The rollout loop on wrappers, other systems and foreign environments, and its memory limits."""

import dataclasses
import sys
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import psutil
import pytest

from mumimo_agents import Agent
from mumimo_envs.core import memory
from mumimo_envs.core.gym_env import SchedulingEnv
from mumimo_envs.errors import MumimoError
from mumimo_envs.mu_mimo.system import MU_MIMO
from mumimo_eval import evaluate
from mumimo_eval.scoring import rollout
from support import RAYLEIGH, get_small_options, make_small


class EarlyTermination(gym.Wrapper):
    """Ends each episode after its own number of steps, and reports some things only at times."""

    def reset(self, *, seed=None, options=None):
        self.steps, self.length = 0, 2 + seed % 5
        return super().reset(seed=seed, options=options)

    def step(self, action):
        observation, _, _, _, info = super().step(action)
        self.steps += 1
        ended = self.steps == self.length
        info |= {"count": self.steps, "note": "text", "episode": 7, "even": None}
        info |= {"even": self.steps} if self.steps % 2 == 0 else {}
        info |= {"long": True} if self.steps == 5 else {}
        return observation, self.steps, ended, False, info


def make_early_terminating():
    return EarlyTermination(make_small(RAYLEIGH))


@pytest.mark.parametrize("max_rows", [2, 64])
def test_episodes_that_end_early_and_keys_that_come_and_go(monkeypatch, max_rows):
    monkeypatch.setattr(rollout, "_MAX_BATCH_SIZE", max_rows)
    result = evaluate(make_early_terminating, "random", episodes=9)
    scores, length = result.episodes, result.episodes["episode_length"]
    assert len(set(length)) > 2 and length.min() < 5 <= length.max()
    np.testing.assert_allclose(scores["count"], (length + 1) / 2)
    np.testing.assert_allclose(scores["reward"], (length + 1) / 2)
    np.testing.assert_allclose(scores["episode_return"], length * (length + 1) / 2)
    np.testing.assert_allclose(scores["even"], length // 2 + 1)
    np.testing.assert_array_equal(scores["long"], np.where(length >= 5, 1, np.nan))
    np.testing.assert_allclose(result.user_rates.sum(axis=1), scores["sum_rate"])
    np.testing.assert_allclose(result.curves["count"], np.arange(length.max()) + 1)
    assert result["long"].mean == 1 and result["info_episode"].mean == 7
    assert {"note", "violation", "episode"}.isdisjoint(scores)


def test_a_wrapper_that_changes_nothing_scores_as_the_native_batch(env_id):
    options = get_small_options(env_id)
    native = evaluate(env_id, "random", episodes=3, env_kwargs=options)
    wrapped = evaluate(lambda: gym.Wrapper(gym.make(env_id, **options)), "random", episodes=3)
    for metric in set(native.episodes) - {"decision_us"}:
        np.testing.assert_allclose(wrapped.episodes[metric], native.episodes[metric], rtol=1e-5)


class MutatingAgent(Agent):
    """Serves two users, and if told to, spoils every array that it is handed."""

    def __init__(self, spoils):
        self.mutates = spoils

    def act(self, observation):
        self.overwrite_arrays(*observation.values())
        return np.tile(np.arange(6) < 2, (self.streams.rows, 1))

    def observe(self, observation, reward, info):
        self.overwrite_arrays(reward, *info.values(), *observation.values())

    def overwrite_arrays(self, *arrays):
        for array in arrays if self.mutates else ():
            if array.flags.writeable:
                array[...] = 0


def test_an_agent_that_works_in_place_changes_no_score(env_id):
    honest, mutating = (
        evaluate(env_id, MutatingAgent(spoils), episodes=2, env_kwargs=get_small_options(env_id))
        for spoils in (0, 1)
    )
    for metric in set(honest.episodes) - {"decision_us"}:
        np.testing.assert_array_equal(mutating.episodes[metric], honest.episodes[metric])


@pytest.mark.parametrize("wrapper", [gym.Wrapper, lambda env: env])
def test_hidden_info_is_measured_and_reaches_no_agent(wrapper):
    system, recorded = dataclasses.replace(MU_MIMO, hidden_info=("sum_rate",)), set()

    class InfoRecorder(MutatingAgent):
        def observe(self, observation, reward, info):
            recorded.update(info)

    result = evaluate(
        lambda: wrapper(SchedulingEnv(system, **get_small_options(RAYLEIGH))), InfoRecorder(False)
    )
    assert result["sum_rate"].mean > 0
    assert "fairness" in recorded and recorded.isdisjoint({"sum_rate", "_sum_rate"})


def test_a_foreign_environment_is_scored_by_its_return():
    lean = evaluate("CartPole-v1", lambda state: int(state[2] + state[3] > 0), episodes=3)
    left = evaluate("CartPole-v1", lambda state: 0, episodes=3)
    assert next(iter(lean.episodes)) == lean.objective == "episode_return"
    assert lean.minus(left)["episode_return"].mean > 200 and left["episode_length"].mean < 15


def test_an_endless_episode_is_refused(monkeypatch):
    monkeypatch.setattr(rollout, "MAX_STEPS", 300)
    with pytest.raises(MumimoError, match=r"not ended after 300 steps.*TimeLimit"):
        evaluate(lambda: gym.make("Pendulum-v1").unwrapped, lambda state: np.zeros(1))


class MemoryLimitedAgent(MutatingAgent):
    """Needs a set number of bytes for each row."""

    def memory_bytes(self, config, rows):
        return rows * self.mutates

    def act(self, observation):
        assert self.streams.rows * self.mutates < 10**8
        return np.zeros((self.streams.rows, 6))


def test_the_batch_shrinks_to_fit_an_agents_memory_or_is_refused(monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=10**8))
    monkeypatch.setattr(MemoryLimitedAgent, "overwrite_arrays", lambda *arrays: None)
    assert (
        len(
            evaluate(
                RAYLEIGH, MemoryLimitedAgent(10**7), env_kwargs=get_small_options(RAYLEIGH)
            ).user_rates
        )
        == 32
    )
    with pytest.raises(MumimoError, match=r"this agent would need about 1\.9 GiB"):
        evaluate(RAYLEIGH, MemoryLimitedAgent(2 * 10**9), env_kwargs=get_small_options(RAYLEIGH))


def test_a_failed_allocation_is_a_clear_error():
    with pytest.raises(MumimoError, match=r"Out of memory.*fewer antennas"):
        evaluate(
            RAYLEIGH, lambda observation: np.empty(2**58), env_kwargs=get_small_options(RAYLEIGH)
        )


def test_torch_acts_on_one_thread_and_gets_its_own_back():
    torch, recorded = pytest.importorskip("torch"), set()
    previous = torch.get_num_threads()
    torch.set_num_threads(2)
    evaluate(RAYLEIGH, lambda _: recorded.add(torch.get_num_threads()) or [0] * 40, episodes=1)
    assert (recorded, torch.get_num_threads()) == ({1}, 2)
    torch.set_num_threads(previous)


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has these limits.")
def test_free_memory_heeds_ulimit():
    process = psutil.Process()
    previous = process.rlimit(psutil.RLIMIT_AS)
    process.rlimit(psutil.RLIMIT_AS, (process.memory_info().vms + 2**27, previous[1]))
    try:
        assert memory.get_free_memory() == pytest.approx(2**27, rel=0.05)
    finally:
        process.rlimit(psutil.RLIMIT_AS, previous)


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has these limits.")
@pytest.mark.parametrize(
    ("controller", "limit", "use", "cache"),
    [
        ("", "memory.max", "memory.current", "inactive_file"),
        ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
    ],
)
def test_free_memory_heeds_a_parent_control_group(
    tmp_path, monkeypatch, controller, limit, use, cache
):
    (tmp_path / "membership").write_text(f"3:cpu:/other\n0:{controller}:/job/step\n")
    for group, limit_text in (("job", 9000), ("job/step", "max")):
        (directory := tmp_path / controller / group).mkdir(parents=True)
        for name, text in (
            (limit, limit_text),
            (use, 5000),
            ("memory.stat", f"anon 1\n{cache} 300"),
        ):
            (directory / name).write_text(f"{text}\n")
    monkeypatch.setattr(memory, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(memory, "_CGROUPS", tmp_path)
    monkeypatch.setattr(memory, "_read_cgroup_limits", memory._read_cgroup_limits.__wrapped__)
    assert memory.get_free_memory() == 4300
