"""Realistic inputs: photographs, prose and sound."""

from __future__ import annotations

from collections.abc import Sequence
from importlib import resources

import numpy as np
import transformers
from PIL import Image, ImageOps

from zoo.export import Array, Feed

PHOTOS = (
    "chelsea.png",
    "coffee.png",
    "astronaut.png",
    "motorcycle_left.png",
    "rocket.jpg",
    "brick.png",
    "camera.png",
    "ihc.png",
)
PROSE = (
    "The ferry left the harbour before sunrise with twelve passengers and a "
    "load of timber. By noon the wind had turned, and the captain decided to "
    "wait behind the northern island until the sea was calmer. A teacher on "
    "board passed the time by explaining how tides work, using an orange and "
    "a bottle cap. Two children counted gulls and disagreed about the total. "
    "The cook made soup from whatever was left in the galley, and everyone "
    "said that it was better than the food on shore. When the engine started "
    "again it was nearly dark, and the lights of the town could be seen low "
    "on the horizon. They arrived six hours late, but nobody complained. "
)


def photos(batch: int, height: int, width: int, first: int = 0) -> Array:
    """Return sample photographs as ImageNet-normalised NCHW float32."""
    folder = resources.files("skimage") / "data"
    pixels = []
    for index in range(first, first + batch):
        with (folder / PHOTOS[index % len(PHOTOS)]).open("rb") as file:
            image = ImageOps.fit(Image.open(file).convert("RGB"), (width, height))
        pixels.append(np.asarray(image))
    return normalised(pixels)


def normalised(images: Sequence[Array]) -> Array:
    scaled = (np.stack(images) / 255.0 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    return np.ascontiguousarray(scaled.transpose(0, 3, 1, 2), dtype=np.float32)


def text_feed(repo: str, lengths: Sequence[int]) -> Feed:
    """Tokenise one row per length, padding the shorter rows on the right."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(repo)
    sentences = (PROSE * 2).split(". ")
    rows = [
        tokenizer(". ".join(sentences[row:]), truncation=True, max_length=length) for row, length in enumerate(lengths)
    ]
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    padded = tokenizer.pad(rows)
    return {key: np.array(value, dtype=np.int64) for key, value in padded.items()}


def waveform(seconds: float) -> Array:
    """Return a 16 kHz buzz with gliding pitch and a syllable-like envelope."""
    t = np.arange(int(seconds * 16000)) / 16000
    phase = 2 * np.pi * np.cumsum(140 + 40 * np.sin(2.1 * t)) / 16000
    voice = sum(np.sin(k * phase) / k for k in range(1, 24))
    noise = np.random.default_rng(0).normal(0, 0.005, t.shape)
    return np.asarray(0.2 * voice * np.sin(9 * t) ** 2 + noise, dtype=np.float32)
