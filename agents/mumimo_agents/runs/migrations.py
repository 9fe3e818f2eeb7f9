"""Upgrades of stored runs and weights. No other file knows an earlier format."""

import json
import math
from typing import Any

FORMAT_VERSION = 3
#: Version 2 changed only the files of sweeps.
READABLE_VERSIONS = (1, 3)


#: Version 1 counted these by other definitions.
_TRAFFIC_METRICS = (
    *("lost_share", "satisfied_share", "delay_ms", "delay_p99_ms", "packet_mbps", "packet_mbps_p5"),
)


def parse_description(metadata: dict[str, str]) -> dict[str, Any]:
    """Return the description in a weights file's metadata, with what earlier releases lacked."""
    description = json.loads(metadata["description"])
    if metadata["format_version"] == "1" and description["system"] == "traffic":
        for row in description["progress"]["curve"]:  # A resumed run must not continue them.
            for name in filter(row.__contains__, _TRAFFIC_METRICS):
                row[f"{name}_v1"], row[name] = row[name], math.nan
    options = description["options"]
    # A variant of a mix may have shared the options that come from a file, or have had its own.
    unknown = {key: None for key in ("split_by", "checksum") if key in options}
    variants = [
        options | values | variant for variant in description["mix"] for values in ({}, unknown)
    ]
    missing = {"inputs": {"version": 1, "extras": []}, "trained_on": [options, *variants]}
    return missing | description


def migrate_tensors[T](tensors: dict[str, T]) -> dict[str, T]:
    """Rename the output layer of `gnn`, which version 1 stored among the encoder's weights."""
    renamed = dict(tensors)
    for prefix in ("network", "best"):
        if f"{prefix}.weights.output_direct" in tensors:
            for name in ("output", "output_direct", "output_bias"):
                renamed[f"{prefix}.head_parameters.{name}"] = renamed.pop(
                    f"{prefix}.weights.{name}"
                )
    return renamed
