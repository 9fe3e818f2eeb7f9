"""The networks read any system's observation, and fill in any system's action."""

import itertools
import json
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from gymnasium import spaces

from doc_examples import find_code_blocks
from mumimo_agents.action_layout import ActionLayout
from mumimo_agents.extra_keys import ExtraKeys
from mumimo_agents.neural import Inputs, Task
from mumimo_agents.systems import PROFILES, Profile
from mumimo_envs.core.config import SystemConfig
from mumimo_envs.core.make import make_batch
from mumimo_envs.core.streams import Episode, Streams
from mumimo_envs.errors import MumimoError
from mumimo_train.sb3.critic import Critic
from network_support import choose_action, make_perturbed_network
from support import RAYLEIGH, get_small_options

QUEUES, SUBBANDS = "outside.my_queues:Queues-v0", "outside.my_subbands:Subbands-v0"
#: One bit; subbands; service and effort; a power level; and all of them together.
COLUMNS = [(2,), (2, 2), (2, 3), (4,), (3, 2, 4)]


@dataclass(frozen=True, kw_only=True)
class Table(SystemConfig):
    columns: tuple = (2,)

    @property
    def action_choices(self):
        return np.tile(self.columns, (self.num_users, 1))


def make_table(columns, users=2, limit=2):
    return Table(num_users=users, num_antennas=limit, snr_db=0, horizon=4, columns=columns)


def make_blank_observation(config, row_count=1):
    rates = np.random.default_rng(0).random((row_count, config.num_users), np.float32)
    return {"progress": np.zeros((row_count, 1), np.float32), "last_rate": rates}


def start_env(env_id, options):
    env = make_batch(env_id, 3, options)
    env.reset(seed=0)
    env.action_space.seed(0)
    observation = env.step(env.action_space.sample())[0]
    return env, Inputs.of(env.config, env.single_observation_space), observation


def check_runs(env_id, options, policy):
    env, inputs, observation = start_env(env_id, options)
    network = make_perturbed_network(policy, Task(env.config, 0.1, inputs=inputs))
    tokens = network.read_tokens(observation)
    assert tokens.features.shape[2] == network.task.features
    assert tokens.features.abs().max() < 12
    choices, sampled = network.sample_choices(tokens)
    assert all(row in network.task.layout.space for row in choices.numpy())
    score = network.score_choices(tokens, choices)
    torch.testing.assert_close(score.log_probability, sampled, atol=1e-3, rtol=1e-4)
    assert Critic(network.task, 0.9, 8)(tokens).shape == (3, 1)
    for action in (
        network.task.layout.to_action(choices.numpy()),
        choose_action(network, observation),
    ):
        assert not env.step(action)[4]["violation"].any()


def test_conformer_runs_every_registered_environment(env_id):
    check_runs(env_id, get_small_options(env_id), "conformer")


@pytest.mark.parametrize("policy", ["conformer", "pointer", "cnn", "mlp"])
@pytest.mark.parametrize(
    ("env_id", "options"), [(QUEUES, get_small_options(RAYLEIGH)), (SUBBANDS, {})]
)
def test_networks_run_outside_environments(env_id, options, policy):
    check_runs(env_id, options, policy)


@pytest.mark.parametrize("columns", COLUMNS)
def test_every_action_has_choices_that_give_it(columns):
    layout = ActionLayout.of(make_table(columns))
    actions = np.array(list(itertools.product(*map(range, columns * 2))))
    uniform_samples = np.random.default_rng(0).random((len(actions), 2))
    np.testing.assert_array_equal(
        layout.to_action(layout.to_choices(actions, uniform_samples)), actions
    )


@pytest.mark.parametrize("columns", COLUMNS)
def test_the_chances_of_all_choices_sum_to_one(columns):
    config = make_table(columns, limit=1)
    network = make_perturbed_network("conformer", Task(config, epsilon=0.1))
    layout = network.task.layout
    groups = [[(0, 2), (1, 2), (2, 2)]] * layout.resources
    levels = [list(itertools.product(range(count), repeat=2)) for count in layout.levels]
    choices = torch.tensor(list(itertools.product(*groups, *levels))).flatten(1)
    observation = {
        key: value.repeat(len(choices), axis=0)
        for key, value in make_blank_observation(config).items()
    }
    score = network.score_choices(network.read_tokens(observation), choices)
    assert score.log_probability.exp().sum().item() == pytest.approx(1, abs=1e-4)


