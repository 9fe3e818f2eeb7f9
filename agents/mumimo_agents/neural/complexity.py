"""Counting the floating-point operations of a network."""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry


class _FlopCounter(TorchDispatchMode):
    """torch's own formulas. Its `FlopCounterMode` spends a second on importing the compiler."""

    total = 0

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if formula := flop_registry.get(func.overloadpacket):
            self.total += formula(*args, **kwargs or {}, out_val=result)
        return result


def count_flops(function: Callable[[], object]) -> int:
    """Return twice the multiply-adds in the matrix products and convolutions of `function()`."""
    # Fused attention and LSTM kernels have no formula, so make torch take its plain code.
    plain_lstm = torch.backends.mkldnn.flags(False, allow_tf32=None)
    counter = _FlopCounter()  # type: ignore[no-untyped-call]
    with torch.enable_grad(), sdpa_kernel(SDPBackend.MATH), plain_lstm, counter:
        function()
    return counter.total
