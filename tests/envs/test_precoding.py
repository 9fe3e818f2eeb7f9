"""The near-field solvers against 60-digit arithmetic, and with the users renumbered."""

import mpmath
import numpy as np
import pytest

from mumimo_agents.systems.near_field.battery_aware import BatteryAware
from mumimo_envs.arrays import as_interleaved, power
from mumimo_envs.core.streams import Episode, Streams
from mumimo_envs.near_field.config import NearFieldConfig
from mumimo_envs.phy.precoding import PRECODERS, compute_downlink_sinrs
from support import draw_complex_normal

USERS = 5
CASES = ["plain", "nearly dependent", "120 dB apart", "twins", "unheard", "loud twins"]


def make_scenario(case, rng):
    """The true effective channel, its estimate, and the analog beams."""
    beams = draw_complex_normal(rng, USERS, 8)
    beams /= np.linalg.norm(beams, axis=1, keepdims=True)
    effective = 30 * draw_complex_normal(rng, USERS, USERS)
    if case == "nearly dependent":
        effective[1] = effective[0] + effective[3] + 1e-4 * effective[1]
    if case == "120 dB apart":
        effective *= np.logspace(3, -3, USERS, dtype=np.float32)[:, None]
    if case == "loud twins":
        effective *= 1e5
    estimate = effective.copy()
    if "twins" in case:
        estimate[1] = estimate[3]
    if case == "unheard":
        estimate[1] = 0
    return effective, estimate, beams


def compute_exact_sinrs(effective, estimate, beams, precoder):
    with mpmath.workdps(60):
        true, guess, analog = (mpmath.matrix(m.tolist()) for m in (effective, estimate, beams.T))
        digital = mpmath.eye(USERS)
        if precoder != "none":  # The pseudo-inverse is the limit of a vanishing ridge.
            ridge = 1 if precoder == "rzf" else mpmath.mpf(10) ** -25
            digital = guess.H * (guess * guess.H + ridge * digital) ** -1
        responses, sent = (np.array((m * digital).tolist(), complex) for m in (true, analog))
    received = power(responses) / np.maximum(power(sent).sum(axis=0), 1e-300)
    return received.diagonal() / (1 + (received * (1 - np.eye(USERS))).sum(axis=1))


@pytest.mark.parametrize("precoder", PRECODERS)
@pytest.mark.parametrize("case", CASES)
def test_sinrs_are_exact_in_any_order_of_the_users(case, precoder):
    rng = np.random.default_rng(0)
    effective, estimate, beams = make_scenario(case, rng)
    expected = compute_exact_sinrs(effective, estimate, beams, precoder)
    orders = np.array([rng.permutation(USERS) for _ in range(20)])
    cells = orders[:, :, None], orders[:, None, :]
    sinrs = compute_downlink_sinrs(effective[cells], estimate[cells], orders, beams, precoder)
    np.testing.assert_allclose(np.log2(1 + sinrs), np.log2(1 + expected[orders]), atol=1e-4)


def test_beams_that_cancel_each_other_gain_nothing_from_rounding():
    rng = np.random.default_rng(0)
    channel, beam = 30 * draw_complex_normal(rng, 2, 64), draw_complex_normal(rng, 64)
    beams = np.array([beam, beam * np.complex64(1 + 2e-7j)]) / np.linalg.norm(beam)
    estimate = np.complex64([[[1, 1], [1, 1 + 1e-7j]]])
    effective = (channel.conj() @ beams.T)[None]
    sinrs = compute_downlink_sinrs(effective, estimate, np.array([[0, 1]]), beams, "zf")
    assert (sinrs[0] <= power(effective[0, :, 0])).all()


@pytest.mark.parametrize("case", CASES)
def test_the_battery_aware_search_is_exact_in_any_order_of_the_users(case):
    rng = np.random.default_rng(1)
    channel = make_scenario(case, rng)[1]

    def compute_utility(group):
        with mpmath.workdps(60):
            try:
                inverse = mpmath.matrix(channel[np.ix_(group, group)].tolist()) ** -1
            except ZeroDivisionError, TypeError:  # mpmath's two answers to a singular matrix.
                return -np.inf
        return np.log2(1 + 1 / power(np.array(inverse.tolist(), complex)).sum(axis=0)).sum()

    group = []
    while larger := [[*group, k] for k in range(USERS) if k not in group]:
        if compute_utility(best := max(larger, key=compute_utility)) <= (
            compute_utility(group) if group else 0
        ):
            break
        group = best
    orders = np.array([rng.permutation(USERS) for _ in range(20)])
    agent = BatteryAware()
    agent.reset(NearFieldConfig(num_users=USERS, battery_j=None), Streams.of([Episode(0)], "agent"))
    ones = np.ones(orders.shape, np.float32)
    observation = {"battery": 30 * ones, "eligible": ones, "progress": 0 * ones[:, :1]}
    observation["beam_channel"] = as_interleaved(channel[orders[:, :, None], orders[:, None, :]])
    np.testing.assert_array_equal(agent.act(observation), np.isin(orders, group))
