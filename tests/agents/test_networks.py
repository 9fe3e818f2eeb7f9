"""Every policy network is a proper distribution over groups."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
import torch

from mumimo_agents.action_layout import make_request_mask
from mumimo_agents.neural import Task
from mumimo_agents.neural.decoders import rate as rate_decoder
from mumimo_agents.neural.decoders.base import Decoder
from mumimo_agents.neural.policies import make_network
from mumimo_envs.arrays import as_complex
from mumimo_envs.errors import MumimoError
from mumimo_envs.phy.group_search import search_greedy_groups
from mumimo_eval import evaluate
from network_support import choose_action, make_perturbed_network, sample_group, score_group
from support import NEAR_FIELD, RAYLEIGH, draw_actions, get_small_options, make_small_vec

SEQUENTIAL = ["conformer", "ia-conformer", "pointer"]
POLICIES = [*SEQUENTIAL, "cnn", "mlp"]


def make_state(env_id=RAYLEIGH, row_count=3, **options):
    if env_id == NEAR_FIELD:
        options["beam_training"] = "survey"
    env = make_small_vec(env_id, row_count, **options)
    env.reset(seed=0)
    for action in draw_actions(3, row_count, env.config.num_users):
        observation = env.step(action)[0]
    return env.config, observation


def list_actions(policy, users, limit):
    if policy in SEQUENTIAL:
        groups = [g for n in range(limit + 1) for g in itertools.permutations(users, n)]
    else:
        groups = [g for n in range(len(users) + 1) for g in itertools.combinations(users, n)]
    return torch.tensor([[*group, *[4] * (4 - len(group))] for group in groups])


@pytest.mark.parametrize("epsilon", [0.0, 0.1])
@pytest.mark.parametrize("policy", POLICIES)
def test_probabilities_sum_to_one_over_eligible_users(policy, epsilon):
    config, observation = make_state(NEAR_FIELD, num_users=4, max_scheduled=2)
    observation["eligible"][:] = [1, 0, 1, 1]
    network = make_perturbed_network(policy, Task(config, epsilon))
    indices = list_actions(policy, [0, 2, 3], limit=2).expand(3, -1, -1)
    score = score_group(network, network.read_tokens(observation), indices)
    np.testing.assert_allclose(score.log_probability.exp().sum(dim=1).detach(), 1, atol=1e-4)


@pytest.mark.parametrize("policy", POLICIES)
def test_samples_follow_the_scored_probabilities(policy):
    config, observation = make_state(row_count=1, num_users=4, num_antennas=3, snr_db=-10)
    network = make_perturbed_network(policy, Task(config, epsilon=0.2))
    tokens, actions = network.read_tokens(observation), list_actions(policy, range(4), 3)
    probabilities = score_group(network, tokens, actions[None]).log_probability[0].exp().detach()
    sampled = sample_group(network, tokens, sample_count=4000)[0][0].numpy()
    expected = probabilities.numpy() @ make_request_mask(actions.numpy(), 4, 4)
    np.testing.assert_allclose(make_request_mask(sampled, 4, 4).mean(axis=0), expected, atol=0.03)


@pytest.mark.parametrize("env_id", [RAYLEIGH, NEAR_FIELD])
@pytest.mark.parametrize("policy", POLICIES)
def test_scored_and_sampled_log_probabilities_agree(policy, env_id):
    config, observation = make_state(env_id)
    network = make_perturbed_network(policy, Task(config, epsilon=0.1))
    tokens = network.read_tokens(observation)
    indices, sampled = sample_group(network, tokens, sample_count=5)
    score = score_group(network, tokens, indices)
    torch.testing.assert_close(score.log_probability, sampled, atol=1e-3, rtol=1e-4)
    (score.log_probability + score.entropy).sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())


@pytest.mark.parametrize("policy", POLICIES)
def test_nobody_is_picked_when_nobody_is_eligible(policy):
    config, observation = make_state(NEAR_FIELD)
    observation["eligible"][:] = 0
    network = make_perturbed_network(policy, Task(config, epsilon=0.1))
    for greedy in (False, True):
        indices, log_probability = sample_group(
            network, network.read_tokens(observation), 4, greedy
        )
        assert (indices == config.num_users).all()
        assert log_probability.abs().max() < 1e-6


@pytest.mark.parametrize("policy", POLICIES)
def test_the_limit_holds_unless_it_is_lifted(policy):
    config, observation = make_state(num_users=12, num_antennas=2)
    largest = {}
    for respect in (True, False):
        network = make_perturbed_network(policy, Task(config, epsilon=1.0, respect_limit=respect))
        indices, _ = sample_group(network, network.read_tokens(observation), sample_count=20)
        largest[respect] = (
            make_request_mask(indices.numpy(), 12, network.task.limit).sum(axis=2).max()
        )
    assert largest[True] == 2 < largest[False]


@pytest.mark.parametrize("policy", ["mlp", "cnn"])
def test_scoring_networks_list_their_highest_scores_first(policy):
    config, observation = make_state()
    network = make_perturbed_network(policy, Task(config, epsilon=1.0))
    tokens = network.read_tokens(observation)
    scores = torch.nn.functional.pad(network.scores(tokens), (0, 1), value=-1e9)
    listed = scores.gather(1, sample_group(network, tokens)[0][:, 0])
    assert (listed.diff(dim=1) <= 0).all()


@pytest.mark.parametrize("policy", ["conformer", "ia-conformer"])
def test_the_order_of_users_does_not_matter(policy):
    config, observation = make_state()
    network, order = make_perturbed_network(policy, Task(config)), np.array([3, 0, 5, 1, 4, 2])
    shuffled = {k: v[:, order] if v.shape[1] == 6 else v for k, v in observation.items()}
    encoded, moved = (network.encode(network.read_tokens(o)) for o in (observation, shuffled))
    torch.testing.assert_close(encoded[:, order], moved, atol=1e-4, rtol=0)


def test_ia_conformer_ignores_each_users_phase():
    config, observation = make_state()
    network = make_perturbed_network("ia-conformer", Task(config))
    phases = np.exp(1j * np.random.default_rng(0).uniform(0, 7, (3, 6, 1))).astype(np.complex64)
    turned = observation | {"channel": (as_complex(observation["channel"]) * phases).view("f4")}
    indices, before = sample_group(network, network.read_tokens(observation), sample_count=4)
    after = score_group(network, network.read_tokens(turned), indices).log_probability
    torch.testing.assert_close(before, after, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("beamformer", ["zf", "mmse", "mrc", "analog-mrc"])
def test_an_untrained_ia_conformer_is_the_greedy_search(beamformer, monkeypatch):
    config, observation = make_state(row_count=16, num_users=9, beamformer=beamformer)
    network = make_network("ia-conformer", Task(config), {})
    monkeypatch.setattr(rate_decoder, "_SHARPNESS", 1e4)  # So that near ties do not share a chance.
    indices, _ = sample_group(network, network.read_tokens(observation), greedy=True)
    expected = search_greedy_groups(as_complex(observation["channel"]), np.ones(9), beamformer, 4)
    np.testing.assert_array_equal(make_request_mask(indices[:, 0].numpy(), 9, 4), expected)


@pytest.mark.parametrize("policy", ["conformer", "ia-conformer", "pointer", "cnn"])
def test_weights_run_at_another_user_count(policy):
    network = make_perturbed_network(policy, Task(make_state()[0]))
    config, observation = make_state(num_users=11)
    network.task = replace(network.task, config=config)
    indices, _ = sample_group(network, network.read_tokens(observation), sample_count=200)
    assert make_request_mask(indices.numpy(), 11, 4)[..., 6:].any()


def test_picks_end_at_the_first_stop():
    assert make_request_mask(np.array([[2, 4, 0, 4]]), 4, 4).tolist() == [
        [False, False, True, False]
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [({"widht": 8}, "Did you mean 'width'"), ({"width": 0}, "width=0"), ({"heads": 3}, "multiple")],
)
def test_bad_policy_options_are_named(options, message):
    with pytest.raises(MumimoError, match=message):
        make_network("conformer", Task(make_state()[0]), options)


@pytest.mark.parametrize("policy", SEQUENTIAL)
def test_greedy_decoding_takes_the_likeliest_pick_at_each_step(policy):
    config, observation = make_state(row_count=1, num_users=4, num_antennas=3)
    network = make_perturbed_network(policy, Task(config, epsilon=0.1))
    tokens, actions = network.read_tokens(observation), list_actions(policy, range(4), 3)
    log_probabilities = (
        score_group(network, tokens, actions[None]).log_probability[0].exp().detach()
    )
    indices, log_probability = sample_group(network, tokens, greedy=True)
    for step, pick in enumerate(indices[0, 0].tolist()):
        by_selection = torch.zeros(5).index_add(0, actions[:, step], log_probabilities)
        stops = step > 0 and by_selection[4] > by_selection[:4].sum()
        assert pick == (4 if stops else by_selection[:4].argmax())
        log_probabilities = log_probabilities * (actions[:, step] == pick)
    assert log_probability.exp().item() == pytest.approx(log_probabilities.sum().item(), rel=1e-3)


@pytest.mark.parametrize("policy", ["conformer", "pointer", "cnn", "mlp"])
def test_a_network_that_samples_scores_the_same_in_any_batch(policy):
    network = make_perturbed_network(policy, Task(make_state()[0]))

    def measure_rewards(episodes):
        result = evaluate(
            RAYLEIGH, network.agent(), episodes=episodes, env_kwargs=get_small_options(RAYLEIGH)
        )
        return result.episodes["reward"]

    greedy = measure_rewards(2)
    network.sample = True
    np.testing.assert_allclose(measure_rewards(4)[:2], measure_rewards(2), rtol=1e-5)
    assert (measure_rewards(2) != greedy).all()


@pytest.mark.parametrize(
    "options",
    [{}, {"width": 9, "heads": 3, "decoder_layers": 3, "stop_bias": -1, "candidate_rates": True}],
)
def test_the_compiled_decoder_gives_the_logits_of_the_torch_one(options):
    config, observation = make_state()
    network = make_perturbed_network("conformer", Task(config), noise=0.3, **options)
    tokens, decoder = network.read_tokens(observation), network.decoder
    arguments = (network.encode(tokens).detach(), tokens, network.task, 2)
    generator, allowed = np.random.default_rng(0), np.ones((6, 7), np.bool_)
    order = generator.permuted(np.tile(np.arange(6), (6, 1)), axis=1)
    previous = np.full(6, 6)
    with torch.no_grad():
        compiled, expected = decoder.make_step(*arguments), Decoder.make_step(decoder, *arguments)
        for position in range(config.user_limit):
            logits = compiled(previous, allowed)
            np.testing.assert_allclose(logits, expected(previous, allowed), atol=1e-4, rtol=1e-4)
            previous = order[:, position].copy()
            allowed[np.arange(6), previous] = False


@pytest.mark.parametrize("beamformer", ["zf", "mrc"])
def test_candidate_rates_can_express_the_greedy_search(beamformer):
    config, observation = make_state(row_count=16, num_users=9, beamformer=beamformer)
    network = make_network("conformer", Task(config), {"candidate_rates": True})
    network.decoder.rate_weights.bias.data = torch.tensor([1e5, -1e5])  # Own rate less the cost.
    expected = search_greedy_groups(as_complex(observation["channel"]), np.ones(9), beamformer, 4)
    np.testing.assert_array_equal(choose_action(network, observation), expected)


def test_candidate_rates_are_scored_as_sampled_beyond_the_user_limit():
    config, observation = make_state(num_users=9, num_antennas=2)
    task = Task(config, epsilon=0.9, respect_limit=False)
    network = make_perturbed_network("conformer", task, candidate_rates=True)
    tokens = network.read_tokens(observation)
    indices, sampled = sample_group(network, tokens, sample_count=5)
    assert (indices[..., 4] < 9).any()
    scored = score_group(network, tokens, indices).log_probability
    torch.testing.assert_close(scored, sampled, atol=1e-3, rtol=1e-4)


def test_candidate_rates_need_a_channel_estimate():
    env = make_small_vec(NEAR_FIELD, 1)
    network = make_network("conformer", Task(env.config), {"candidate_rates": True})
    with pytest.raises(MumimoError, match="needs a channel estimate"):
        network.choose(env.reset(seed=0)[0])


def test_a_low_stop_bias_fills_the_places():
    config, observation = make_state()
    network = make_network("conformer", Task(config), {"stop_bias": -30})
    indices, _ = sample_group(network, network.read_tokens(observation), sample_count=50)
    assert (make_request_mask(indices.numpy(), 6, 6).sum(axis=2) == config.user_limit).all()


def test_with_several_starts_an_untrained_ia_conformer_is_the_full_search():
    config, observation = make_state(row_count=16, num_users=9, beamformer="mrc")
    network = make_network("ia-conformer", Task(config), {"starts": 9})
    channel = as_complex(observation["channel"])
    expected = search_greedy_groups(channel, np.ones(9), "mrc", 4, starts=9, swaps=True)
    np.testing.assert_array_equal(choose_action(network, observation), expected)


@pytest.mark.parametrize("policy", POLICIES)
def test_the_declared_memory_covers_a_decision(policy):
    config, observation = make_state(row_count=4, num_users=300)
    agent = make_perturbed_network(policy, Task(config)).agent()
    with torch.profiler.profile(profile_memory=True) as profiler:
        choose_action(agent.network, observation)
    events = [e for e in profiler.profiler.kineto_results.events() if e.name() == "[memory]"]
    changes = [event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())]
    peak = np.cumsum(changes).max()
    assert peak < agent.memory_bytes(config, 4) < 8 * peak
