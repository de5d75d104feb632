"""Tensors on a CUDA device. These need a card, PyTorch and CuPy."""

import gc
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import cupy
import numpy as np
import pytest
import tilewright
import torch
from numpy.testing import assert_array_equal
from tilewright import DeviceArray, Engine, primitives
from torch.testing import assert_close

from samples import ADD, LOOKUP, SUM, floats, parse


@pytest.fixture(scope="module")
def add() -> Engine:
    return tilewright.compile(parse(ADD), target="cuda")


def pair(rows: int = 3) -> list[torch.Tensor]:
    return [torch.randn(rows, 4, device="cuda"), torch.randn(4, device="cuda")]


def activity(work: Callable[[], object]) -> list[str]:
    """The names of the kernels and the copies that the card runs."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        work()
    return [event.name for event in profile.events() if event.device_type == torch.autograd.DeviceType.CUDA]


def test_torch_tensors_never_touch_the_host(add: Engine) -> None:
    x, y = pair(1 << 20)
    assert_close(add.run([x, y]), [x + y, x * y])
    on_card, through_host = activity(lambda: add.run([x, y])), activity(lambda: add.run([floats(3, 4), floats(4)]))
    assert on_card and not any("Memcpy" in name for name in on_card)
    assert any("Memcpy HtoD" in name for name in through_host)


def test_strided_unaligned_empty_and_host_inputs(add: Engine) -> None:
    x, y = pair(8)
    for given in [x[::2], x.flatten()[1:13].view(3, 4), x[:0], x.clone().requires_grad_()]:
        assert_close(add.run([given, y.cpu().numpy()])[0], given + y)


def test_runs_follow_the_current_stream(add: Engine) -> None:
    def work(_: int) -> None:
        with torch.cuda.stream(torch.cuda.Stream()):
            total, y = pair(1 << 16)
            expected = total.clone()
            for _ in range(50):
                total = add.run([total * 0.5, y], wait=False)[0]
                expected = expected * 0.5 + y
            assert_close(total, expected)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


def test_outputs_go_into_given_tensors(add: Engine) -> None:
    (x, y), room = pair(), torch.zeros(3, 4, device="cuda")
    assert add.run([x, y], out={"product": room})[1] is room
    assert_close(room, x * y)
    for wrong, text in [
        (x, "overlaps"),
        (room[:2], "its memory is"),
        (room.T, "not dense"),
        (room.cpu(), "on the host"),
    ]:
        with pytest.raises(tilewright.InputError, match=text):
            add.run([x, y], out={"sum": wrong})
    with pytest.raises(tilewright.InputError, match='target="cuda"'):
        tilewright.compile(parse(ADD)).run([x, y])


def test_sizes_from_data_and_bad_indices() -> None:
    engine, x = tilewright.compile(parse(LOOKUP), target="cuda"), pair(5)[0]
    for least in (0, -9, 9):
        kept = x * (x > least)
        assert_close(engine.run([kept, [4, 0]]), [kept[[4, 0]], kept.nonzero().T])
    with pytest.raises(tilewright.InvalidError, match="out of range"):
        engine.run([x, [5]])
    gather = tilewright.compile(
        parse("g (float[n, 4] x, int64[m] i) => (float[m, 4] y) { y = Gather(x, i) }"), target="cuda"
    )
    gather.run([x, [5]], wait=False)
    with pytest.raises(tilewright.InvalidError, match="out of range"):
        gather.synchronize()


def test_cupy_arrays_and_our_own(add: Engine) -> None:
    x, y = floats(6, 4), floats(4)
    with cupy.cuda.Stream():
        total = add.run([cupy.asarray(x), torch.from_numpy(y).cuda()])[0]
    assert isinstance(total, cupy.ndarray)
    assert_array_equal(total.get(), x + y)
    own = add.run([DeviceArray.from_host(x), y])[1]
    address, shared, other = own.address, torch.from_dlpack(own), cupy.from_dlpack(own)
    assert_array_equal(own.numpy(), x * y)
    del own
    gc.collect()
    assert shared.data_ptr() == other.data.ptr == address
    assert_array_equal(shared.cpu().numpy(), x * y)


def test_primitives_run_where_their_inputs_lie() -> None:
    keys = torch.randn(100_000, device="cuda")
    assert_close(primitives.sort()(keys.bfloat16())[0], keys.bfloat16().sort().values)
    count, positive = primitives.select(lambda x: x > 0)(keys)
    assert_close((count, positive), ((keys > 0).sum(), keys[keys > 0]))


def test_a_session_binds_device_memory() -> None:
    session = tilewright.InferenceSession(parse(ADD), providers=[("CUDAExecutionProvider", {"device_id": 0})])
    (x, y), room, binding = pair(), torch.zeros(3, 4, device="cuda"), session.io_binding()
    binding.bind_input("x", "cuda", 0, np.float32, x.shape, x.data_ptr())
    binding.bind_ortvalue_input("y", tilewright.OrtValue.ortvalue_from_numpy(y.cpu().numpy(), "cuda", 0))
    binding.bind_output("sum", "cuda", 0, np.float32, room.shape, room.data_ptr())
    binding.bind_output("product", "cuda")
    session.run_with_iobinding(binding)
    assert_close([room, torch.from_dlpack(binding.get_outputs()[1])], [x + y, x * y])
    assert_array_equal(binding.copy_outputs_to_cpu()[0], room.cpu().numpy())
    cube, axes = torch.randn(2, 3, 4, device="cuda"), torch.tensor([1], device="cuda")
    assert_close(
        tilewright.InferenceSession(parse(SUM), target="cuda").run(None, {"x": cube, "axes": axes})[0], cube.sum(1)
    )


@torch.no_grad()  # type: ignore[untyped-decorator]
def test_torch_compile_stays_on_the_card() -> None:
    class Block(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.layers = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3), torch.nn.BatchNorm2d(8), torch.nn.ReLU())

        def forward(self, image: torch.Tensor) -> Any:
            x = self.layers(image)
            return torch.nn.functional.scaled_dot_product_attention(x, x, x, is_causal=True)

    model, image = Block().cuda().half().eval(), torch.randn(2, 3, 34, 34, device="cuda").half()
    fast = torch.compile(model, backend="tilewright", fullgraph=True)
    assert_close(fast(image), model(image), rtol=1e-2, atol=1e-2)
    assert not any("Memcpy" in name or "at::" in name for name in activity(lambda: fast(image)))
