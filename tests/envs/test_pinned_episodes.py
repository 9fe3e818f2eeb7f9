"""An id's episodes never change. A failure here means that the dynamics need a new `-vN` id.

`stored/episodes.json` holds the rewards of 0.1.0, and `stored/v2/episodes.json` those of 0.2.0.
Add entries, and never edit one.
"""

import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

from mumimo_envs.testing import sample_actions
from support import RECORDED, RECORDED_TRAFFIC, draw_actions, get_small_options

STORED = Path(__file__).parents[1] / "stored"
PINNED = json.loads((STORED / "episodes.json").read_bytes())
PINNED_V2 = json.loads((STORED / "v2" / "episodes.json").read_bytes())


def rewards(env_id, options, reset_options):
    """Two episodes of seed 7 under fixed actions, some of which break the user limit."""
    env = gym.make(
        env_id, **(get_small_options(env_id, **options) if env_id == RECORDED else options)
    )
    env.reset(seed=7, options=reset_options)
    horizon, earned = env.unwrapped.config.horizon, []
    for actions in draw_actions(2, horizon, *env.action_space.shape):
        earned += [env.step(action)[1] for action in actions]
        env.reset()
    return earned


@pytest.mark.parametrize("name", PINNED)
def test_rewards_are_those_of_the_release(name):
    pin = PINNED[name]
    earned = rewards(pin["env_id"], pin["options"], pin["reset_options"])
    np.testing.assert_allclose(earned, pin["rewards"], rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("name", PINNED_V2)
def test_traffic_and_tracking_rewards_are_those_of_the_release(name):
    env_id, options, expected = PINNED_V2[name].values()
    env = gym.make(
        env_id, **(get_small_options(env_id, **options) if env_id == RECORDED_TRAFFIC else options)
    )
    env.reset(seed=7)
    earned = []
    for episode in range(2):
        actions = sample_actions(env.action_space, options["horizon"], episode)
        earned += [env.step(action)[1] for action in actions]
        env.reset()
    assert np.count_nonzero(expected) >= 10
    np.testing.assert_allclose(earned, expected, rtol=1e-3, atol=1e-3)
