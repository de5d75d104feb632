"""OpenAI's stock client, on the tiny decoder of the command line's tests, whose tokens are bytes."""

import json
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import openai
import pytest
from servers import COMMAND, DECODER, Server, model, serving

GREEDY: dict[str, Any] = {"model": "tiny", "temperature": 0, "max_tokens": 20, "extra_body": {"ignore_eos": True}}
HELLO = [{"role": "user", "content": "hello"}]


@pytest.fixture(scope="module")
def server(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Server]:
    """Its cache holds only two of the tests' sequences at once."""
    folder = tmp_path_factory.mktemp("openai")
    with serving(folder, f"tiny={DECODER}", model(folder, "lookup"), "--no-variants", "--max-queue=8") as server:
        yield server


@pytest.fixture
def client(server: Server) -> Any:
    return openai.OpenAI(base_url=f"http://{server.http}/v1", api_key="unused", max_retries=0)


def generated(server: Server, *arguments: str) -> Any:
    fixed = ["--max-tokens=20", "--ignore-end", "--json", "--no-variants", "--batch=8", "--cache-tokens=64"]
    command = [COMMAND, "generate", str(DECODER), *fixed, *arguments]
    return json.loads(subprocess.check_output(command, env=server.environment))[0]


def test_models_are_listed(client: Any) -> None:
    assert [own.id for own in client.models.list()] == [client.models.retrieve("tiny").id] == ["tiny"]


def test_a_chat_is_what_the_command_gives(server: Server, client: Any) -> None:
    expected = generated(server, "--prompt=hello")
    whole = client.chat.completions.create(messages=HELLO, **GREEDY)
    [choice] = whole.choices
    assert (choice.message.role, choice.message.content, choice.finish_reason) == (
        "assistant",
        expected["text"],
        "length",
    )
    parts = [{"role": "user", "content": [{"type": "text", "text": text} for text in ("hel", "lo")]}]
    *chunks, last = client.chat.completions.create(
        messages=parts, stream=True, stream_options={"include_usage": True}, **GREEDY
    )
    assert "".join(chunk.choices[0].delta.content for chunk in chunks) == expected["text"] and len(chunks) > 2
    assert (chunks[0].choices[0].delta.role, chunks[-1].choices[0].finish_reason) == ("assistant", "length")
    assert last.usage == whole.usage and (last.usage.completion_tokens, last.choices) == (20, [])
    with client.chat.completions.stream(messages=HELLO, **GREEDY) as stream:
        assert "".join(event.delta for event in stream if event.type == "content.delta") == expected["text"]


def test_completions_take_lists_tokens_and_seeds(server: Server, client: Any) -> None:
    def texts(prompt: Any, **others: Any) -> list[str]:
        return [choice.text for choice in client.completions.create(prompt=prompt, **GREEDY | others).choices]

    alone = [texts(prompt)[0] for prompt in ("a", "over a dog", "fox")]
    assert texts(["a", "over a dog", "fox"], n=2) == [text for text in alone for _ in range(2)]
    assert texts(list(b"fox")) == texts([list(b"fox")]) == alone[2:]
    first, second = texts("a", temperature=2, seed=5, n=2)
    assert second != first == generated(server, "--prompt=a", "--raw", "--temperature=2", "--seed=5")["text"]
    assert texts("a", temperature=2) != texts("a", temperature=2)
    with ThreadPoolExecutor(6) as pool:
        assert [own[0] for own in pool.map(texts, ["a", "over a dog", "fox"] * 2)] == alone * 2


def test_text_ends_before_a_stop_string(client: Any) -> None:
    drawn = GREEDY | {"prompt": "a", "temperature": 2, "seed": 1}
    text = client.completions.create(**drawn).choices[0].text
    for stop, end, reason in [(text[6:9], text.index(text[6:9]), "stop"), (text[-2:] + "never", None, "length")]:
        chunks = [chunk.choices[0] for chunk in client.completions.create(stop=[stop], stream=True, **drawn)]
        assert ("".join(chunk.text for chunk in chunks), chunks[-1].finish_reason) == (text[:end], reason)


def test_a_client_that_leaves_frees_its_places(server: Server, client: Any) -> None:
    with client.completions.create(prompt="a", stream=True, n=8, **GREEDY | {"max_tokens": 60}) as stream:
        next(stream)
    server.await_pending("tiny", 0)
    assert len(client.completions.create(prompt="a", n=8, **GREEDY).choices) == 8


@pytest.mark.parametrize(
    ("changes", "kind", "text"),
    [
        ({"model": "absent"}, openai.NotFoundError, "no such model"),
        ({"model": "lookup"}, openai.NotFoundError, "no language model"),
        ({"prompt": "x" * 64}, openai.BadRequestError, "context of 64"),
        ({"prompt": "x" * (5 << 20)}, openai.APIStatusError, "413"),
        ({"prompt": [9999], "stream": True}, openai.BadRequestError, "token 9999"),
        ({"prompt": {}}, openai.BadRequestError, "must be text"),
        ({"prompt": ""}, openai.BadRequestError, "no tokens"),
        ({"top_p": 2}, openai.BadRequestError, "at most 1"),
        ({"n": 9}, openai.BadRequestError, "from 1 to 8"),
        ({"stop": ""}, openai.BadRequestError, "`stop` takes"),
        ({"logprobs": 2}, openai.BadRequestError, "`logprobs` is not supported"),
    ],
)
def test_a_bad_request_raises_the_clients_own_error(client: Any, changes: Any, kind: Any, text: str) -> None:
    with pytest.raises(kind, match=text):
        client.completions.create(**GREEDY | {"prompt": "a"} | changes)
