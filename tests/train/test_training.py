"""Training end to end, on small systems."""

import csv
import json
import re
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from doc_examples import find_python_blocks
from mumimo_agents.neural import Task
from mumimo_agents.neural.policies import make_network
from mumimo_agents.neural.policies.conformer import Conformer
from mumimo_agents.runs.weights_file import read_weights
from mumimo_envs.errors import MumimoError
from mumimo_envs.mu_mimo.config import MuMimoConfig
from mumimo_eval import compare, evaluate
from mumimo_eval.reports.tensorboard_writer import FIRST_GROUP
from mumimo_train import train
from mumimo_train.cli import main
from mumimo_train.optimizer import make_optimizer
from mumimo_train.progress import Progress
from mumimo_train.reports import Summary
from mumimo_train.resolve import resolve
from support import NEAR_FIELD, RAYLEIGH, TRACKING, get_small_options
from training_support import QUICK, QUICK_FLAGS

# One antenna and no shadowing: the task is to serve the user whose fading is best just now.
TOY = {"num_users": 4, "num_antennas": 1, "horizon": 20, "shadowing_db": 0, "path_loss_exponent": 0}


@pytest.mark.parametrize(
    ("algo", "policy"),
    [
        ("a2c", "conformer"),
        ("ppo", "pointer"),
        ("ppo", "cnn"),
        ("ppo", "mlp"),
        ("group", "conformer"),
    ],
)
def test_each_algorithm_learns_a_toy_task(algo, policy, tmp_path):
    settings = {"num_envs": 32, "learning_rate": 5e-3, "baselines": (), "validations": 1}
    settings |= {"steps": 1280 if policy == "conformer" else 6400, "entropy": 0, "epochs": 2}
    settings |= {"rollout_steps": 4 if algo == "a2c" else 20, "batch_size": 64}
    run = train(RAYLEIGH, algo, policy, tmp_path / "run", env_kwargs=TOY, **settings)
    scores = compare(
        RAYLEIGH, ["random", "pf", run], env_kwargs=TOY, episodes=64, tune=False
    ).results
    random_reward, good, learned = (result["reward"].mean for result in scores.values())
    assert learned > random_reward + 0.7 * (good - random_reward)


def test_a_teacher_is_imitated(tmp_path):
    settings = {"teacher": "greedy", "teacher_steps": 3840, "steps": 3840, "learning_rate": 1e-2}
    settings |= {"num_envs": 32, "batch_size": 64, "epochs": 2, "baselines": (), "validations": 1}
    run = train(RAYLEIGH, "ppo", "cnn", tmp_path / "run", env_kwargs=TOY, **settings)
    scores = compare(RAYLEIGH, ["random", "greedy", run], env_kwargs=TOY, tune=False).results
    random_reward, teacher, learned = (result["sum_rate"].mean for result in scores.values())
    assert learned > random_reward + 0.8 * (teacher - random_reward)


@pytest.mark.parametrize("policy", ["conformer", "ia-conformer", "pointer", "cnn", "mlp"])
def test_a_reloaded_checkpoint_repeats_its_validation_score(policy, env_id, tmp_path):
    has_trainers = env_id in (NEAR_FIELD, TRACKING)
    options = get_small_options(env_id, **({"beam_training": "survey"} if has_trainers else {}))
    one_round = QUICK | {"steps": 16, "num_envs": 2, "rollout_steps": 8, "validations": 1}
    run = train(env_id, "ppo", policy, tmp_path / "run", env_kwargs=options, **one_round)
    with (run / "curve.csv").open() as file:
        rewards = [float(row["reward"]) for row in csv.DictReader(file)]
    options.pop("beam_training", None)  # The run brings its own.
    for checkpoint, expected in (("best", max(rewards)), ("last", rewards[-1])):
        keywords = {"env_kwargs": options, "agent_kwargs": {"checkpoint": checkpoint}}
        result = evaluate(env_id, run, episodes=2, split="validation", **keywords)
        assert result["reward"].mean == pytest.approx(expected, rel=1e-6)


