"""`mumimo-train export`: a run's encoder as an ONNX file."""

import logging
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from mumimo_agents.neural import Network, NodeNetwork, Tokens
from mumimo_agents.neural.agent import NetworkAgent
from mumimo_agents.neural.heads.search import SearchHead
from mumimo_agents.neural.stored import load_network
from mumimo_envs.core.streams import Episode, Streams
from mumimo_envs.errors import MumimoError
from mumimo_eval.runtime.files import write_bytes
from mumimo_train.environments import make_trainable_batch
from mumimo_train.settings import Run


class _Encoder(nn.Module):
    """Takes the fields of `Tokens` by name. ONNX has no complex numbers, so those are pairs."""

    def __init__(self, network: Network, example: Tokens) -> None:
        super().__init__()
        self.network, self._example = network, example

    def forward(self, inputs: dict[str, Tensor]) -> tuple[Tensor, ...]:
        fields: dict[str, Any] = {"eligible": inputs["active"]}
        for name in inputs.keys() - {"active"}:
            is_complex = getattr(self._example, name).is_complex()
            fields[name] = torch.view_as_complex(inputs[name]) if is_complex else inputs[name]
        encoded = self.network.compute_embeddings(self._example._replace(**fields))
        if isinstance(head := self.network.head_distribution, SearchHead):
            return encoded, head.layers(encoded, inputs["features"])
        return (encoded,)


def export_encoder(run: Run, checkpoint: Path, output_path: Path) -> dict[str, Tensor]:
    """Write the encoder in `checkpoint` for the run's sizes, and return an example of its inputs.

    The outputs are `embeddings` and, under the search head, its `outputs`. The batch size is free.
    """
    if find_spec("onnxscript") is None:
        raise MumimoError('Exporting needs the onnx extra: run pip install ".[onnx]" in the clone.')
    batch = make_trainable_batch(run.env, run.variants()[0])
    network = load_network(checkpoint, batch.config, run.policy)
    agent = NetworkAgent(network)
    agent.reset(batch.config, Streams.of([Episode(0)] * batch.num_envs, "agent"))
    tokens = network.read_tokens(agent.read_inputs(batch.reset(seed=0)[0]))
    fields = {"features": tokens.features, "edges": tokens.edges, "active": tokens.eligible}
    if not isinstance(network, NodeNetwork):
        fields |= {"direction": tokens.direction, "channel": tokens.channel}
    # The exporter would take a batch size of 1 to be constant.
    inputs = {
        name: torch.cat([torch.view_as_real(v) if v.is_complex() else v] * 2).contiguous()
        for name, v in fields.items()
        if v is not None
    }
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # It lists optional packages.
    try:
        program: Any = torch.onnx.export(
            _Encoder(network, tokens).eval(),
            kwargs={"inputs": inputs},
            input_names=list(inputs),
            output_names=["embeddings", "outputs"][: 1 + (network.task.head == "search")],
            dynamic_shapes={"inputs": {name: {0: torch.export.Dim.DYNAMIC} for name in inputs}},
            verbose=False,
        )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).partition("\n")[0]
        raise MumimoError(f"torch cannot convert {type(network).__name__}: {cause}") from None
    write_bytes(output_path, program.model_proto.SerializeToString())
    return inputs
