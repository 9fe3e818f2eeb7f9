"""What the traffic system declares."""

from dataclasses import replace

from mumimo_envs.channels.predictors import CSI_PREDICTORS
from mumimo_envs.channels.recorded.config import UNIT_KEYS
from mumimo_envs.core.metrics import COMMON_METRICS, Last, Mean, Metric
from mumimo_envs.core.system import System
from mumimo_envs.phy.downlink import PRECODERS
from mumimo_envs.traffic.channel import CHANNEL_SOURCES
from mumimo_envs.traffic.config import TrafficConfig
from mumimo_envs.traffic.generators import TRAFFIC_GENERATORS
from mumimo_envs.traffic.recorded_config import RecordedTrafficConfig
from mumimo_envs.traffic.reward import REWARDS
from mumimo_envs.traffic.scores import SCORE_KEYS
from mumimo_envs.traffic.trace import HISTOGRAMS, TRACE_COLUMNS

_NO_PACKETS = (
    "no packet's deadline falls inside the episode, among those that arrive after warmup_ms. Full "
    "buffers have no packets. For other traffic, set a horizon well beyond the warm-up and the "
    "delay budget"
)


def _declare_packet_metric(
    key: str, heading: str, decimals: int, axis_label: str, in_tables: bool = True
) -> dict[str, Metric]:
    compute = Last(key, count_key="counted_packets")
    return {key: Metric(heading, decimals, compute, axis_label, in_tables, _NO_PACKETS)}


_TRAFFIC_METRICS = {
    **_declare_packet_metric("lost_share", "lost", 4, "share of bits lost"),
    **_declare_packet_metric("satisfied_share", "satisfied", 3, "share of users satisfied"),
    **_declare_packet_metric("delay_ms", "delay ms", 2, "mean packet delay (ms)"),
    **_declare_packet_metric(
        "delay_p99_ms", "99% delay ms", 2, "99th percentile of delay (ms)", False
    ),
    **_declare_packet_metric(
        "packet_mbps", "packet Mbit/s", 1, "packet throughput (Mbit/s)", False
    ),
    **_declare_packet_metric(
        "packet_mbps_p5", "5% packet Mbit/s", 1, "5% packet throughput (Mbit/s)", False
    ),
    "counted_packets": Metric("counted packets", 0, Last("counted_packets"), in_tables=False),
    "block_errors": Metric("block errors", 3, Last("block_errors"), "share of blocks that failed"),
    "layers": Metric("layers", 2, Mean("layers"), "users on each subband"),
    **{
        key: Metric(key.replace("_", " "), 1, Mean(key), in_tables=False)
        for key in ("arrived_bits", "open_bits", "open_packets")
    },
}
_COMMON_METRICS = {key: metric._replace(in_tables=False) for key, metric in COMMON_METRICS.items()}
# The station learns what was delivered only from the acknowledgements, which it observes.
_OUTCOMES = ("rates", "sum_rate", "fairness", "timely_bits", "lost_bits", *SCORE_KEYS)

TRAFFIC = System(
    config_type=TrafficConfig,
    simulator="mumimo_envs.traffic.simulator:TrafficSimulator",
    metrics=_COMMON_METRICS | {"reward": COMMON_METRICS["reward"]} | _TRAFFIC_METRICS,
    scheme_options=("precoder", "csi_predictor", "target_block_errors", "offset_step_db"),
    hidden_info=tuple(key for key in _OUTCOMES if key != "layers"),
    trace_columns=TRACE_COLUMNS,
    histograms=HISTOGRAMS,
    truncates=True,
    parts={
        "channel_model": CHANNEL_SOURCES,
        "traffic": TRAFFIC_GENERATORS,
        "precoder": PRECODERS,
        "csi_predictor": CSI_PREDICTORS,
        "reward": REWARDS,
    },
)
RECORDED_TRAFFIC = replace(
    TRAFFIC,
    config_type=RecordedTrafficConfig,
    simulator="mumimo_envs.traffic.recorded_simulator:RecordedTrafficSimulator",
    hidden_info=(*TRAFFIC.hidden_info, *UNIT_KEYS),
    parts={name: choices for name, choices in TRAFFIC.parts.items() if name != "channel_model"},
)
