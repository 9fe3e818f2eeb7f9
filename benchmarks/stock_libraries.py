"""Runs the recipes of docs/guides/other-libraries.md as printed, and scores them.

Run it as `python -m benchmarks.stock_libraries`. It writes docs/results/learned/sb3.csv.
"""

import re
import time
from pathlib import Path
from typing import Any

import torch

from benchmarks.tables import save_table
from mumimo_eval import evaluate

GUIDE = Path(__file__).parents[1] / "docs" / "guides" / "other-libraries.md"
SEEDS = (0, 1, 2)
EPISODES = 16


def _make_rows(imports: str, recipe: str) -> list[dict[str, Any]]:
    """The recipe's last two lines train and print, so the model can be scored between them."""
    *setup, learn, _ = recipe.splitlines()
    untrained, trained, seconds = [], [], []
    for seed in SEEDS:
        names: dict[str, Any] = {}
        exec(imports + "\n".join(setup).replace("seed=0", f"seed={seed}"), names)
        make, model = names["make"], names["model"]
        untrained.append(evaluate(make, model, episodes=EPISODES)["reward"])
        start = time.process_time()
        exec(learn, names)
        seconds.append(time.process_time() - start)
        trained.append(evaluate(make, model, episodes=EPISODES)["reward"])
    config = make().unwrapped.config
    sizes = {"num_users": config.num_users, "num_antennas": config.num_antennas}
    random_reward, fair = (
        evaluate("RayleighMUMIMO-v0", name, episodes=EPISODES, env_kwargs=sizes)["reward"]
        for name in ("random", "pf")
    )
    size = f"{config.num_users} × {config.num_antennas}"
    return [
        {"algo": type(model).__name__, "size": size, "seed": seed}
        | {"untrained": f"{before.mean:.1f}"}
        | {"reward": f"{after.mean:.1f}", "ci95": f"{after.half_width:.1f}"}
        | {"random": f"{random_reward.mean:.1f}", "random_ci95": f"{random_reward.half_width:.1f}"}
        | {"pf": f"{fair.mean:.1f}", "pf_ci95": f"{fair.half_width:.1f}"}
        | {"max_cpu_seconds": round(max(seconds))}
        for seed, before, after in zip(SEEDS, untrained, trained, strict=True)
    ]


def main() -> None:
    """Save a row for each recipe and seed."""
    torch.set_num_threads(1)
    text = GUIDE.read_text(encoding="utf-8")
    imports, *blocks = re.findall(r"^```python\n(.*?)^```$", text, flags=re.DOTALL | re.MULTILINE)
    recipes = [block for block in blocks if "model.learn" in block]
    save_table("learned/sb3.csv", (row for code in recipes for row in _make_rows(imports, code)))


if __name__ == "__main__":
    main()
