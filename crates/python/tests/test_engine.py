"""Compiling, saving and running, with arrays on the host."""

import gc
import multiprocessing
import pickle
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import pytest
import tilewright
from numpy.testing import assert_allclose, assert_array_equal
from tilewright import Engine, Port

from samples import ADD, DIGITS, LOOKUP, SUM, floats, parse

Y = floats(4)
POWER = "power (float[n, n] x) => (float[n, n] y) { square = MatMul(x, x)  y = MatMul(square, x) }"


@pytest.fixture(scope="module")
def add() -> Engine:
    return tilewright.compile(parse(ADD))


def test_a_saved_engine_runs_as_the_compiled_one(tmp_path: Path) -> None:
    engine, image = tilewright.compile(DIGITS / "model.onnx"), np.load(DIGITS / "seven.npy")
    [digit] = engine.run({"image": image})
    assert digit.argmax() == 7
    engine.save(tmp_path / "saved.engine")
    tilewright.build(DIGITS / "model.onnx", tmp_path / "built.engine")
    assert (tmp_path / "saved.engine").read_bytes() == (tmp_path / "built.engine").read_bytes()
    assert_array_equal(tilewright.load(tmp_path / "saved.engine", threads=1).run([image])[0], digit)


def test_ports_follow_the_options(add: Engine) -> None:
    assert add.inputs == (Port("x", np.dtype("float32"), ("n", 4)), Port("y", np.dtype("float32"), (4,)))
    assert tilewright.compile(parse(ADD), dims={"n": 3}).outputs[1].shape == (3, 4)
    with pytest.raises(tilewright.InputError, match="n must be from 1 to 3"):
        tilewright.compile(parse(ADD), dims={"n": (1, 2, 3)}).run([floats(4, 4), Y])


def test_any_layout_of_an_array_will_do(add: Engine) -> None:
    x = floats(6, 4)
    unaligned = np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(6, 4)
    layouts: list[Any] = [
        x[::-2],
        np.asfortranarray(x),
        x.astype(">f4"),
        unaligned,
        np.broadcast_to(x[0], (3, 4)),
        x[:0],
    ]
    for given in [*layouts, x.tolist(), x.data]:
        assert_array_equal(add.run({"y": Y, "x": given})[0], np.asarray(given, np.float32) + Y)


def test_python_floats_do_not_pass_for_booleans() -> None:
    engine = tilewright.compile(parse("negate (bool[2] x) => (bool[2] y) { y = Not(x) }"))
    assert engine.run([[True, False]])[0].tolist() == engine.run([[1, 0]])[0].tolist() == [False, True]
    with pytest.raises(tilewright.InputError, match="from f64 to bool"):
        engine.run([[0.5, 0.0]])


def test_outputs_are_the_callers_own(add: Engine) -> None:
    x = floats(3, 4)
    first, watcher = add.run([x, Y])[0], weakref.ref(x)
    first += 1
    add.run([floats(3, 4, seed=1), Y])
    assert_array_equal(first, x + Y + 1)
    del x
    gc.collect()
    assert watcher() is None
    [same] = tilewright.compile(parse("same (float[4] x) => (float[4] y) { y = Identity(x) }")).run([Y])
    assert not np.shares_memory(same, Y)


def test_outputs_go_into_given_arrays(add: Engine) -> None:
    x, room = floats(3, 4), np.zeros((3, 4), np.float32)
    assert add.run([x, Y], out={"product": room})[1] is room
    assert_array_equal(room, x * Y)
    with pytest.raises(tilewright.InputError, match=r"f32\[3, 4\], but its memory is f32\[2, 4\]"):
        add.run([x, Y], out={"sum": room[:2]})


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("bfloat16", ml_dtypes.bfloat16), ("float8e5m2", ml_dtypes.float8_e5m2), ("int4", ml_dtypes.int4)],
)
def test_narrow_types_come_and_go(name: str, dtype: Any) -> None:
    text = f"""casts ({name}[4] x) => (float[4] wide, {name}[4] y) {{
        wide = Cast<to = 1>(x)  negated = Neg(wide)  y = CastLike(negated, x) }}"""
    wide, y = tilewright.compile(parse(text)).run([np.array([-3, 0, 2, 7], dtype)])
    assert (wide.tolist(), y.dtype, y.astype(np.float32).tolist()) == ([-3, 0, 2, 7], dtype, [3, 0, -2, -7])


def test_strings_sequences_and_optionals() -> None:
    model = parse("""mixed (string[n] a, seq(float[m]) parts, optional(float[1]) extra)
        => (string[n] twice, seq(float[m]) more, bool has) {
        twice = StringConcat(a, a)
        zero = Constant<value_int = 0>()
        first = SequenceAt(parts, zero)
        more = SequenceInsert(parts, first)
        has = OptionalHasElement(extra)
    }""")
    feed = {"a": np.array(["é", "猫"]), "parts": [floats(2), floats(3)], "extra": None}
    twice, more, has = tilewright.compile(model, examples=feed).run(feed)
    assert (twice.tolist(), twice.dtype, has.item()) == (["éé", "猫猫"], object, False)
    assert [part.tolist() for part in more] == [floats(size).tolist() for size in (2, 3, 2)]


def test_weights_come_from_memory_and_can_be_refitted(tmp_path: Path) -> None:
    source = parse("scale (float[4] x) => (float[4] y) <float[4] w = {1, 2, 3, 4}> { y = Mul(x, w) }")
    tilewright.build(tilewright.Model(source, weights={"w": Y}), tmp_path / "a", refittable=True)
    tilewright.refit(tmp_path / "a", {"w": 2 * Y}, tmp_path / "b")
    for name, factor in [("a", Y), ("b", 2 * Y)]:
        assert_array_equal(tilewright.load(tmp_path / name).run([Y])[0], Y * factor)