def test_the_curve_and_the_baselines_share_a_chart(tmp_path, capsys):
    main([RAYLEIGH, *QUICK_FLAGS, "train.baselines=pf,random", "--out", str(tmp_path / "r é")])

    def points(name):
        events = EventAccumulator(str(tmp_path / "r é" / name)).Reload()
        (tag,) = (tag for tag in events.Tags()["scalars"] if tag.startswith(FIRST_GROUP))
        return tag, {event.step: event.value for event in events.Scalars(tag)}

    tag, curve = points("")
    assert list(curve) == list(points("pf")[1]) == [0, 32, 64, 96]
    assert RAYLEIGH in tag and tag.endswith("reward")
    pf = compare(
        RAYLEIGH, ["pf"], episodes=2, split="validation", env_kwargs=get_small_options(RAYLEIGH)
    )["pf"]
    pf_tag, level = points("pf")
    assert pf_tag == tag and list(level.values()) == [pytest.approx(pf["reward"].mean)] * len(level)
    assert re.search(rf"pf +{pf['reward'].mean:.2f} +trained is", capsys.readouterr().out)
    (row_file,) = (tmp_path / "r é").glob("events.*.row")
    assert b"policy=graph-conformer algo=ppo" in row_file.read_bytes()
    saved = json.loads((tmp_path / "r é" / "run.json").read_text())
    assert saved["options"]["snr_db"] == 5
    assert saved["versions"]["torch"] == version("torch")


@pytest.mark.parametrize(("rate", "learns"), [(1e-12, False), (1e-2, True)])
def test_the_summary_says_so_if_nothing_was_learned(rate, learns, tmp_path, capsys):
    settings = {"steps": 1920, "num_envs": 32, "batch_size": 64, "rollout_steps": 10}
    settings |= {"learning_rate": rate, "baselines": "random", "validation_episodes": 16}
    train(RAYLEIGH, "ppo", "cnn", tmp_path / "run", env_kwargs=TOY, progress=True, **settings)
    printed = capsys.readouterr().out
    assert ("learned nothing" not in printed) == learns
    assert bool(re.search(r"untrained .* trained is ahead", printed)) == learns


def test_a_lead_within_its_interval_is_no_learning():
    curve = [{"step": 0, "reward": 2.0}, {"step": 9, "reward": 2.1}]
    for best, learned in (([2.3, 1.0, 3.0], False), ([1.1, 2.11, 3.09], True)):
        progress = Progress(curve=curve, episodes={"untrained": [1, 2, 3], "best": best})
        assert Summary(progress, {}).learned == learned


def test_small_scores_show_their_differences():
    curve = [{"step": 0, "reward": -0.114}, {"step": 9, "reward": -0.112}]
    episodes = {"untrained": [-0.114] * 3, "best": [-0.112] * 3}
    summary = Summary(Progress(curve=curve, episodes=episodes), {})
    assert "-0.1120" in summary.format_headline()
    assert "-0.1140  trained is ahead by 0.0020" in summary.make_table()


def test_runs_in_threads_keep_to_their_seeds(tmp_path):
    def weights(name):
        run = train(
            RAYLEIGH, "ppo", "cnn", tmp_path / name, env_kwargs=get_small_options(RAYLEIGH), **QUICK
        )
        return read_weights(run / "last.safetensors")[0]

    with ThreadPoolExecutor(2) as pool:
        together = list(pool.map(weights, "ab"))
    torch.testing.assert_close(together, [weights("alone")] * 2, rtol=0, atol=0)


@pytest.mark.parametrize("algo", ["a2c", "ppo", "group"])
def test_a_network_that_cannot_fit_in_memory_is_refused_at_once(algo, tmp_path, monkeypatch):
    monkeypatch.setattr("mumimo_envs.core.memory.get_free_memory", lambda: 2**30)
    options = {"num_users": 2000, "num_antennas": 4, "horizon": 2}
    with pytest.raises(MumimoError, match=r"Training on 2,000 users would need.*train\.num_envs"):
        train(RAYLEIGH, algo, "ia-conformer", tmp_path / "run", env_kwargs=options)


@pytest.mark.parametrize("recipe", [1, 2, 3], ids=["ppo", "sac", "dqn"])
def test_the_sb3_recipes_run_as_printed(recipe, capsys):
    imports, code = (find_python_blocks("guides/other-libraries")[i] for i in (0, recipe))
    code = re.sub(r"learn\([\d_]+\)", "learn(256)", code).replace("model)[", "model, episodes=2)[")
    exec(imports.replace("**options), [", "horizon=8, **options), [") + code, {})
    assert float(capsys.readouterr().out.split()[0]) > 0


def test_flags_override_presets_which_override_the_default(tmp_path):
    preset = tmp_path / "mine.toml"
    preset.write_text(
        "[env]\nsnr_db = 1\n[train]\nentropy = 0.5\nepsilon = 0.2\n"
        '[[when]]\nalgo = "a2c"\npolicy = { width = 8 }\n'
    )
    run = resolve(RAYLEIGH, "a2c", "cnn", 0, preset, {"train": {"epsilon": 0.3}})
    assert (run.training.entropy, run.training.epsilon) == (0.5, 0.3)
    assert (run.options, run.policy_options["width"]) == ({"snr_db": 1}, 8)
    assert resolve(RAYLEIGH, "ppo", "cnn", 0, preset, {}).policy_options.get("width") != 8
    paper = resolve(RAYLEIGH, "a2c", "conformer", 0, "paper", {}).training
    assert (paper.learning_rate, paper.critic_learning_rate, paper.epsilon) == (1e-4, 1e-3, 0.1)
    assert (paper.gae_lambda, paper.rollout_steps, paper.shaping) == (0, 1, 0)


