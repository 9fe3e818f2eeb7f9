"""A 95% interval on a recording covers the mean of all recordings like it, or is not given."""

import numpy as np
import pytest
from scipy.signal import lfilter

from mumimo_eval import evaluate
from support import RECORDED

RECORDINGS = 20


def draw_smooth(rng, length, memory):
    """Standard normal values whose neighbours are alike."""
    return lfilter([np.sqrt(1 - memory**2)], [1, -memory], rng.normal(size=length + 50))[50:]


def make_drop_sampler(drops, users):
    return lambda rng: rng.normal(size=(drops, 1)) + rng.normal(size=(drops, users))


def make_user_sampler(steps, users):
    return lambda rng: rng.normal(size=users) + 0.3 * rng.normal(size=(steps, users))


#: For each kind of recording: its users' levels, their axes, and the axis that is then cut.
KINDS = {
    "drops": (make_drop_sampler(20, 5), "drop,user", "drop"),
    "two drops": (make_drop_sampler(2, 12), "drop,user", "user"),
    "many users": (lambda rng: rng.normal(size=200), "user", "user"),
    "few users": (lambda rng: rng.normal(size=45), "user", "user"),
    "alike neighbours": (lambda rng: draw_smooth(rng, 1000, 0.8), "user", "user"),
    "users over time": (make_user_sampler(20, 10), "time,user", "time"),
    "a drifting level": (
        lambda rng: draw_smooth(rng, 80, 0.3)[:, None] + [0] * 4,
        "time,user",
        "time",
    ),
    "two blocks of time": (lambda rng: rng.normal(size=(40, 4)), "time,user", "time"),
    "users in two blocks": (lambda rng: rng.normal(size=(11, 11)), "time,user", "off"),
}


def score(levels, axes, num_users=4):
    """One antenna serves each user in turn, at 20 + its level. So the true mean rate is 20."""
    options = {"channels": 2 ** (10 + levels / 2) + 0j, "axes": axes, "tx_snr_db": 0}
    options |= {"num_users": num_users, "horizon": num_users}
    return evaluate(RECORDED, "round-robin", episodes=32, env_kwargs=options)


@pytest.mark.parametrize("kind", KINDS)
def test_intervals_cover_the_mean_of_independent_recordings(kind):
    draw, axes, split_by = KINDS[kind]
    results = [score(draw(np.random.default_rng(seed)), axes) for seed in range(RECORDINGS)]
    assert results[0].options["split_by"] == split_by
    means, widths = np.array([result["sum_rate"] for result in results]).T
    assert np.sum(np.abs(means - 20) <= widths) >= 16
    # Two units take Student's t to 12.7. No interval should be wider than that asks for.
    assert np.nanmedian(widths) < (25 if "two" in kind else 4) * means.std()


@pytest.mark.parametrize(
    ("draw", "axes", "num_users"),
    [
        (make_drop_sampler(5, 45), "drop,user", 40),
        (make_drop_sampler(5, 45), "drop,user", 4),
        (make_drop_sampler(5, 7), "subcarrier,user", 4),
        (make_user_sampler(200, 7), "time,user", 4),
        (lambda rng: rng.normal(size=(20, 4)), "time,user", 4),
        (lambda rng: rng.normal(size=35), "user", 4),
        (lambda rng: np.linspace(-1, 1, 200), "user", 4),
    ],
)
def test_a_single_sample_gets_no_interval(draw, axes, num_users, caplog):
    result = score(draw(np.random.default_rng(0)), axes, num_users)
    assert all(np.isnan(interval.half_width) for interval in result.summary().values())
    assert np.isnan(result.minus(result)["reward"].half_width)
    assert "scores get no confidence interval" in caplog.text
