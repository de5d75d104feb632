"""Many different real inputs for a model: `python -m zoo.calibration ZOO NAME FOLDER COUNT`."""

from __future__ import annotations

import json
import random
import sys
from collections.abc import Callable, Iterator
from functools import partial
from importlib import resources
from itertools import islice
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import transformers
from huggingface_hub import hf_hub_download
from PIL import Image

from zoo.export import MODEL_FILE, Feed, run, session
from zoo.samples import PHOTOS, normalised
from zoo.speech import PIPER, PIPER_FILE, WHISPER

WORDS = (
    "ðə fˈɛɹi lˈɛft hˈɑːɹbɚ bᵻfˌɔːɹ sˈʌnɹaɪz ɡˈʊd mˈɔːɹnɪŋ wɪð twˈɛlv pˈæsɪndʒɚz ænd tˈɪmbɚ "
    "wˈɪnd tˈɜːnd kˈæptɪn wˈeɪt ˈaɪlənd sˈiː tˈiːtʃɚ tˈaɪm ˈɔːɹɪndʒ tʃˈɪldɹən sˈuːp lˈaɪts tˈaʊn"
)
PIPER_RATE, WHISPER_RATE = 22050, 16000


def crops(name: str, height: int, width: int, _zoo: Path, rng: random.Random) -> Iterator[Feed]:
    while True:
        with (resources.files("skimage") / "data" / rng.choice(PHOTOS)).open("rb") as file:
            image = Image.open(file).convert("RGB")
        zoom = min(image.width / width, image.height / height) * rng.uniform(0.5, 1.0)
        left, top = rng.uniform(0, image.width - zoom * width), rng.uniform(0, image.height - zoom * height)
        crop = image.resize((width, height), box=(left, top, left + zoom * width, top + zoom * height))
        yield {name: normalised([np.asarray(crop)])}


def paragraphs(_zoo: Path, rng: random.Random) -> Iterator[Feed]:
    """Yield prose from Python's reference manual, 128 tokens at a time."""
    tokenizer = transformers.AutoTokenizer.from_pretrained("google-bert/bert-base-uncased")
    found = sorted({part for topic in topics.values() for part in topic.split("\n\n") if part[:1].isupper()})
    long = [part for part in found if len(part.split()) >= 60]
    for text in rng.sample(long, len(long)):
        tokens = tokenizer(text, truncation=True, padding="max_length", max_length=128, return_tensors="np")
        yield {name: ids.astype(np.int64) for name, ids in tokens.items()}


def speech(zoo: Path, rng: random.Random) -> Iterator[Feed]:
    voice, extractor = session(zoo / "piper" / MODEL_FILE), transformers.AutoFeatureExtractor.from_pretrained(WHISPER)
    config = Path(hf_hub_download(PIPER, f"{PIPER_FILE}.json")).read_text(encoding="utf-8")
    table = json.loads(config)["phoneme_id_map"]
    while True:
        phonemes = " ".join(rng.choices(WORDS.split(), k=rng.randint(4, 12)))
        ids = [table[symbol][0] for symbol in "_".join(f"^{phonemes}.$")]
        scales = np.array([0.0, rng.uniform(0.9, 1.4), 0.0], np.float32)
        feed: Feed = {
            "input": np.array([ids], np.int64),
            "input_lengths": np.array([len(ids)], np.int64),
            "scales": scales,
        }
        sound = next(iter(run(voice, feed).values())).ravel()
        sound = np.interp(np.arange(0, len(sound), PIPER_RATE / WHISPER_RATE), np.arange(len(sound)), sound)
        yield {"input_features": extractor(sound, sampling_rate=WHISPER_RATE, return_tensors="np").input_features}


SOURCES: dict[str, Callable[[Path, random.Random], Iterator[Feed]]] = {
    "resnet50": partial(crops, "image", 224, 224),
    "vit_base": partial(crops, "pixel_values", 224, 224),
    "detr_resnet50": partial(crops, "pixel_values", 480, 640),
    "bert_base": paragraphs,
    "whisper_tiny_encoder": speech,
}


def main(zoo: Path, name: str, folder: Path, count: int) -> None:
    """Write `count` samples to calibrate on, and as many others to test with, in place of any that are there."""
    if name not in SOURCES:
        sys.exit(f"there are no samples for {name}; choose from {', '.join(SOURCES)}")
    for role in ("test", "calibration"):
        for sample in list(folder.glob(f"{role}/[0-9]*.npz")):
            sample.unlink()
    feeds = SOURCES[name](zoo, random.Random(0))
    for role in ("calibration", "test"):
        (folder / role).mkdir(parents=True, exist_ok=True)
        for number, feed in enumerate(islice(feeds, count)):
            np.savez(folder / role / f"{number:03}.npz", allow_pickle=False, **feed)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], Path(sys.argv[3]), int(sys.argv[4]))
