"""A wrapper and a system that no package knows of go through comparisons, sweeps and training."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

from doc_examples import find_python_blocks
from mumimo_eval import compare, evaluate
from mumimo_eval.cli import main
from mumimo_train import train
from outside.my_queues import longest_queues, make_queues
from support import RAYLEIGH, get_small_options, read_rows

QUEUES, SUBBANDS = "outside.my_queues:Queues-v0", "outside.my_subbands:Subbands-v0"
#: The id, a good agent, a metric of its own, and options that keep it quick.
CASES = {
    "wrapper": (QUEUES, "pf", "backlog", get_small_options(RAYLEIGH)),
    "system": (SUBBANDS, "outside.my_subbands:best_on_each", "energy_j", {"horizon": 8}),
}


@pytest.mark.parametrize("name", ["my_queues.py", "my_subbands.py"])
def test_the_manual_shows_these_very_files(name):
    source = Path(__file__).with_name(name).read_text(encoding="utf-8")
    assert source in find_python_blocks("your-own-problem")


def test_a_wrappers_reward_and_metric_are_those_of_a_loop_by_hand():
    options = {"num_users": 30, "horizon": 12, "load": 3}
    env, rewards, backlogs = make_queues(**options), [], []
    observation, _ = env.reset(seed=0, options={"split": "test", "episode": 1})
    for _ in range(12):
        observation, reward, _, _, info = env.step(longest_queues(observation))
        rewards.append(reward)
        backlogs.append(info["backlog"])
    for named in (QUEUES, make_queues):
        scores = evaluate(named, longest_queues, episodes=2, env_kwargs=options).episodes
        assert scores["reward"][1] == pytest.approx(np.mean(rewards))
        assert scores["backlog"][1] == pytest.approx(np.mean(backlogs))
        assert scores["reward"][1] < 0.9 * scores["sum_rate"][1]


def test_the_best_user_on_each_subband_gets_the_rate_that_theory_gives():
    gains = np.random.default_rng(0).exponential(size=(200_000, 4)).max(axis=1)
    result = compare(SUBBANDS, {"best": CASES["system"][1], "random": "random"}, episodes=64)
    assert result["best"]["reward"].mean == pytest.approx(np.log2(1 + 10 * gains).mean(), rel=0.01)
    assert result["best"]["energy_j"].mean == pytest.approx(0.3)
    assert result["random"]["reward"].mean < 0.8 * result["best"]["reward"].mean
    assert gym.make(SUBBANDS).action_space.shape == (12,)


@pytest.mark.parametrize(("env", "agent", "metric", "options"), CASES.values(), ids=CASES)
def test_a_sweep_draws_their_own_metric(env, agent, metric, options, user_directory):
    flags = f"--agents good={agent} random --grid snr_db=0,10 --metrics {metric} --episodes 3"
    settings = [f"{key}={value}" for key, value in options.items()]
    main(["sweep", env, *flags.split(), "--workers", "0", "--out", "out", "--set", *settings])
    (line,) = read_rows("out/summary.csv", agent="good", metric=metric, snr_db="10")
    expected = evaluate(env, agent, episodes=3, env_kwargs=options | {"snr_db": 10})[metric]
    assert float(line["mean"]) == pytest.approx(expected.mean, rel=1e-5)
    assert Path(f"out/{metric}.png").stat().st_size > 5000


@pytest.mark.parametrize(("algo", "policy"), [("es", "gnn"), ("ppo", "conformer")])
@pytest.mark.parametrize(("env", "agent", "metric", "options"), CASES.values(), ids=CASES)
def test_training_improves_on_them(env, agent, metric, options, algo, policy, user_directory):
    settings = {"steps": 4096, "validations": 2, "baselines": ()}
    run = train(env, algo, policy, "run", env_kwargs=options, **settings)
    untrained, *_, last = (float(row["reward"]) for row in read_rows(run / "curve.csv"))
    assert last > untrained
    assert evaluate(env, run, episodes=2, env_kwargs=options)[metric].mean > 0
