"""Text from language models."""

import threading
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypedDict, Unpack

from . import _native
from ._errors import Error, InvalidError
from ._native import SequenceId
from ._options import Options, Path, convert

Prompt = str | Sequence[Mapping[str, str]] | Sequence[int]
"""Text, a conversation of dicts with "role" and "content", or tokens."""


class Sampling(TypedDict, total=False):
    """How tokens are chosen, and when a sequence ends. By default the likeliest is taken, up to 256 times."""

    max_tokens: int
    temperature: float
    top_k: int | None
    top_p: float
    repetition_penalty: float
    presence_penalty: float
    frequency_penalty: float
    seed: int
    ignore_end: bool


@dataclass(frozen=True)
class Token:
    """A sequence's next token. `finish` says why it is the last, if it is."""

    sequence: SequenceId
    id: int
    text: str
    """What it adds. That is nothing for a special token, or while a character is incomplete."""
    finish: Literal["end", "max_tokens", "context"] | None


@dataclass(frozen=True)
class Speed:
    """How fast a sequence has grown since it was last added, forked or extended. The rate is after the first token."""

    prompt_tokens: int
    new_tokens: int
    first_token_seconds: float
    tokens_per_second: float


class Generator:
    """A language model, and the sequences that it continues. Calls from several threads share its runs and cache."""

    def __init__(
        self,
        folder: Path,
        *,
        model: Path | None = None,
        context: int | None = None,
        cache_tokens: int | None = None,
        batch: int | None = None,
        chunk: int | None = None,
        **options: Unpack[Options],
    ) -> None:
        """Compiles the model in a Hugging Face style folder, or takes its engine from the cache."""
        self._native = _native.Generator(folder, (model, context, cache_tokens, batch, chunk), convert(options))
        self._lock = threading.RLock()
        self._mailboxes: dict[SequenceId, deque[Token | Error]] = {}
        """For the sequences of `stream` and `generate`, whichever thread's step made their tokens."""
        self._unclaimed: list[Token] = []

    def encode(self, prompt: Prompt, *, raw: bool = False) -> list[int]:
        """A prompt's tokens. Text is a user's message where the model has a chat template, unless it is `raw`."""
        if isinstance(prompt, str):
            is_chat = not raw and self._native.has_chat_template()
            return self._native.chat([("user", prompt)]) if is_chat else self._native.encode(prompt, False)
        items: list[Any] = list(prompt)
        if items and isinstance(items[0], Mapping):
            return self._native.chat([(message["role"], message["content"]) for message in items])
        return items

    def decode(self, tokens: Iterable[int]) -> str:
        """The text of tokens, without the special ones."""
        return self._native.decode(list(tokens))

    def generate(self, prompt: Prompt, *, raw: bool = False, **sampling: Unpack[Sampling]) -> str:
        """The text that follows a prompt."""
        return self.generate_all([prompt], raw=raw, **sampling)[0]

    def generate_all(self, prompts: Iterable[Prompt], *, raw: bool = False, **sampling: Unpack[Sampling]) -> list[str]:
        """Runs as many prompts at a time as the cache has room for. Each further one takes the next seed."""
        if isinstance(prompts, str):
            raise TypeError("`generate_all` takes a list of prompts; for one, call `generate`")
        encoded = [self.encode(prompt, raw=raw) for prompt in prompts]
        texts = [""] * len(encoded)
        for position, token in self._continue(encoded, sampling):
            texts[position] += token.text
        return texts

    def stream(self, prompt: Prompt, *, raw: bool = False, **sampling: Unpack[Sampling]) -> Iterator[Token]:
        """The tokens that follow a prompt, as they are made. Closing or dropping the iterator frees their room."""
        return (token for _, token in self._continue([self.encode(prompt, raw=raw)], sampling))

    def _continue(self, prompts: list[list[int]], sampling: Sampling) -> Iterator[tuple[int, Token]]:
        waiting = deque(enumerate(prompts))
        own: dict[SequenceId, tuple[int, deque[Token | Error]]] = {}
        try:
            while waiting or own:
                with self._lock:
                    while waiting and (sequence := self._admit(*waiting[0], sampling)):
                        own[sequence] = waiting.popleft()[0], self._mailboxes[sequence]
                    if not any(mailbox for _, mailbox in own.values()):
                        self._advance()
                for sequence, (position, mailbox) in list(own.items()):
                    while mailbox:
                        token = mailbox.popleft()
                        if isinstance(token, Error):
                            raise token
                        if token.finish:
                            del own[sequence]
                        yield position, token
        finally:
            with self._lock:
                for sequence in own:
                    self._release(sequence)

    def _admit(self, position: int, prompt: list[int], sampling: Sampling) -> SequenceId | None:
        """None if it must wait for another sequence's room."""
        try:
            sequence = self._native.add(prompt, {**sampling, "seed": (sampling.get("seed", 0) + position) % 2**64})
        except InvalidError as error:
            if error.code == "cache-full" and self._mailboxes:
                return None
            raise
        self._mailboxes[sequence] = deque()
        return sequence

    def _release(self, sequence: SequenceId) -> None:
        if self._mailboxes.pop(sequence, None) is not None:
            self._native.remove(sequence)

    def _advance(self) -> None:
        try:
            tokens = [Token(*row) for row in self._native.step()]
        except Error as error:
            stopped = [sequence for sequence in self._mailboxes if not self._native.is_running(sequence)]
            for sequence in stopped:
                self._mailboxes[sequence].append(error)
                self._release(sequence)
            if not stopped:
                raise
            return
        for token in tokens:
            self._mailboxes.get(token.sequence, self._unclaimed).append(token)
            if token.finish:
                self._release(token.sequence)

    def _more(self, more: str | Sequence[int]) -> list[int]:
        return self._native.encode(more, True) if isinstance(more, str) else list(more)

    def add(self, prompt: Prompt, *, raw: bool = False, **sampling: Unpack[Sampling]) -> SequenceId:
        """Starts a sequence, which joins the others at the next step and keeps its room until it is removed."""
        return self._native.add(self.encode(prompt, raw=raw), sampling)

    def fork(self, sequence: SequenceId, more: str | Sequence[int] = (), **sampling: Unpack[Sampling]) -> SequenceId:
        """Starts a sequence with another's tokens and then `more`. The two share what is already in the cache."""
        return self._native.fork(sequence, self._more(more), sampling)

    def extend(self, sequence: SequenceId, more: str | Sequence[int] = (), **sampling: Unpack[Sampling]) -> None:
        """Appends `more` to a sequence, and lets it go on whether or not it had stopped."""
        self._native.extend(sequence, self._more(more), sampling)

    def trim(self, sequence: SequenceId, length: int) -> None:
        """Stops a sequence, and keeps at most its first `length` tokens."""
        self._native.trim(sequence, length)

    def remove(self, sequence: SequenceId) -> None:
        """Ends a sequence, and frees its room in the cache."""
        self._native.remove(sequence)

    def step(self) -> list[Token]:
        """Runs the next token of the sequences that were added, and a chunk of the oldest prompt that waits."""
        with self._lock:
            if not self._unclaimed:
                self._advance()
            tokens, self._unclaimed = self._unclaimed, []
        return tokens

    def tokens(self, sequence: SequenceId) -> list[int]:
        """A sequence's prompt, and what has followed it."""
        return self._native.tokens(sequence)

    def speed(self, sequence: SequenceId) -> Speed:
        """How fast a sequence has grown."""
        return Speed(*self._native.speed(sequence))

    @property
    def is_idle(self) -> bool:
        """Whether every sequence has stopped, and `step` has given all their tokens."""
        return not self._unclaimed and self._native.is_idle()

    @property
    def free_tokens(self) -> int:
        """The room in the cache that no sequence holds."""
        return self._native.free_tokens()
