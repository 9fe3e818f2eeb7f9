"""Train skrl's MAPPO with one policy for all cells, and score it. Needs `pip install skrl`."""

import gymnasium as gym
import torch
from skrl.envs.wrappers.torch import wrap_env
from skrl.memories.torch import RandomMemory
from skrl.multi_agents.torch.mappo import MAPPO
from skrl.trainers.torch import SequentialTrainer
from skrl.utils.model_instantiators.torch import deterministic_model, gaussian_model

import mumimo_envs
from mumimo_agents.graphs import GraphWrapper
from mumimo_eval import compare


def make_env():
    """Each cell's action corrects `slack-aware`, so zeros are that heuristic."""
    return GraphWrapper(gym.make("MultiCellMUMIMO-v0", reward="losses", horizon=500))


env = wrap_env(mumimo_envs.parallel_env(make_env, neighbour_weight=1), "pettingzoo")
cells, names = env.possible_agents, ("observation_space", "state_space", "action_space")
spaces = {name: getattr(env, name)("cell_0") for name in names}
per_user = {"name": "net", "input": "OBSERVATIONS['features']", "layers": [7, "flatten"]}
actor = gaussian_model(**spaces, network=[per_user], output="0.1 * net", initial_log_std=-1)
central = {"name": "net", "input": "STATES", "layers": [32], "activations": "tanh"}
critic = deterministic_model(**spaces, network=[central], output="ONE")
# skrl 2.1 refuses its own empty defaults for these, and needs an entry for each agent.
parts = ("observation_preprocessor", "state_preprocessor", "value_preprocessor")
unused = {f"{p}_kwargs": {cell: {} for cell in cells} for p in (*parts, "learning_rate_scheduler")}
mappo = MAPPO(
    possible_agents=cells,
    models={cell: {"policy": actor, "value": critic} for cell in cells},
    memories={cell: RandomMemory(memory_size=250) for cell in cells},
    cfg={"rollouts": 250, "learning_epochs": 2, "learning_rate": 1e-3, **unused},
    **{f"{name}s": dict.fromkeys(cells, space) for name, space in spaces.items()},
)
SequentialTrainer(env=env, agents=mappo, cfg={"timesteps": 2000, "headless": True}).train()


class Trained:
    """`compare` gives each cell a row of the batch."""

    def act(self, observation):
        """The policy's mean action."""
        rows = [torch.as_tensor(observation[key]).flatten(1) for key in sorted(observation)]
        inputs = {"observations": torch.cat(rows, dim=1).to(actor.device)}
        return actor.compute(inputs)[0].numpy(force=True)


zeros = torch.zeros(spaces["action_space"].shape).numpy()
print(compare(make_env, {"slack-aware": lambda _: zeros, "mappo": Trained}, episodes=4))
