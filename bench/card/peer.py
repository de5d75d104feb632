"""Timing PyTorch in f16 under a CUDA graph, with its inputs on the card."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path
from statistics import median

import numpy as np
import torch

from card import models
from card.catalogue import Case, half_model_file
from card.results import REFERENCE_FILE, TIMED_RUNS, Timed, relative_error

WARM_UP_RUNS = 10


def median_ms(run: Callable[[], object]) -> float:
    for _ in range(WARM_UP_RUNS):
        run()
    events = [torch.cuda.Event(enable_timing=True) for _ in range(TIMED_RUNS + 1)]
    events[0].record()
    for event in events[1:]:
        run()
        event.record()
    torch.cuda.synchronize()
    return float(median(start.elapsed_time(end) for start, end in pairwise(events)))


def time_graph(model: torch.nn.Module, case: Case, work: Path) -> Timed:
    args, stream = models.in_half(models.inputs(case, "cuda")), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    # These runs let cuDNN choose its kernels.
    with torch.cuda.stream(stream):
        for _ in range(3):
            model(*args)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        output = model(*args)
    output.fill_(float("nan"))
    milliseconds = median_ms(graph.replay)
    return Timed(milliseconds, relative_error(output.cpu().numpy(), np.load(case.folder(work) / REFERENCE_FILE)))


def half_model(name: str, work: Path) -> torch.nn.Module:
    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True
    # The file holds a whole module, which the export phase wrote.
    return torch.load(half_model_file(work, name), weights_only=False)


def time_model(name: str, batches: list[int], work: Path) -> Iterator[tuple[Case, Timed]]:
    model = half_model(name, work)
    for batch in batches:
        yield Case(name, batch), time_graph(model, Case(name, batch), work)


def time_compiled(case: Case, work: Path) -> Timed:
    """Time `torch.compile` with frozen weights, whose kernels are then replayed as one graph."""
    from torch._inductor import config

    config.freezing = True
    torch.compiler.reset()
    return time_graph(torch.compile(half_model(case.model, work), dynamic=False, fullgraph=True), case, work)


def description() -> str:
    return f"PyTorch {torch.__version__} with cuDNN {torch.backends.cudnn.version()}"
