"""Our work beside each peer's, in one process and on the same cores."""

import tempfile
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import torch
from sionna.phy.channel import GenerateFlatFadingChannel
from sionna.phy.mimo import zf_equalizer
from stable_baselines3 import PPO
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv

from benchmarks.speed.timing import (
    Work,
    limit_cores,
    make_episode_workload,
    make_peer_row,
    measure_rates,
)
from benchmarks.tables import save_table
from mumimo_agents.neural import Task
from mumimo_envs.mu_mimo.config import MuMimoConfig
from mumimo_train import train
from mumimo_train.resolve import resolve

RAYLEIGH = "RayleighMUMIMO-v0"
BATCHES = (64, 256, 1024)


def make_sionna_workload(batch: int) -> Work:
    """Draw 40 channels of 16 antennas, and compute the ZF rates of 12 of them."""
    generate = GenerateFlatFadingChannel(40, 16)
    received = torch.zeros(batch, 16, dtype=torch.complex64)
    noise = torch.eye(16, dtype=torch.complex64)

    @torch.inference_mode()
    def run_workload() -> int:
        for _ in range(10):
            torch.log2(1 + 1 / zf_equalizer(received, generate(batch)[..., :12], noise)[1])
        return 10 * batch

    return run_workload


def measure_simulators(core_count: int) -> Iterator[dict[str, Any]]:
    """Each side at its best batch size, then one step at a time."""
    works = {("sionna", batch): make_sionna_workload(batch) for batch in (1, *BATCHES, 4096)}
    works |= {("ours", batch): make_episode_workload(RAYLEIGH, batch, 12) for batch in BATCHES}
    works["ours", 1] = make_episode_workload(RAYLEIGH, None, 12)
    rates = measure_rates(works)
    best = {name: max(v for (n, _), v in rates.items() if n == name) for name, _ in rates}
    yield make_peer_row("Rayleigh, make_vec", "Sionna", core_count, best["ours"], best["sionna"])
    if core_count == 1:
        single_rates = rates["ours", 1], rates["sionna", 1]
        yield make_peer_row("Rayleigh, gym.make", "Sionna at batch 1", 1, *single_rates)


class _Tokens(BaseFeaturesExtractor):
    """Gives SB3's stock policy the inputs of `--policy mlp`, so the actors are the same."""

    def __init__(self, observation_space: Any) -> None:
        self.task = Task(MuMimoConfig())
        super().__init__(observation_space, self.task.config.num_users * self.task.features)

    def forward(self, observation: dict[str, torch.Tensor]) -> torch.Tensor:
        return self.task.inputs.tokenize(observation, self.task.config).features.flatten(1)


def ppo_mlp() -> tuple[Work, Work]:
    """Three episodes in each environment. Ours also validates twice and writes its checkpoints."""
    preset = resolve(RAYLEIGH, "ppo", "mlp", 0, None, {}).training
    steps = 3 * preset.num_envs * 600

    def run_mumimo() -> int:
        with tempfile.TemporaryDirectory() as directory:
            train(RAYLEIGH, "ppo", "mlp", directory, steps=steps, validations=1, baselines=())
        return steps

    def run_sb3() -> int:
        PPO(
            "MultiInputPolicy",
            DummyVecEnv([lambda: gym.make(RAYLEIGH)] * preset.num_envs),
            n_steps=preset.rollout_steps,
            batch_size=preset.batch_size,
            n_epochs=round(preset.epochs),
            policy_kwargs={"features_extractor_class": _Tokens},
            device="cpu",
        ).learn(steps)
        return steps

    return run_mumimo, run_sb3


def measure_peers() -> Iterator[dict[str, Any]]:
    """Yield the simulators' rows, and then that of PPO."""
    for core_count in (2, 1):
        with limit_cores(core_count):
            yield from measure_simulators(core_count)
    with limit_cores(1):
        rates = measure_rates(dict(enumerate(ppo_mlp())), rounds=3)
        yield make_peer_row("PPO, --policy mlp", "stock SB3", 1, rates[0], rates[1])


def main() -> None:
    """Save the table."""
    save_table("speed/peers-mu-mimo.csv", measure_peers())
