"""`GraphWrapper` gives other libraries what a `NodeNetwork` gets."""

import pickle

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env

from doc_examples import find_python_blocks
from mumimo_agents.graphs import Graph, GraphWrapper, Nodes
from mumimo_agents.neural import Inputs, Task
from mumimo_envs.errors import MumimoError
from mumimo_envs.wrappers import BinaryAction
from mumimo_eval import evaluate
from network_support import make_perturbed_network
from support import (
    NEAR_FIELD,
    RAY_DOPPLER,
    RAYLEIGH,
    assert_same,
    get_row,
    get_small_options,
    make_small,
    make_small_vec,
)


def test_a_network_under_the_wrapper_scores_as_its_agent_does(env_id):
    env = make_small(env_id)
    config = env.unwrapped.config
    task = Task(config, inputs=Inputs.of(config, env.observation_space))
    network = make_perturbed_network("graph-conformer", task)

    weights = {name.partition(".")[2]: v.numpy() for name, v in network.state_dict().items()}

    def act(observation):
        features, edges = (
            np.ascontiguousarray(observation[key].T[None]) if key in observation else None
            for key in ("features", "edges")
        )
        nodes = Nodes(features, edges, observation["active"][None] > 0)
        return network.compute_numpy_outputs(weights, nodes)[0].T.ravel()

    wrapped = evaluate(lambda: GraphWrapper(make_small(env_id)), act, episodes=3)
    direct = evaluate(env_id, network.agent(), episodes=3, env_kwargs=get_small_options(env_id))
    assert direct.episodes["sum_rate"].any()
    np.testing.assert_allclose(wrapped.episodes["reward"], direct.episodes["reward"], rtol=1e-5)


@pytest.mark.filterwarnings("ignore:.*(unwrapped|render)")
def test_it_passes_gymnasiums_checks_and_pickles(env_id):
    env = GraphWrapper(make_small(env_id), scale=2)
    check_env(env, skip_render_check=True)
    env.reset(seed=0)
    action = env.action_space.sample()
    assert_same(pickle.loads(pickle.dumps(env)).step(action)[:2], env.step(action)[:2])


@pytest.mark.parametrize("mode", ["SameStep", "NextStep"])
def test_a_batch_agrees_with_single_environments_across_episodes(mode):
    batch = GraphWrapper(make_small_vec(NEAR_FIELD, 2, autoreset_mode=mode))
    single = GraphWrapper(make_small(NEAR_FIELD))
    batch.reset(seed=3), single.reset(seed=4), batch.action_space.seed(0)
    for _ in range(20):
        actions = batch.action_space.sample()
        observations, rewards, _, _, info = batch.step(actions)
        observation, reward, terminated, truncated, _ = single.step(actions[1])
        assert rewards[1] == pytest.approx(reward)
        if (terminated or truncated) and mode == "SameStep":
            assert_same(info["final_obs"][1], observation)
        else:
            assert_same(get_row(observations, 1), observation)
        if terminated or truncated:
            observations = batch.step(actions)[0] if mode == "NextStep" else observations
            assert_same(get_row(observations, 1), single.reset()[0])


def test_a_graph_observes_each_step(monkeypatch):
    rewards = []
    monkeypatch.setattr(Graph, "observe", lambda self, o, reward, info: rewards.append(reward[0]))
    env = GraphWrapper(make_small(RAYLEIGH))
    env.reset(seed=0)
    assert [env.step(np.zeros(6))[1] for _ in range(3)] == rewards


def test_bad_input_is_named():
    with pytest.raises(MumimoError, match="system's own action"):
        GraphWrapper(BinaryAction(make_small(RAYLEIGH)))
    with pytest.raises(MumimoError, match="scheduling environment"):
        GraphWrapper(gym.make("CartPole-v1"))
    env = GraphWrapper(make_small(RAYLEIGH))
    env.reset(seed=0)
    with pytest.raises(MumimoError, match="finite"):
        env.step(np.full(6, np.nan))


def test_the_manuals_model_is_an_agent_on_the_bare_environment():
    (code,) = (b for b in find_python_blocks("guides/other-libraries") if "GraphWrapper" in b)
    code, scope = code.replace("learn(200_000)", "learn(1)"), {}
    exec(
        code.replace("model})", "model}, episodes=1, env_kwargs={'horizon': 2}, tune=False)"), scope
    )
    model = scope["model"]
    with torch.no_grad():
        for parameter in model.policy.parameters():
            parameter += 0.3 * torch.randn_like(parameter)
    options = {"episodes": 2, "env_kwargs": {"horizon": 6}}
    bare, wrapped = (evaluate(env, model, **options) for env in (RAY_DOPPLER, scope["make"]))
    np.testing.assert_allclose(bare.episodes["reward"], wrapped.episodes["reward"], rtol=1e-6)
