"""What a network of traffic cells declares."""

from dataclasses import replace

from mumimo_envs.traffic.multi_cell import tr38901
from mumimo_envs.traffic.multi_cell.channel import NetworkRays
from mumimo_envs.traffic.multi_cell.config import MultiCellConfig
from mumimo_envs.traffic.system import TRAFFIC

NETWORK_SOURCES = {"rays": NetworkRays, "uma": tr38901.UrbanMacro, "umi": tr38901.UrbanMicro}

MULTI_CELL = replace(
    TRAFFIC,
    config_type=MultiCellConfig,
    simulator="mumimo_envs.traffic.multi_cell.simulator:MultiCellSimulator",
    parts={**TRAFFIC.parts, "channel_model": NETWORK_SOURCES},
)
