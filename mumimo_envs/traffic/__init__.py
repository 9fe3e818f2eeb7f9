"""A downlink cell in which packets arrive, wait and expire."""

from mumimo_envs.core.registration import register

#: The link of version 1. The config's own defaults are those of version 0.
LINK_V1 = {
    "tdd_pattern": "DDDSU",
    "max_transmissions": 4,
    "link_adaptation": "measured",
    "backoff_levels_db": (-6.0, -3.0, 0.0, 3.0),
    "warmup_ms": 100.0,
}

register("TrafficMUMIMO-v0", f"{__name__}.system:TRAFFIC")
register("TrafficMUMIMO-v1", f"{__name__}.system:TRAFFIC", num_users=24, **LINK_V1)
register("MultiCellMUMIMO-v0", f"{__name__}.multi_cell.system:MULTI_CELL", num_users=8, **LINK_V1)
register("RecordedTrafficMUMIMO-v0", f"{__name__}.system:RECORDED_TRAFFIC")
register("RecordedTrafficMUMIMO-v1", f"{__name__}.system:RECORDED_TRAFFIC", **LINK_V1)
