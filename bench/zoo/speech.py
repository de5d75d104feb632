"""Speech recognition and synthesis."""

from __future__ import annotations

import json
import shutil
from pathlib import Path

import numpy as np
import transformers
from huggingface_hub import hf_hub_download

from zoo.export import MODEL_FILE, Builder, Built, Feed, Positional, export, optimum_export, run, session
from zoo.samples import waveform
from zoo.store import parent_model
from zoo.text import empty_cache, next_cache

WHISPER = "openai/whisper-tiny"
PIPER = "rhasspy/piper-voices"
PIPER_FILE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
WHISPER_TASK = "automatic-speech-recognition-with-past"


def whisper_encoder(folder: Path) -> Built:
    optimum_export(WHISPER, WHISPER_TASK, {"encoder_model.onnx": folder / MODEL_FILE})
    extractor = transformers.AutoFeatureExtractor.from_pretrained(WHISPER)
    clips = [waveform(8.0), waveform(3.0)]
    mel = extractor(clips, sampling_rate=16000, return_tensors="np").input_features
    feeds = [{"input_features": mel[:1]}, {"input_features": mel[::-1].copy()}]
    return Built(WHISPER, "pretrained", "optimum", feeds)


def whisper_decoder(folder: Path) -> Built:
    """Set 0 takes the cached branch of the top-level If; set 1 the other."""
    model = folder / MODEL_FILE
    encoder, audio = parent_model(folder, "whisper_tiny_encoder", MODELS["whisper_tiny_encoder"])
    optimum_export(WHISPER, WHISPER_TASK, {"decoder_model_merged.onnx": model})
    runner = session(model)
    hidden = run(session(encoder), audio[0])["last_hidden_state"]
    # Start of transcript, English, transcribe, no timestamps.
    prompt = np.array([[50258, 50259, 50359, 50363]], np.int64)
    first = {
        "input_ids": prompt,
        "encoder_hidden_states": hidden,
        "use_cache_branch": np.array([False]),
        **empty_cache(runner),
    }
    outputs = run(runner, first)
    second = {
        "input_ids": outputs["logits"][:, -1:].argmax(-1),
        "encoder_hidden_states": hidden,
        "use_cache_branch": np.array([True]),
        **next_cache(outputs),
    }
    return Built(WHISPER, "pretrained", "optimum", [second, first])


def piper(folder: Path) -> Built:
    """Both noise scales are zero, which cancels the graph's random nodes."""
    shutil.copyfile(hf_hub_download(PIPER, PIPER_FILE), folder / MODEL_FILE)
    config = Path(hf_hub_download(PIPER, f"{PIPER_FILE}.json")).read_text(encoding="utf-8")
    table = json.loads(config)["phoneme_id_map"]

    def speak(phonemes: str) -> Feed:
        ids = [table[symbol][0] for symbol in "_".join(f"^{phonemes}$")]
        return {
            "input": np.array([ids], np.int64),
            "input_lengths": np.array([len(ids)], np.int64),
            "scales": np.array([0.0, 1.0, 0.0], np.float32),
        }

    feeds = [
        speak("ðə fˈɛɹi lˈɛft ðə hˈɑːɹbɚ bᵻfˌɔːɹ sˈʌnɹaɪz."),
        speak("ɡˈʊd mˈɔːɹnɪŋ."),
    ]
    return Built(f"{PIPER}:{PIPER_FILE}", "pretrained", "published", feeds)


def wav2vec2(folder: Path) -> Built:
    repo = "facebook/wav2vec2-base-960h"
    return export(
        Positional(transformers.AutoModelForCTC.from_pretrained(repo), ["input_values"], ["logits"]),
        folder,
        [{"input_values": waveform(seconds)[None]} for seconds in (2.0, 0.7)],
        source=repo,
        exporter="torchscript",
        opset=17,
        axes={"input_values": {0: "batch", 1: "samples"}, "logits": {0: "batch", 1: "frames"}},
    )


MODELS: dict[str, Builder] = {
    "wav2vec2": wav2vec2,
    "whisper_tiny_encoder": whisper_encoder,
    "whisper_tiny_decoder": whisper_decoder,
    "piper": piper,
}