def test_each_subband_sees_its_own_values():
    env, inputs, observation = start_env(SUBBANDS, {})
    features = (
        make_perturbed_network("cnn", Task(env.config, inputs=inputs))
        .read_tokens(observation)
        .features
    )
    standing = features[..., -1].reshape(3, 3, 4).numpy()
    np.testing.assert_array_equal(standing.argmax(axis=2), observation["snr"].argmax(axis=1))


@pytest.mark.parametrize("unit", [1e-12, 1.0, 1e9, 1e30])
def test_an_extra_key_is_of_unit_size_in_any_unit(unit):
    config = make_table((2,), users=3)
    extras = ExtraKeys.of(config, spaces.Dict({"queue": spaces.Box(0, np.inf, (3,))}))
    queue = np.array([[1, 2, 3]], np.float32) * unit
    size, standing = extras.features(make_blank_observation(config) | {"queue": queue}, config)[
        0, 0
    ].T
    np.testing.assert_allclose(standing, [-(1.5**0.5), 0, 1.5**0.5], atol=1e-3)
    assert 0 < size[0] < size[1] < size[2] < 4.5


def test_keys_of_every_numeric_kind_are_read():
    config = make_table((2,), users=3)
    space = spaces.Dict(
        mode=spaces.Discrete(4),
        flags=spaces.MultiBinary(3),
        pairs=spaces.Box(-1, 1, (3, 2)),
        wide=spaces.Box(-1, 1, (3, 40)),
        name=spaces.Text(4),
        seed=0,
    )
    inputs = Inputs.of(config, space)
    observation = make_blank_observation(config) | {
        key: np.array([value]) for key, value in space.sample().items()
    }
    agent = make_perturbed_network("cnn", Task(config, inputs=inputs)).agent()
    agent.reset(config, Streams.of([Episode(0)], "agent"))
    tokens = agent.network.read_tokens(agent.read_inputs(observation))
    assert tokens.features.shape == (1, 3, 3 + 1 + 2 + 4 + 4)
    assert Inputs.from_saved(json.loads(json.dumps({"inputs": inputs.as_json()}))) == inputs


@pytest.mark.parametrize(
    ("queue", "message"),
    [
        (None, "trained with the observation key 'queue'"),
        (np.zeros((3, 6, 2)), r"'queue' has shape \(6, 2\)"),
        (np.full((3, 6), np.nan), "'queue' holds NaN"),
    ],
)
def test_a_missing_or_changed_key_is_named(queue, message):
    env, inputs, observation = start_env(QUEUES, get_small_options(RAYLEIGH))
    network = make_perturbed_network("cnn", Task(env.config, inputs=inputs))
    del observation["queue"]
    observation |= {} if queue is None else {"queue": queue}
    with pytest.raises(MumimoError, match=message):
        network.read_tokens(observation)


def test_tokens_of_an_unknown_version_are_refused():
    with pytest.raises(MumimoError, match="version 99"):
        Inputs(99).tokenizer(make_table((2,)))


def test_the_manuals_tokens_read_the_subband_system(monkeypatch, user_directory):
    code = find_code_blocks("reference/networks", "python")[-1]
    (user_directory / "my_tokens.py").write_text(code)
    monkeypatch.syspath_prepend(user_directory)
    config_type = type(start_env(SUBBANDS, {})[0].config)
    monkeypatch.setitem(PROFILES, config_type, Profile(name="subbands", tokens="my_tokens:TOKENS"))
    inputs = start_env(SUBBANDS, {})[1]
    assert [key.name for key in inputs.extras.keys] == ["average_rate"]
    check_runs(SUBBANDS, {}, "conformer")
