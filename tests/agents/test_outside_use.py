"""Agents in the user's own loop, under wrappers, on other actions, and from Stable-Baselines3."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import (
    DelayObservation,
    FlattenObservation,
    FrameStackObservation,
    TransformAction,
)
from sb3_contrib import MaskablePPO, RecurrentPPO
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnvWrapper, VecNormalize

from doc_examples import find_code_blocks
from mumimo_agents import Agent, Player
from mumimo_envs.errors import MumimoError
from mumimo_envs.wrappers import PriorityAction, ScaledFeatures, SubsetAction
from mumimo_eval import evaluate
from mumimo_train import TrainingReward, make_vec_env
from outside.my_queues import longest_queues, make_queues
from outside.my_subbands import best_on_each
from support import NEAR_FIELD, RAYLEIGH, get_small_options, make_small

SUBBANDS = "outside.my_subbands:Subbands-v0"


def run_episode(env, act, observe=lambda *step: None, episode=0):
    """The mean reward of a test episode of seed 0."""
    observation, _ = env.reset(seed=0, options={"split": "test", "episode": episode})
    rewards, ended = [], False
    while not ended:
        action = act(observation)
        assert env.action_space.contains(action)
        observation, reward, terminated, truncated, info = env.step(action)
        observe(observation, reward, info)
        ended = terminated or truncated
        rewards.append(reward)
    return np.mean(rewards)


@pytest.mark.parametrize(
    ("env_id", "agent"),
    [
        *((RAYLEIGH, name) for name in ("random", "jain-search")),
        *((NEAR_FIELD, name) for name in ("us-nfbt", "thompson")),
        *((SUBBANDS, agent) for agent in ("random", "round-robin", best_on_each)),
    ],
)
def test_a_player_earns_what_evaluate_reports_in_every_episode(env_id, agent):
    options = {} if env_id == SUBBANDS else get_small_options(env_id)
    env = gym.make(env_id, **options)
    player = Player(agent, env)
    rewards = [run_episode(env, player.act, player.observe, episode) for episode in range(3)]
    expected = evaluate(env_id, agent, episodes=3, env_kwargs=options).episodes["reward"]
    np.testing.assert_allclose(rewards, expected, rtol=1e-5)
    assert min(rewards) > 0


def test_a_player_refuses_what_would_not_be_the_named_agent():
    with pytest.raises(MumimoError, match=r"gym\.make: beam_training='two-phase'"):
        Player("tpbt", gym.make(NEAR_FIELD, **get_small_options(NEAR_FIELD)))
    env = PriorityAction(gym.make(RAYLEIGH, **get_small_options(RAYLEIGH)))
    with pytest.raises(MumimoError, match="picks users, but the action space is Box"):
        run_episode(env, Player("pf", env).act)
    with pytest.raises(MumimoError, match="reads the observation 'channel'"):
        Player("pf", ScaledFeatures(env))


@pytest.mark.parametrize(
    "make",
    [
        partial(gym.make, "CartPole-v1"),
        partial(gym.make, "Pendulum-v1"),
        lambda: SubsetAction(ScaledFeatures(gym.make(RAYLEIGH, **get_small_options(RAYLEIGH)))),
    ],
)
def test_random_samples_any_action_space(make):
    env = make()
    observation = env.reset(seed=0)[0]
    draws = [
        [p.act(observation) for _ in range(20)] for p in map(Player, ["random"] * 2, [env] * 2)
    ]
    assert all(map(env.action_space.contains, draws[0])) and len(np.unique(draws[0])) > 1
    np.testing.assert_array_equal(*draws)


def test_the_manuals_examples_run_and_its_rule_keeps_queues_short():
    names = {}
    for block in find_code_blocks("reference/agents", "python"):
        exec(block, names)
    env = make_queues(horizon=40, load=3)
    mine, plain = (
        run_episode(env, Player(agent, env).act) for agent in (names["Mlwdf"], longest_queues)
    )
    assert mine > plain


def make_sb3_model(algorithm, env, policy="MlpPolicy"):
    settings = {"buffer_size": 10} if algorithm is DQN else {"n_steps": 8, "batch_size": 8}
    return algorithm(policy, env, seed=0, **settings)


@pytest.mark.parametrize(
    ("algorithm", "policy", "wrap"),
    [
        (PPO, "MultiInputPolicy", lambda env: env),
        (PPO, "MlpPolicy", FlattenObservation),
        (PPO, "MlpPolicy", lambda env: PriorityAction(ScaledFeatures(env), 2)),
        (DQN, "MlpPolicy", lambda env: ScaledFeatures(SubsetAction(env, 2))),
        (MaskablePPO, "MlpPolicy", lambda env: SubsetAction(ScaledFeatures(env), 2)),
        (RecurrentPPO, "MlpLstmPolicy", lambda env: PriorityAction(ScaledFeatures(env), 2)),
    ],
)
def test_a_sb3_model_scores_as_in_its_own_loop_with_or_without_wrappers(algorithm, policy, wrap):
    options = get_small_options(NEAR_FIELD, battery_j=10.5)  # Users drop out, so masks matter.

    def make():
        return wrap(gym.make(NEAR_FIELD, **options))

    env, state = make(), None
    model = make_sb3_model(algorithm, make(), policy)

    def act(observation):
        nonlocal state
        is_masked = algorithm is MaskablePPO
        masks = {"action_masks": env.get_wrapper_attr("action_masks")()} if is_masked else {}
        action, state = model.predict(observation, state, deterministic=True, **masks)
        return action

    expected = pytest.approx(run_episode(env, act), rel=1e-5)
    assert evaluate(make, model, episodes=2).episodes["reward"][0] == expected
    assert (
        evaluate(NEAR_FIELD, model, episodes=2, env_kwargs=options).episodes["reward"][0]
        == expected
    )


def test_a_model_from_a_native_batch_keeps_its_wrappers_and_normalisation():
    def make():
        return PriorityAction(ScaledFeatures(gym.make(RAYLEIGH, **get_small_options(RAYLEIGH))), 2)

    normalizer = VecNormalize(make_vec_env(make, 2, seed=0))
    model = make_sb3_model(PPO, normalizer).learn(16)
    scored = evaluate(RAYLEIGH, model, episodes=1, env_kwargs=get_small_options(RAYLEIGH))[
        "reward"
    ].mean
    raw, normalised = (
        run_episode(
            make(),
            lambda o, transform=transform: model.predict(transform(o), deterministic=True)[0],
        )
        for transform in (np.asarray, normalizer.normalize_obs)
    )
    assert scored == pytest.approx(normalised) and scored != pytest.approx(raw)


def test_a_model_that_cannot_be_scored_is_refused_with_the_way_out(tmp_path):
    options = get_small_options(RAYLEIGH)
    model = make_sb3_model(
        PPO, FrameStackObservation(ScaledFeatures(gym.make(RAYLEIGH, **options)), 2)
    )
    model.save(tmp_path / "mine")
    for agent, advice in (
        (model, "trained under FrameStackObservation"),
        (PPO.load(tmp_path / "mine"), r"PPO\.load\(path, env=wrapped\)"),
        (str(tmp_path / "mine.zip"), r"model = PPO\.load\(.*mine\.zip"),
        (tmp_path / "mine", "is a pickle"),
    ):
        with pytest.raises(MumimoError, match=advice):
            evaluate(RAYLEIGH, agent, env_kwargs=options)


class Smoothed(gym.ObservationWrapper):
    """Keeps the space, and has state."""

    mean = 0

    def observation(self, observation):
        self.mean = (self.mean - observation) / 2
        return self.mean


class ShapedReward(gym.Wrapper):
    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        return observation, reward - 1, *rest


class LateReversal(gym.Wrapper):
    def step(self, action):
        return self.env.step(action[::-1] if self.unwrapped._simulator.steps > 5 else action)


def make_priorities():
    return PriorityAction(ScaledFeatures(make_small(RAYLEIGH)), 2)


def negate_action(env):
    return TransformAction(env, np.negative, env.action_space)


@pytest.mark.parametrize(
    "wrap", [Smoothed, negate_action, lambda env: negate_action(Smoothed(Smoothed(env)))]
)
def test_a_models_wrappers_that_keep_the_spaces_are_applied_once(wrap):
    model = make_sb3_model(PPO, wrap(make_priorities()))

    def act(observation):
        return model.predict(observation, deterministic=True)[0]

    expected = [run_episode(wrap(make_priorities()), act, episode=episode) for episode in range(2)]
    assert expected[0] != run_episode(make_priorities(), act)
    for make in (lambda: wrap(make_priorities()), make_priorities, partial(make_small, RAYLEIGH)):
        assert evaluate(make, model, episodes=2).episodes["reward"] == pytest.approx(expected, 1e-5)


def test_a_model_is_scored_without_wrappers_that_change_only_its_reward(tmp_path):
    plain = evaluate(make_priorities, make_sb3_model(PPO, make_priorities()), episodes=1)[
        "reward"
    ].mean
    with ShapedReward(Monitor(make_priorities(), str(tmp_path / "log"))) as shaped:
        for env in (shaped, TrainingReward(make_vec_env(make_priorities))):
            assert (
                evaluate(make_priorities, make_sb3_model(PPO, env), episodes=1)["reward"].mean
                == plain
            )


class NegatedVecEnv(VecEnvWrapper):
    def reset(self):
        return -self.venv.reset()

    def step_wait(self):
        observation, *rest = self.venv.step_wait()
        return -observation, *rest


@SubprocVecEnv.register
class FakeSubprocVecEnv(DummyVecEnv):
    closed = False


def test_a_wrapper_that_keeps_the_spaces_and_cannot_be_applied_is_refused():
    subprocess = FakeSubprocVecEnv([lambda: Smoothed(make_priorities())])
    for env, name in (
        (LateReversal(make_priorities()), "LateReversal"),
        (DelayObservation(make_priorities(), 1), "DelayObservation"),
        (PriorityAction(ScaledFeatures(LateReversal(make_small(RAYLEIGH))), 2), "LateReversal"),
        (NegatedVecEnv(make_vec_env(make_priorities)), "NegatedVecEnv"),
        (subprocess, "Smoothed"),
    ):
        with pytest.raises(MumimoError, match=f"trained under {name}"):
            evaluate(make_priorities, model := make_sb3_model(PPO, env), episodes=1)
    assert evaluate(lambda: Smoothed(make_priorities()), model, episodes=1)["reward"].mean > 0


class StepCount(gym.Wrapper):
    """A stateful wrapper with other spaces, which supplies its own agent."""

    observation_space = gym.spaces.Box(-9, 9, (1,))

    def reset(self, **keywords):
        self.count = 0
        return np.zeros(1, np.float32), self.env.reset(**keywords)[1]

    def step(self, action):
        self.count += 1
        return np.float32([self.count - 4]), *self.env.step(action)[1:]

    def wrap_agent(self, agent):
        return StepCountAgent(agent)


class StepCountAgent(Agent):
    def __init__(self, agent):
        self.agent = agent

    def reset(self, config, streams):
        self.value = np.zeros((streams.rows, 1), np.float32)
        self.agent.attach(config, StepCount.observation_space, self.action_space, self.action_masks)
        self.agent.reset(config, streams)

    def act(self, observation):
        return self.agent.decide(self.value)

    def observe(self, observation, reward, info):
        self.value = 8 * observation["progress"] - 4


def test_a_wrapper_may_supply_the_agent_for_the_spaces_inside_it():
    def make():
        return PriorityAction(StepCount(make_small(RAYLEIGH)), 2)

    model = make_sb3_model(PPO, make())
    expected = run_episode(
        make(), lambda observation: model.predict(observation, deterministic=True)[0]
    )
    for env in (make, partial(make_small, RAYLEIGH)):
        assert evaluate(env, model, episodes=2).episodes["reward"][0] == pytest.approx(expected)