def test_calibration_reports_what_it_chose() -> None:
    image = np.load(DIGITS / "seven.npy")
    options: tilewright.Options = {"precision": "int8", "samples": [{"image": image}, {"image": image[..., ::-1]}]}
    model = tilewright.Model(DIGITS / "model.onnx")
    report = model.calibrate(**options)
    assert report and np.dtype("int8") in [layer.dtype for layer in report.layers]
    assert tilewright.compile(model, **options).run([image])[0].argmax() == 7


def test_check_lists_every_problem() -> None:
    report = tilewright.check(parse("odd (float[2] x) => (float[2] z) { y = Frobnicate(x)  z = Twiddle(y) }"))
    assert [(problem.code, problem.node) for problem in report.problems] == [("unknown-operator", n) for n in "yz"]
    assert not report.supported and [layer.operator for layer in report.layers] == ["Frobnicate", "Twiddle"]
    assert tilewright.check(parse(SUM)).problems[0].code == "needs-constant"
    assert tilewright.check(parse(SUM), constants={"axes": [1]}).supported


@pytest.mark.parametrize(
    ("inputs", "kind", "text"),
    [
        ({"x": floats(1, 4)}, tilewright.InputError, '"y" is missing'),
        ({"x": floats(1, 4), "y": Y, "z": Y}, tilewright.InputError, 'no input named "z"'),
        ([np.zeros((1, 4)), Y], tilewright.InputError, "from f64 to f32"),
        ([floats(1, 5), Y], tilewright.InputError, "axis 1 must have size 4"),
        ([Y], tilewright.InputError, "must be 2"),
        ([[[1], [2, 3]], Y], tilewright.InputError, "cannot be made an array"),
        ([object(), Y], tilewright.InputError, "holds a object"),
        ([np.zeros((1, 4), complex), Y], tilewright.UnsupportedError, "complex128"),
        (Y, TypeError, "a dict by name"),
    ],
)
def test_bad_inputs_raise_and_leave_the_engine_usable(
    add: Engine, inputs: Any, kind: type[Exception], text: str
) -> None:
    with pytest.raises(kind, match=text):
        add.run(inputs)
    assert_array_equal(add.run([Y[None], Y])[0][0], Y + Y)


@pytest.mark.parametrize(
    ("options", "kind", "text"),
    [
        ({"thread": 1}, TypeError, "no option 'thread'"),
        ({"cache_dir": 1}, TypeError, "in the option `cache_dir`"),
        ({"threads": 0}, tilewright.InvalidError, "1 to 1024"),
        ({"target": "tpu"}, tilewright.InvalidError, "cpu, cuda"),
        ({"tune": -1}, tilewright.InvalidError, "seconds"),
        ({"dims": {"n": (3, 2, 1)}}, tilewright.InvalidError, "ascending"),
        ({"shapes": {"x": [-1, 4]}}, tilewright.InvalidError, "x=-1x4"),
        ({"offload": ["cudnn"]}, tilewright.InvalidError, '"openblas"'),
    ],
)
def test_bad_options_raise(options: Any, kind: type[Exception], text: str) -> None:
    with pytest.raises(kind, match=text):
        tilewright.compile(parse(ADD), **options)


def test_errors_have_a_type_a_cause_and_a_remedy(tmp_path: Path) -> None:
    with pytest.raises(tilewright.MachineError, match="absent"):
        tilewright.compile(tmp_path / "absent.onnx")
    with pytest.raises(tilewright.InvalidError):
        tilewright.compile(b"no model")
    with pytest.raises(tilewright.InvalidError, match="engine"):
        tilewright.load(DIGITS / "model.onnx")
    with pytest.raises(tilewright.InvalidError, match="out of range"):
        tilewright.compile(parse(LOOKUP)).run([floats(2, 4), [2]])
    with pytest.raises(tilewright.UnsupportedError) as raised:
        tilewright.compile(parse("odd (float[2] x) => (float[2] y) { y = Frobnicate(x) }"))
    error = pickle.loads(pickle.dumps(raised.value))
    assert "Frobnicate" in error.reason and error.remedy in str(error)


def test_four_threads_share_an_engine() -> None:
    engine = tilewright.compile(parse(POWER))

    def work(seed: int) -> None:
        for size in range(20 + seed, 120):
            x = floats(size, size, seed=seed) / np.float32(size**0.5)
            assert_allclose(engine.run([x])[0], x @ x @ x, atol=1e-4)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


def test_other_threads_go_on_during_a_run() -> None:
    engine, x, ticks, stop = tilewright.compile(parse(POWER), threads=1), floats(512, 512), [0], threading.Event()

    def tick() -> None:
        while not stop.is_set():
            ticks[0] += 1
            time.sleep(1e-4)

    # With this interval, a thread gets its turn only where another gives up the lock.
    interval, ticker = sys.getswitchinterval(), threading.Thread(target=tick)
    ticker.start()
    sys.setswitchinterval(100)
    try:
        before = ticks[0]
        for _ in range(10):
            engine.run([x])
        assert ticks[0] > before
    finally:
        sys.setswitchinterval(interval)
        stop.set()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_can_run_its_parents_engine() -> None:
    engine, x = tilewright.compile(parse(POWER), threads=2), floats(200, 200)
    [expected] = engine.run([x])
    child = multiprocessing.get_context("fork").Process(target=lambda: assert_array_equal(engine.run([x])[0], expected))
    child.daemon = True
    child.start()
    child.join(60)
    assert child.exitcode == 0
