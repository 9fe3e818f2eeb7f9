# my_queues.py
import gymnasium as gym
import numpy as np

import mumimo_envs  # noqa: F401 (It registers RayleighMUMIMO-v0.)


class Queues(gym.Wrapper):
    """Packets arrive at random, and only queued bits earn a reward."""

    def __init__(self, env, load):
        super().__init__(env)
        self.load, self.users = load, env.unwrapped.config.num_users
        queue = gym.spaces.Box(0, 1e9, (self.users,))
        self.observation_space = gym.spaces.Dict({**env.observation_space, "queue": queue})

    def reset(self, *, seed=None, options=None):
        observation, info = self.env.reset(seed=seed, options=options)
        self.arrivals = self.unwrapped.episode_generator("arrivals")
        self.queue = np.zeros(self.users, dtype=np.float32)
        return observation | {"queue": self.queue}, info | {"backlog": 0.0}

    def step(self, action):
        observation, _, terminated, truncated, info = self.env.step(action)
        sent = np.minimum(self.queue, info["rates"])
        arrived = 8 * self.arrivals.poisson(self.load / 8, self.users)
        self.queue = (self.queue - sent + arrived).astype(np.float32)
        info = info | {"backlog": self.queue.mean()}
        return observation | {"queue": self.queue}, float(sent.sum()), terminated, truncated, info


def make_queues(load=2.0, **options):
    return Queues(gym.make("RayleighMUMIMO-v0", **options), load)


def longest_queues(observation, count=12):
    """Serve the users with the longest queues."""
    return np.argsort(np.argsort(-observation["queue"])) < count


gym.register("Queues-v0", entry_point=make_queues)
