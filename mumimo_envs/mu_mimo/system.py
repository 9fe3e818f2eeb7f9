"""What the MU-MIMO system declares, on simulated and on recorded channels."""

from dataclasses import replace

from mumimo_envs.channels.predictors import CSI_PREDICTORS
from mumimo_envs.channels.recorded.config import UNIT_KEYS
from mumimo_envs.core.system import System
from mumimo_envs.core.traces import SINR_COLUMN, TraceColumn
from mumimo_envs.mu_mimo.channels import CHANNEL_SOURCES
from mumimo_envs.mu_mimo.config import MuMimoConfig
from mumimo_envs.mu_mimo.groups import fairness_credit, score_groups
from mumimo_envs.mu_mimo.recorded_config import RecordedConfig

MU_MIMO = System(
    config_type=MuMimoConfig,
    simulator="mumimo_envs.mu_mimo.simulator:MuMimoSimulator",
    scheme_options=("csi_predictor",),
    trace_columns=SINR_COLUMN
    | {"channel_gain_db": TraceColumn("channel gain over noise (dB)", in_timeline=True)},
    parts={"channel_model": CHANNEL_SOURCES, "csi_predictor": CSI_PREDICTORS},
    score_groups=score_groups,
    fairness_credit=fairness_credit,
)
RECORDED_MU_MIMO = replace(
    MU_MIMO,
    config_type=RecordedConfig,
    simulator="mumimo_envs.mu_mimo.recorded_simulator:RecordedSimulator",
    hidden_info=UNIT_KEYS,
    parts={"csi_predictor": CSI_PREDICTORS},
)
