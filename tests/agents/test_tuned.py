"""What agents and schemes offer for tuning, and which stored values they take."""

from dataclasses import replace

import pytest

from mumimo_agents import Scheme, find_scheme
from mumimo_agents.bandits.thompson import Thompson
from mumimo_agents.classical.sus import SemiOrthogonal
from mumimo_agents.tuned import has_stored_values
from mumimo_envs.core.streams import Episode, Streams
from mumimo_envs.errors import MumimoError
from mumimo_envs.mu_mimo.config import MuMimoConfig
from mumimo_envs.mu_mimo.system import MU_MIMO
from mumimo_envs.near_field.config import NearFieldConfig
from mumimo_envs.near_field.system import NEAR_FIELD
from outside.my_subbands import SubbandConfig


def reset_agent(agent, config):
    agent.reset(config, Streams.of([Episode(0)], "agent"))
    return agent


def test_what_the_user_set_is_not_tuned():
    config = MuMimoConfig()
    assert list(find_scheme("sus", MU_MIMO).tunable(config)) == ["alpha", "group_size"]
    pinned = find_scheme(Scheme("sus", {"alpha": 0.4}), MU_MIMO)
    assert pinned.tunable(config) == {"group_size": list(range(1, 17))}
    assert not has_stored_values(pinned, config)
    assert not find_scheme(SemiOrthogonal(), MU_MIMO).tunable(config)


def test_only_the_tuned_scheme_may_move_the_papers_kl_values():
    config = NearFieldConfig()
    paper, ours = (find_scheme(name, NEAR_FIELD) for name in ("us-nfbt", "us-nfbt-tuned"))
    assert list(paper.tunable(config)) == ["group_size"]
    assert NEAR_FIELD.configure(paper.env_options({})).kl_exploration == 3
    assert list(ours.tunable(config, {"kl_exploration": 1})) == ["group_size", "kl_keep_ratio"]
    assert ours.env_options({"kl_exploration": 1})["kl_exploration"] == 1
    assert has_stored_values(ours, NEAR_FIELD.configure(ours.env_options({})))


def test_one_key_of_a_trainers_options_can_be_tuned():
    name = "beam_training_options.shortlist"
    scheme = Scheme("opportunistic", tunable_options={name: (6, 12)})
    scheme, overrides = (
        find_scheme(scheme, NEAR_FIELD),
        {"beam_training_options": {"refine": False}},
    )
    assert scheme.env_options(overrides)["beam_training_options"] == {
        "refine": False,
        "shortlist": 6,
    }
    chosen = scheme.with_settings({name: 12}, NEAR_FIELD.scheme_options)
    assert chosen.env_options({})["beam_training_options"] == {"shortlist": 12}
    assert name in scheme.tunable(NearFieldConfig(), overrides)
    assert name not in scheme.tunable(
        NearFieldConfig(), {"beam_training_options": {"shortlist": 3}}
    )


@pytest.mark.parametrize("change", [{"snr_db": 6}, {"num_users": 41}, {"channel_model": object}])
def test_stored_values_apply_only_where_they_were_tuned(change):
    scheme, config = find_scheme("sus", MU_MIMO), MuMimoConfig(beamformer="mrc")
    assert has_stored_values(scheme, config)
    assert not has_stored_values(scheme, replace(config, **change))


def test_other_channels_take_ray_dopplers_values_and_other_systems_nobodys():
    rayleigh, ray_doppler, custom = (
        reset_agent(SemiOrthogonal(), MuMimoConfig(channel_model=model)).values["alpha"]
        for model in ("rayleigh", "ray-doppler", object)
    )
    assert custom == ray_doppler != rayleigh
    unstored = SemiOrthogonal()
    unstored.hyperparameters = {"alpha": (-1, ())}
    assert reset_agent(unstored, SubbandConfig()).values == {"alpha": -1}
    assert reset_agent(Thompson(), SubbandConfig(num_antennas=3)).size == 3


def test_a_group_size_scales_with_the_array_and_keeps_to_the_limit():
    size = reset_agent(Thompson(), MuMimoConfig()).size
    assert size < 16
    assert reset_agent(Thompson(), MuMimoConfig(num_antennas=32)).size == 2 * size
    assert reset_agent(Thompson(), NearFieldConfig(max_scheduled=8)).size == 8
    with pytest.raises(MumimoError, match="above the limit of 16"):
        reset_agent(Thompson(group_size=17), MuMimoConfig())


@pytest.mark.parametrize(
    ("agent", "name"),
    [("pf", "starts"), ("sus", "alpha"), ("jain-search", "fairness_cap"), (lambda o, n=3: o, "n")],
)
def test_no_numeric_parameter_takes_a_boolean(agent, name):
    with pytest.raises(MumimoError, match="not true or false"):
        find_scheme(Scheme(agent, {name: True}), MU_MIMO).make_agent()
