"""The near-field simulator against the plain version in `reference.near_field`."""

from collections import deque
from dataclasses import fields

import gymnasium as gym
import numpy as np
import pytest
from scipy import stats

from mumimo_agents import find_scheme
from mumimo_envs.arrays import as_complex
from mumimo_envs.core.components import import_object
from mumimo_envs.core.streams import Episode, Streams
from mumimo_envs.near_field.beam_training import BEAM_TRAINERS
from mumimo_envs.near_field.channel import ScatteringClusters
from mumimo_envs.near_field.config import NearFieldConfig
from mumimo_eval import evaluate
from reference import near_field as plain
from support import NEAR_FIELD, draw_actions

TRAINERS = ["kl-ucb", "two-phase", "exhaustive", "full-csi", "oracle-csi"]


class Twins:
    """Our environment and the plain one, on the same channels and the same pilot noise.

    The channel model and the trainer are ours, wrapped to note what passes through them. The
    plain version must ask for the very same probes. It is given, as their noise, what is left of
    our measurements after its own hᴴd, and `assert_unit_noise` checks that this is only noise.
    """

    def __init__(self, seed=0, **options):
        twins, self.probes, self.noises = self, deque(), []

        class Model(ScatteringClusters):
            def drop(self, config, rng):
                twins.drop = super().drop(config, rng)
                return twins.drop

            def gains(self, streams, users, paths):
                gains = super().gains(streams, users, paths)
                twins.channel = np.einsum("kl,kln->kn", gains[0].astype(complex), twins.drop.paths)
                return gains

        self.settings = settings = plain.Settings(**options)

        class Trainer(import_object(BEAM_TRAINERS[settings.beam_training])):
            def survey(self, probe, eligible):
                return super().survey(twins.wrap_probe(probe), eligible)

            def select(self, probe, scheduled):
                twins.selected = np.flatnonzero(scheduled[0])
                return super().select(twins.wrap_probe(probe), scheduled)

        self.env = gym.make(
            NEAR_FIELD,
            disable_env_checker=True,
            **options | {"channel_model": Model, "beam_training": Trainer},
        )
        codebook = plain.make_polar_codebook(settings.num_antennas, settings.wavelength_m)
        self.plain = plain.Episode(settings, codebook, self.noise)
        self.env.unwrapped.set_tracing(True)
        self.observation, _ = self.env.reset(seed=seed)
        self.begin()

    def wrap_probe(self, probe):
        def record_probe(codewords):
            received = probe(codewords)
            sent = received.codewords[0] >= 0
            if sent.any():
                self.probes.append((received.codewords[0, sent], received.values[0][:, sent]))
            return received

        return record_probe

    def noise(self, users, codewords):
        if not len(codewords):
            return np.zeros((len(users), 0))
        sent, values = self.probes.popleft()
        np.testing.assert_array_equal(sent, codewords)
        assert not np.delete(values, users, axis=0).any(), "Only listeners hear a probe."
        clean = self.plain.channel[users].conj() @ self.plain.codebook[codewords].T
        self.noises.append(values[users] - clean / np.sqrt(self.settings.noise_power))
        return self.noises[-1]

    def begin(self):
        self.plain.begin(self.channel)
        observed, amplitude = self.observation, np.sqrt(self.settings.noise_power)
        np.testing.assert_allclose(observed["battery"], self.plain.battery, atol=2e-3)
        np.testing.assert_array_equal(observed["eligible"], self.plain.eligible)
        np.testing.assert_allclose(
            observed["beam_power"], self.plain.beam_power, rtol=2e-3, atol=1e-3
        )
        if "channel" in observed:
            estimate = self.plain.estimate / amplitude
            np.testing.assert_allclose(as_complex(observed["channel"]), estimate, atol=1e-3)

    def step(self, action):
        self.observation, reward, ended, _, info = self.env.step(action)
        asked = np.flatnonzero(action * self.plain.eligible)
        assert info["violation"] == (len(asked) > self.settings.max_scheduled)
        assert set(self.selected) <= set(asked)  # Over the limit, which of them is a lottery.
        assert len(self.selected) == min(len(asked), self.settings.max_scheduled)
        served, rates, effective = self.plain.serve(self.selected)
        np.testing.assert_array_equal(info["scheduled"], served)
        assert (info["pilots"], info["feedback"]) == (self.plain.pilots, self.plain.feedback)
        np.testing.assert_allclose(self.observation["last_rate"], rates, atol=1e-3)
        np.testing.assert_allclose(info["rates"], effective, atol=1e-3)
        assert reward == pytest.approx(effective.sum(), abs=2e-3)
        self.plain.trace.update(scheduled=served, rate=effective)
        for key, (values,) in self.env.unwrapped.pop_trace()[0].items():
            assert np.allclose(values, self.plain.trace[key], 1e-3, 0.01, equal_nan=True), key
        if not ended:
            self.begin()
        return reward, info, rates

    def run_episode(self):
        actions = draw_actions(self.settings.horizon, self.settings.num_users)
        actions[2] = 0
        infos = [self.step(action)[1] for action in actions]
        self.assert_unit_noise()
        return {key: np.array([info[key] for info in infos]) for key in infos[0]}

    def assert_unit_noise(self):
        if self.settings.beam_training != "oracle-csi":
            noise = np.concatenate([noise.ravel() for noise in self.noises])
            assert stats.kstest(np.abs(noise) ** 2, "expon").pvalue > 1e-4


@pytest.mark.parametrize("precoder", ["zf", "rzf", "none"])
@pytest.mark.parametrize("trainer", TRAINERS)
def test_every_block_matches_at_full_size(trainer, precoder):
    snr_db = {"zf": 20, "rzf": 0, "none": 10}[precoder]
    horizon = 30 if trainer == "kl-ucb" else 10
    twins = Twins(beam_training=trainer, precoder=precoder, snr_db=snr_db, horizon=horizon)
    infos = twins.run_episode()
    assert infos["violation"].any() and infos["sum_rate"].max() > 5