@pytest.mark.parametrize("algo", ["a2c", "ppo"])
def test_only_the_default_conformer_has_candidate_rates_and_their_settings(algo):
    assert resolve(RAYLEIGH, algo, "conformer", 0, None, {}).policy_options["candidate_rates"]
    for preset in ("paper", "equal-steps"):
        run = resolve(RAYLEIGH, algo, "conformer", 0, preset, {})
        untuned = resolve(RAYLEIGH, algo, type("Untuned", (Conformer,), {}), 0, preset, {})
        assert (run.policy_options, run.training) == ({"candidate_rates": False}, untuned.training)


def test_actor_and_critic_keep_their_own_rates_and_gradient_limits():
    actor, critic = torch.nn.Linear(1, 1, bias=False), torch.nn.Linear(1, 1, bias=False)
    optimizer = make_optimizer(actor, critic, 1e-4, critic_ratio=10, max_norm=1)
    for group in optimizer.param_groups:  # As SB3 does before every update.
        group["lr"] = 1e-3
    before = [module.weight.item() for module in (actor, critic)]
    (0.5 * actor.weight + 1e6 * critic.weight).sum().backward()
    optimizer.step()
    assert [actor.weight.grad.item(), critic.weight.grad.item()] == pytest.approx([0.5, 1])
    moved = np.subtract(before, [module.weight.item() for module in (actor, critic)])
    assert moved == pytest.approx([1e-3, 1e-2], rel=1e-3)


def test_training_leaves_the_callers_random_state_alone(tmp_path):
    torch.manual_seed(5)
    expected = torch.rand(1)
    torch.manual_seed(5)
    train(RAYLEIGH, "a2c", "cnn", tmp_path / "run", env_kwargs=get_small_options(RAYLEIGH), **QUICK)
    assert torch.rand(1) == expected


def test_seeds_and_a_grid_give_one_run_each(tmp_path, capsys):
    flags = [RAYLEIGH, *QUICK_FLAGS, "--seeds", "0", "1", "--grid", "policy=mlp,cnn"]
    flags += ["--workers", "0", "--out", str(tmp_path)]
    main(flags)
    runs = [json.loads(path.read_text()) for path in sorted(tmp_path.glob("*/seed-*/run.json"))]
    assert [(r["policy"], r["seed"]) for r in runs] == [
        ("cnn", 0),
        ("cnn", 1),
        ("mlp", 0),
        ("mlp", 1),
    ]
    curves = {path: path.read_text() for path in tmp_path.rglob("curve.csv")}
    assert len(set(curves.values())) == 4
    with pytest.raises(SystemExit):
        main(flags)
    assert "--resume" in capsys.readouterr().err
    main([*flags, "--resume"])
    assert curves == {path: path.read_text() for path in curves}


def test_a_mix_trains_on_several_sizes_at_once(tmp_path):
    preset = tmp_path / "mix.toml"
    preset.write_text("[[mix]]\nnum_users = 5\n[[mix]]\nnum_users = 7\nsnr_db = 20\n")
    keywords = {"preset": preset, "env_kwargs": {"num_antennas": 4, "horizon": 8}, **QUICK}
    run = train(RAYLEIGH, "group", "ia-conformer", tmp_path / "run", **keywords)
    assert json.loads((run / "run.json").read_text())["mix"][1] == {"num_users": 7, "snr_db": 20}
    for algo, policy in (("ppo", "ia-conformer"), ("a2c", "gnn")):
        run = train(RAYLEIGH, algo, policy, tmp_path / algo, **keywords)
        assert read_weights(run / "last.safetensors")[1]["progress"]["steps"] == 96


def test_a_run_that_used_a_users_class_needs_it_named_again(user_directory):
    (user_directory / "my_nets.py").write_text(find_python_blocks("reference/networks")[0])
    for name in ("my_nets:PerUser", "my_nets:MyEncoder"):
        out = name.partition(":")[2]
        main([RAYLEIGH, *QUICK_FLAGS, "--policy", name, "--out", out])
        keywords = {"episodes": 2, "env_kwargs": get_small_options(RAYLEIGH)}
        with pytest.raises(MumimoError, match=f"--set mine.policy={name} "):
            compare(RAYLEIGH, {"mine": out}, **keywords)
        assert evaluate(RAYLEIGH, out, agent_kwargs={"policy": name}, **keywords)["reward"].mean > 0


