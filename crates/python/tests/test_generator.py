"""Generation from the tiny decoder of the command line's tests, whose tokens are bytes."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import tilewright
from tilewright import Generator, Sampling

from samples import DECODER

PROMPTS = ["a", "The quick brown fox", "over a dog", "jumps"]
SAMPLING: Sampling = {"max_tokens": 12, "ignore_end": True}
ROOM = 64


@pytest.fixture(scope="module")
def generator() -> Generator:
    """It has room for only some of the prompts at once."""
    return Generator(DECODER, cache_tokens=ROOM, variants=False)


def test_text_is_what_the_command_gives(generator: Generator) -> None:
    arguments = [
        "--max-tokens=12",
        "--ignore-end",
        "--temperature=2",
        "--seed=5",
        "--json",
        "--no-variants",
        "--batch=8",
    ]
    command = [sys.executable, "-m", "tilewright", "generate", str(DECODER), "--prompt=hello", "--prompt=a", *arguments]
    expected = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    sampling: Sampling = {**SAMPLING, "temperature": 2, "seed": 5}
    assert generator.generate_all(["hello", "a"], **sampling) == [own["text"] for own in expected]
    tokens = list(generator.stream([{"role": "user", "content": "hello"}], **sampling))
    assert ([token.id for token in tokens], tokens[-1].finish) == (expected[0]["tokens"], "max_tokens")


def test_batches_and_threads_take_turns_in_the_cache(generator: Generator) -> None:
    alone = [generator.generate(prompt, raw=True, **SAMPLING) for prompt in PROMPTS]
    assert len(set(alone)) > 1
    assert generator.generate_all(PROMPTS, raw=True, **SAMPLING) == alone
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda prompt: generator.generate(prompt, raw=True, **SAMPLING), PROMPTS)) == alone
    assert generator.free_tokens == ROOM


def test_a_dropped_stream_frees_its_room(generator: Generator) -> None:
    stream = generator.stream("a", **SAMPLING)
    next(stream)
    assert generator.free_tokens < ROOM
    del stream
    assert generator.free_tokens == ROOM and generator.is_idle


def test_sequences_are_forked_and_extended(generator: Generator) -> None:
    def finish() -> None:
        while not generator.is_idle:
            generator.step()

    parent = generator.add("abc", raw=True, max_tokens=2, ignore_end=True)
    finish()
    child = generator.fork(parent, "d", max_tokens=3, ignore_end=True)
    generator.extend(parent, [ord("d")], max_tokens=3, ignore_end=True)
    finish()
    assert generator.tokens(child) == generator.tokens(parent) and generator.speed(child).new_tokens == 3
    generator.trim(child, 2)
    assert generator.decode(generator.tokens(child)) == "ab"
    generator.remove(parent)
    generator.remove(child)
    with pytest.raises(tilewright.InvalidError, match="no sequence"):
        generator.tokens(child)


def test_bad_requests_raise_and_leave_nothing_behind(generator: Generator) -> None:
    with pytest.raises(tilewright.InvalidError, match="leaves no room"):
        generator.generate_all(["a", "x" * 100], **SAMPLING)
    with pytest.raises(tilewright.InvalidError, match="top-p"):
        generator.generate("a", top_p=2)
    with pytest.raises(TypeError, match="temprature"):
        generator.generate("a", temprature=1)  # type: ignore[call-arg]
    assert generator.free_tokens == ROOM
