"""Tensors and their description in one safetensors file. Loading one runs no code."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from mumimo_agents.runs.directory import parse_metadata
from mumimo_agents.runs.migrations import (
    FORMAT_VERSION,
    READABLE_VERSIONS,
    migrate_tensors,
    parse_description,
)
from mumimo_envs.errors import MumimoError

#: A file's tensors and their description.
Weights = tuple[dict[str, Tensor], dict[str, Any]]


def _compute_digest(tensors: Mapping[str, Tensor], description: str) -> str:
    """safetensors checks a file's layout but not its contents."""
    digest = hashlib.sha256(description.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name}{tensor.dtype}{tuple(tensor.shape)}".encode())
        digest.update(tensor.reshape(-1).view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()


def encode_weights(tensors: Mapping[str, Tensor], description: Mapping[str, Any]) -> bytes:
    """The bytes of a file that holds `tensors` and the JSON `description`."""
    # Copies, because safetensors refuses tensors that share memory, as tied layers' do.
    on_cpu = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    text = json.dumps(description)
    metadata = {
        "format_version": str(FORMAT_VERSION),
        "description": text,
        "sha256": _compute_digest(on_cpu, text),
    }
    return safetensors.torch.save(on_cpu, metadata)


def read_weights(path: Path) -> Weights:
    """Return the tensors and the description in a file, migrated to the current format."""
    # One read, as safe_open opens the path twice and a training run may replace it in between.
    try:
        data = path.read_bytes()
    except FileNotFoundError:
        raise MumimoError(f"{path} is missing. Restore it, or train again.") from None
    try:
        tensors = safetensors.torch.load(data)
    except safetensors.SafetensorError as error:
        raise MumimoError(f"{path} is damaged ({error}). Restore it, or train again.") from None
    metadata = parse_metadata(data)
    if (version := metadata.get("format_version")) not in list(map(str, READABLE_VERSIONS)):
        raise MumimoError(
            f"{path} has format version {version}, and this release reads {READABLE_VERSIONS}. "
            "It is not from mumimo-train, or it needs a newer mumimo."
        )
    if metadata.get("sha256") != _compute_digest(tensors, metadata.get("description", "")):
        raise MumimoError(f"{path} is damaged: its checksum is wrong. Restore it, or train again.")
    return migrate_tensors(tensors), parse_description(metadata)


def select_tensors(tensors: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """Return the tensors whose names start with `prefix`, without it."""
    return {key.removeprefix(prefix): v for key, v in tensors.items() if key.startswith(prefix)}
