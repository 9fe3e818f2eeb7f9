"""MU-MIMO settings that cannot be what was meant."""

import pytest

from mumimo_envs.errors import MumimoError
from support import RAY_DOPPLER, make_small


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"carrier_ghz": 28e9}, "in GHz"),
        ({"fair_penalty_weight": 20}, "shares of the reward"),
        ({"angle_spread_deg": 1000}, "in degrees"),
        ({"csi_delay": 0.002}, "integer"),
        ({"min_distance_m": 1000, "cell_radius_m": 2000, "reference_distance_m": 0.5}, "be 0"),
    ],
)
def test_values_in_a_wrong_unit_are_refused(options, cause):
    with pytest.raises(MumimoError, match=cause):
        make_small(RAY_DOPPLER, **options)