@pytest.mark.parametrize("trainer", TRAINERS)
@pytest.mark.parametrize(
    "options",
    [
        {"num_clusters": 3, "num_users": 14, "max_scheduled": 8},
        {"delay_symbols": 200, "feedback_symbols": 0.25, "battery_j": None},
        {"delay_symbols": 1100},
        {"num_antennas": 8, "num_users": 12, "max_scheduled": 8, "snr_db": 10},
    ],
    ids=["shared angles", "overheads", "little time left", "far field and crowded"],
)
def test_every_block_matches_under_other_options(trainer, options):
    Twins(**{"num_antennas": 128, "horizon": 12, **options}, beam_training=trainer).run_episode()


@pytest.mark.parametrize("trainer", TRAINERS)
@pytest.mark.parametrize("outage_rate", [0, 1])
def test_batteries_drain_alike(trainer, outage_rate):
    options = {"num_antennas": 64, "snr_db": -5, "battery_j": 11.5, "horizon": 40}
    twins = Twins(beam_training=trainer, outage_rate=outage_rate, **options)
    infos = twins.run_episode()
    assert twins.plain.eligible.sum() <= 2
    assert infos["energy_j"].sum() == pytest.approx((11.5 - twins.plain.battery).sum(), rel=1e-3)


@pytest.mark.parametrize(("trainer", "symbols"), [("kl-ucb", 200), ("two-phase", 140)])
def test_probes_past_the_end_of_the_block_teach_nothing(trainer, symbols):
    twins = Twins(beam_training=trainer, num_antennas=128, block_symbols=symbols, horizon=25)
    actions = np.zeros((25, 9), dtype=int)
    actions[:, :3] = 1
    pilots = [twins.step(action)[1]["pilots"] for action in actions]
    assert max(pilots) == symbols


@pytest.mark.parametrize("battery_weight", [1.0, 200.0])
def test_us_nfbt_makes_the_same_choices(battery_weight):
    twins = Twins(num_antennas=128, snr_db=0, battery_j=13, horizon=60)
    scheme = find_scheme("ea-ucb", twins.env.unwrapped.system).with_settings(
        {"battery_weight": battery_weight, "group_size": 5}
    )
    ours, theirs = scheme.make_agent(), plain.EnergyAwareUCB(twins.settings, battery_weight)
    ours.reset(twins.env.unwrapped.config, Streams.of([Episode(0)], "agent"))
    distance = (twins.drop.distance_m.mean(axis=1) - 6) / 8
    np.testing.assert_allclose(twins.observation["distance"], distance)

    def batch(values):
        return {key: np.asarray(value)[None] for key, value in values.items()}

    for block in range(1, 61):
        state = twins.plain
        users = theirs.choose(block, state.beam_power, distance, state.battery, state.eligible)
        action = ours.act(batch(twins.observation))[0]
        np.testing.assert_array_equal(np.flatnonzero(action), users)
        reward, info, rates = twins.step(action)
        ours.observe(batch(twins.observation), np.array([reward]), batch(info))
        theirs.learn(info["scheduled"], rates)
    assert not twins.plain.eligible.all()


def test_the_defaults_are_the_same():
    config = NearFieldConfig()
    for field in fields(plain.Settings):
        assert getattr(config, field.name) == field.default


def test_drops_follow_the_same_law():
    config, settings = NearFieldConfig(num_clusters=2), plain.Settings(num_clusters=2)
    rng = np.random.default_rng(0)
    ours = np.array([ScatteringClusters().drop(config, rng).paths for _ in range(60)])
    theirs = np.array([plain.drop(rng, settings)[0] for _ in range(60)])
    np.testing.assert_allclose(np.sum(np.abs(ours) ** 2, axis=(1, 2, 3)) / 9, 256, rtol=1e-5)

    def compute_features(paths):
        powers = np.sum(np.abs(paths) ** 2, axis=3)
        unit = paths / np.sqrt(powers)[..., None]
        slopes = np.angle(unit[:, :, 0, 1:] * unit[:, :, 0, :-1].conj())
        return {
            "user power": powers.sum(axis=2),
            "path power": powers[:, :, 0],
            "angle": slopes[..., 127],
            "curvature": slopes[..., -1] - slopes[..., 0],
            "cluster width": np.abs(np.sum(unit[:, :, 0] * unit[:, :, 1].conj(), axis=2)),
        }

    ours, theirs = compute_features(ours), compute_features(theirs)
    for name in ours:
        assert stats.ks_2samp(ours[name].ravel(), theirs[name].ravel()).pvalue > 1e-3, name


def test_angles_are_dealt_without_replacement():
    config = NearFieldConfig(num_users=14, num_clusters=3, num_antennas=8)
    drop = ScatteringClusters().drop(config, np.random.default_rng(0))
    for angles in np.degrees(drop.angle_rad.T).round():
        assert sorted(angles[:9]) == list(range(-60, 61, 15))
        assert len(set(angles[9:])) == 5
    assert (drop.angle_rad[:, 0] != drop.angle_rad[:, 1]).any()


def test_us_nfbt_scores_alike_with_independent_randomness():
    options = {"num_antennas": 128, "horizon": 40}
    theirs = plain.run_us_nfbt(np.random.default_rng(0), 20, **options)
    ours = evaluate(NEAR_FIELD, "us-nfbt", episodes=64, env_kwargs=options).episodes["reward"]
    assert stats.ttest_ind(ours, theirs).pvalue > 1e-3
