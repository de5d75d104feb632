"""The entry point that `torch.compile(model, backend="tilewright")` finds."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._guards import TracingContext
from torch.nn.attention import SDPBackend, sdpa_kernel

from .._errors import UnsupportedError
from .._options import Options, require_known
from .graph import CompiledGraph

# The spellings of attention that the exporter knows.
_ATTENTIONS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


def _refuse_gradients(*_: object) -> NoReturn:
    raise UnsupportedError("Tilewright computes no gradients", "train without it, and compile the model for inference")


class _WithoutGradients(torch.autograd.Function):  # type: ignore[misc]
    """Lets a model run with gradients on, and makes asking for them an error instead of a wrong answer."""

    @staticmethod
    def forward(_context: object, run: Callable[..., Any], *arguments: Any) -> tuple[Any, ...]:
        return tuple(run(*arguments))

    backward = staticmethod(_refuse_gradients)


def backend(
    module: torch.fx.GraphModule,
    arguments: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """`options` are Tilewright's. PyTorch's own tracer first rids the graph of mutation and aliasing."""
    if mode not in (None, "default"):
        raise UnsupportedError(f"there is no mode {mode!r}", 'to tune for a minute, give options={"tune": 60}')
    require_known(options or {}, Options)

    def compile_functional(functional: torch.fx.GraphModule, _: object) -> CompiledGraph:
        facts = TracingContext.get().fw_metadata
        weights = [position for position in facts.static_input_indices if not facts.input_info[position].mutates_data]
        return CompiledGraph(functional, weights, options or {})

    trace = aot_autograd(fw_compiler=compile_functional, bw_compiler=lambda *_: _refuse_gradients)
    with torch.no_grad(), sdpa_kernel(_ATTENTIONS), torch.backends.cudnn.flags(enabled=False):
        run: Callable[..., Any] = trace(module, arguments)
    if torch.is_grad_enabled() and any(getattr(argument, "requires_grad", False) for argument in arguments):
        return lambda *given: _WithoutGradients.apply(run, *given)
    return run
