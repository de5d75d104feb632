"""PyTorch's tensors on the host, and `torch.compile`."""

from collections.abc import Callable, Iterator
from typing import Any

import pytest
import tilewright
import torch
from torch.testing import assert_close

from samples import ADD, parse


@pytest.fixture(autouse=True)
def seeded() -> Iterator[None]:
    torch.manual_seed(0)
    torch.compiler.reset()
    yield


def compiled(model: Any, builds: list[str] | None = None, **arguments: Any) -> Any:
    def count(stage: str, *_: int) -> None:
        if stage == "importing" and builds is not None:
            builds.append(stage)

    return torch.compile(model, backend="tilewright", options={"progress": count}, **arguments)


def run_without_eager(model: Callable[..., Any], *inputs: Any) -> Any:
    """Fails if PyTorch computes anything itself."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        outputs = model(*inputs)
    bookkeeping = {"detach", "to", "resolve_conj", "resolve_neg", "lift_fresh", "alias"}
    assert {event.name[6:] for event in profile.events() if event.name.startswith("aten::")} <= bookkeeping
    return outputs


def test_tensors_come_back_as_tensors() -> None:
    x, y = torch.randn(4, 3).T.requires_grad_(), torch.randn(4)
    assert_close(tilewright.compile(parse(ADD)).run([x, y]), [x + y, x * y])
    halves = tilewright.compile(parse(ADD.replace("float", "bfloat16"))).run([x.bfloat16(), y.bfloat16()])
    assert_close(halves[0], x.bfloat16() + y.bfloat16())
    assert_close(tilewright.primitives.inclusive_scan()(torch.arange(5)), [torch.arange(5).cumsum(0)])


@torch.no_grad()  # type: ignore[untyped-decorator]
def test_resnet_18_leaves_nothing_to_eager() -> None:
    import torchvision

    model, image = torchvision.models.resnet18(), torch.randn(1, 3, 224, 224)
    # A step in training mode gives the batch norms statistics of their own.
    model(torch.randn(2, 3, 32, 32))
    fast = torch.compile(model.eval(), backend="tilewright", fullgraph=True)
    fast(torch.randn_like(image))
    assert_close(run_without_eager(fast, image), model(image), rtol=1e-3, atol=1e-4)


@torch.no_grad()  # type: ignore[untyped-decorator]
def test_bert_base_leaves_nothing_to_eager() -> None:
    from transformers import BertConfig, BertModel

    model = BertModel(BertConfig()).eval()
    tokens, mask = torch.randint(30000, (2, 32)), (torch.arange(32) < torch.tensor([[32], [20]])).long()
    fast = torch.compile(model, backend="tilewright", fullgraph=True)
    fast(tokens.flip(0), mask)
    assert_close(dict(run_without_eager(fast, tokens, mask)), dict(model(tokens, mask)), rtol=1e-3, atol=1e-4)


@torch.no_grad()  # type: ignore[untyped-decorator]
def test_new_weights_are_followed() -> None:
    first, second, x, builds = torch.nn.Linear(4, 4), torch.nn.Linear(4, 4), torch.randn(2, 4), list[str]()
    fast = [compiled(layer, builds) for layer in (first, second)]
    for _ in range(2):
        assert_close([own(x) for own in fast], [first(x), second(x)])
    assert len(builds) == 2
    first.load_state_dict(torch.nn.Linear(4, 4).state_dict())
    assert_close(fast[0](x), first(x))


def test_dynamic_sizes_share_an_engine() -> None:
    def function(x: torch.Tensor) -> Any:
        return x.reshape(x.shape[0] * 2, -1).softmax(0) / x.shape[0], x.shape[0] + 1, None

    builds: list[str] = []
    fast = compiled(function, builds, dynamic=True)
    for rows in (3, 5, 17):
        x = torch.randn(rows, 8)
        assert_close(fast(x), function(x))
    assert len(builds) == 1


def test_mutation_aliases_layouts_and_numbers_are_as_in_eager() -> None:
    def function(x: torch.Tensor, count: int) -> Any:
        x.mul_(torch.tensor([1.0, 2.0, 3.0]))
        return x[0], x.permute(2, 0, 1) + count, torch.arange(count)

    fast = compiled(function)
    for count in (2, 3, 4):
        ours = torch.randn(2, 4, 3)
        theirs = ours.clone()
        outputs = fast(ours, count)
        assert_close((outputs, ours), (function(theirs, count), theirs), check_stride=True)
        assert outputs[0].data_ptr() == ours.data_ptr()


def test_a_buffer_that_the_model_writes_is_no_weight() -> None:
    class Counter(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.register_buffer("total", torch.zeros(2))

        def forward(self, x: torch.Tensor) -> torch.Tensor:
            return self.total.add_(x) * 2

    builds: list[str] = []
    fast = compiled(Counter(), builds)
    assert [fast(torch.ones(2))[0].item() for _ in range(3)] == [2, 4, 6] and len(builds) == 1


def test_gradients_and_randomness_are_refused() -> None:
    layer, x = torch.nn.Linear(4, 4), torch.randn(2, 4)
    output = compiled(layer)(x)
    assert_close(output, layer(x))
    with pytest.raises(tilewright.UnsupportedError, match="no gradients"):
        output.sum().backward()
    with pytest.raises(Exception, match="draws random numbers"):
        compiled(torch.nn.Dropout())(x)
    with pytest.raises(tilewright.UnsupportedError, match="cannot be exported"):
        compiled(lambda x: torch.special.bessel_j0(x))(x)
