"""The settings of a three-round training run on a small system."""

from support import RAYLEIGH, get_small_options

QUICK = {
    "steps": 96,
    "num_envs": 4,
    "rollout_steps": 4,
    "batch_size": 16,
    "epochs": 1,
    "validations": 3,
    "validation_episodes": 2,
    "baselines": (),
}
QUICK_FLAGS = [
    *("--algo", "ppo"),
    "--set",
    *(f"{key}={value}" for key, value in get_small_options(RAYLEIGH).items()),
    *(f"train.{key}={value}" for key, value in QUICK.items() if key != "baselines"),
]