def test_a_run_that_used_a_users_trainer_needs_it_named_again(tmp_path):
    trainer = {"beam_training": "mumimo_envs.near_field.beam_training.two_phase:TwoPhase"}
    options = get_small_options(NEAR_FIELD)
    run = train(NEAR_FIELD, "a2c", "cnn", tmp_path / "run", env_kwargs=options | trainer, **QUICK)
    with pytest.raises(MumimoError, match="never causes an import"):
        evaluate(NEAR_FIELD, run, env_kwargs=options)
    result = evaluate(NEAR_FIELD, run, episodes=1, env_kwargs=options, agent_kwargs=trainer)
    assert result.options["beam_training"] == trainer["beam_training"]


def test_the_plain_sb3_example_trains(user_directory):
    code = re.sub(r"learn\([\d_]+\)", "learn(1)", find_python_blocks("reference/wrappers")[0])
    scope = {}
    exec(code.replace("n_steps=25", "n_steps=2").replace("batch_size=200", "batch_size=32"), scope)
    model = scope["model"]
    assert model.policy.optimizer.state
    assert model.predict(model.env.reset(), deterministic=True)[0].shape == (model.n_envs, 40)


def test_an_mlp_refuses_another_user_count(tmp_path):
    run = train(
        RAYLEIGH, "a2c", "mlp", tmp_path / "run", env_kwargs=get_small_options(RAYLEIGH), **QUICK
    )
    with pytest.raises(MumimoError, match="num_users=6"):
        evaluate(RAYLEIGH, run, env_kwargs=get_small_options(RAYLEIGH, num_users=7))
    with pytest.raises(MumimoError, match="system='near-field'"):
        evaluate(NEAR_FIELD, run, env_kwargs=get_small_options(NEAR_FIELD))


def test_the_mlp_is_sb3s_default_architecture():
    layers = make_network("mlp", Task(MuMimoConfig()), {}).layers
    assert [getattr(layer, "out_features", type(layer)) for layer in layers] == [
        *(64, torch.nn.Tanh) * 2,
        40,
    ]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--set", "train.learnig_rate=1"], "Did you mean 'learning_rate'"),
        (["--set", "trian.epochs=1"], "Did you mean 'train'"),
        (["--set", "snr_db=nan"], "finite"),
        (["--steps", "0"], "steps=0"),
        (["--seed", "-1"], "seed"),
        (["--policy", "conformr"], "Did you mean 'conformer'"),
        (["--policy", "json:loads"], "subclass"),
        (["--preset", "papr"], "Did you mean 'paper'"),
        (["--algo", "group", "--set", "csi_delay=1"], "imperfect CSI"),
        (["--set", "train.baselines=clique"], "baseline clique"),
        (["--algo", "ppo", "--set", "train.teacher=pf"], "together"),
        (["--algo", "ppo", "--set", "train.num_envs=60000", "train.rollout_steps=100000"], "GiB"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_no_directory(flags, message, tmp_path, capsys):
    with pytest.raises(SystemExit) as exit:
        main([RAYLEIGH, "--out", str(tmp_path / "run"), "--set", "num_users=4", *flags])
    error = capsys.readouterr().err
    assert exit.value.code == 2
    assert message in error
    assert error.count("\n") == 1
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[env]\nreward = "os:getcwd"', "never causes an import"),
        ('[[mix]]\nchannel_model = "os:getcwd"', "never causes an import"),
        ('[train]\nbaselines = ["os:getcwd"]', "never causes an import"),
        ("[trian]\nsteps = 1", "Did you mean 'train'"),
        ("train = 3", "table"),
        ("[mix]\nsnr_db = 3", "two brackets"),
        ('[[when]]\nalgo = "pop"', "Did you mean 'ppo'"),
    ],
)
def test_bad_presets_are_refused(text, message, tmp_path):
    (tmp_path / "bad.toml").write_text(text)
    with pytest.raises(MumimoError, match=message):
        resolve(RAYLEIGH, "ppo", "mlp", 0, tmp_path / "bad.toml", {})


def test_validation_decodes_without_exploration_as_the_saved_run_does(tmp_path):
    run = train(
        RAYLEIGH,
        "a2c",
        "pointer",
        tmp_path / "run",
        env_kwargs=get_small_options(RAYLEIGH),
        epsilon=0.99,
        **QUICK,
    )
    with (run / "curve.csv").open() as file:
        best = max(float(row["reward"]) for row in csv.DictReader(file))
    result = evaluate(
        RAYLEIGH, run, episodes=2, split="validation", env_kwargs=get_small_options(RAYLEIGH)
    )
    assert result["reward"].mean == pytest.approx(best, rel=1e-6)
