"""What holds for every registered agent, on every environment that it serves."""

import numpy as np
import pytest

from mumimo_agents import find_scheme, get_schemes, list_agent_names
from mumimo_envs import compiled
from mumimo_envs.core.make import system_and_config
from mumimo_envs.errors import MumimoError
from mumimo_eval import evaluate
from support import (
    ENV_IDS,
    MU_MIMO_IDS,
    NEAR_FIELD,
    RAYLEIGH,
    RECORDED,
    TRACKING,
    get_small_options,
)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


SYSTEMS = {env_id: system_and_config(env_id, get_small_options(env_id))[0] for env_id in ENV_IDS}
SCHEMES = {env_id: get_schemes(system) for env_id, system in SYSTEMS.items()}
# A recording only replaces the channels, so two agents cover it.
PAIRS = [
    (name, env_id)
    for env_id in ENV_IDS
    for name in SCHEMES[env_id]
    if env_id != RECORDED or name in ("pf", "gnn")
]


def measure_scores(name, env_id, episodes, **options):
    scheme = find_scheme(name, SYSTEMS[env_id])
    agent = scheme.make_agent()
    # Shipped weights run outside the sizes that they were measured on only if they are named.
    parameters = {"weights": next(iter(agent.measured))} if hasattr(agent, "measured") else {}
    if (
        env_id in (NEAR_FIELD, TRACKING)
        and {"channel", "beam_channel"} & {*agent.needs}
        and not scheme.options
    ):
        options["beam_training"] = "oracle-csi"  # It declares every key that an agent needs.
    if name == "conformer":  # Its weights are for the default arrays.
        near_field = {"num_antennas": 256, "carrier_ghz": 100}
        options |= near_field if env_id == NEAR_FIELD else {"num_antennas": 16}
    options = get_small_options(env_id, **options)
    return evaluate(env_id, name, episodes=episodes, env_kwargs=options, agent_kwargs=parameters)


@pytest.mark.parametrize(("name", "env_id"), PAIRS)
def test_an_episode_depends_on_neither_the_batch_nor_threads(name, env_id, threads, monkeypatch):
    alone, pair = (measure_scores(name, env_id, episodes).user_rates for episodes in (1, 2))
    monkeypatch.setattr(compiled, "_MICROSECONDS_PER_THREAD", 1e-6)
    threads(3)
    batch = measure_scores(name, env_id, 5).user_rates
    np.testing.assert_allclose(batch[:1], alone, rtol=1e-4)
    np.testing.assert_allclose(batch[:2], pair, rtol=1e-4)
    assert batch.any(axis=1).all()


@pytest.mark.parametrize(("name", "env_id"), PAIRS)
def test_agents_keep_to_the_limit_at_the_extremes(name, env_id):
    battery = {"battery_j": 10.5, "battery_threshold_j": 10} if env_id == NEAR_FIELD else {}
    # Traffic's metrics are defined only if some deadlines fall inside the episode.
    timing = {"delay_budget_ms": 2} if "Traffic" in env_id else {}
    timing |= {"horizon": 4} if env_id in MU_MIMO_IDS else {}
    for users, antennas, snr_db in ((1, 1, 60), (1, 5, -30), (7, 1, -30), (3, 8, 60), (9, 3, 60)):
        sizes = {"num_users": users, "num_antennas": antennas, "snr_db": snr_db}
        result = measure_scores(name, env_id, 2, **sizes, **battery, **timing)
        assert all(np.isfinite(values).all() for values in result.episodes.values()), sizes
        assert result["violations"].mean == 0, sizes
        assert snr_db < 0 or result["reward"].mean > 0, sizes


@pytest.mark.parametrize(
    ("name", "env_id"),
    [
        (name, e)
        for name in list_agent_names()
        for e in (NEAR_FIELD, RAYLEIGH)
        if name not in SCHEMES[e]
    ],
)
def test_an_agent_is_refused_where_it_cannot_serve(name, env_id):
    with pytest.raises(MumimoError, match="Here, choose from: random"):
        evaluate(env_id, name, env_kwargs=get_small_options(env_id))


def test_the_papers_schemes_pair_a_scheduler_with_a_trainer():
    for name, scheduler, trainer in (
        ("us-nfbt", "ea-ucb", "kl-ucb"),
        ("tpbt", "thompson", "two-phase"),
        ("icsig", "clique", "full-csi"),
    ):
        assert SCHEMES[NEAR_FIELD][name].agent == SCHEMES[NEAR_FIELD][scheduler].agent
        assert SCHEMES[NEAR_FIELD][name].options == {"beam_training": trainer}
