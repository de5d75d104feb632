"""Text encoders, and decoders with a key/value cache."""

from __future__ import annotations

import shutil
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import torch
import transformers
from huggingface_hub import hf_hub_download

from zoo.export import MODEL_FILE, Builder, Built, Feed, Positional, export, optimum_export, run, session
from zoo.samples import text_feed
from zoo.store import parent_model


def encoder_feeds(repo: str) -> list[Feed]:
    return [text_feed(repo, [128]), text_feed(repo, [37, 20, 9])]


def text_encoder(repo: str, opset: int | None, folder: Path) -> Built:
    feeds = encoder_feeds(repo)
    names, outputs = list(feeds[0]), ["last_hidden_state", "pooler_output"]
    return export(
        Positional(transformers.AutoModel.from_pretrained(repo), names, outputs),
        folder,
        feeds,
        source=repo,
        exporter="dynamo",
        opset=opset,
        outputs=outputs,
        axes={name: {0: "batch", 1: "sequence"} for name in names},
    )


def published_minilm(file: str, folder: Path) -> Built:
    repo = "Xenova/all-MiniLM-L6-v2"
    shutil.copyfile(hf_hub_download(repo, file), folder / MODEL_FILE)
    return Built(f"{repo}:{file}", "pretrained", "published", encoder_feeds(repo))


def minilm_fp16(folder: Path) -> Built:
    from onnxruntime.transformers.onnx_model import OnnxModel

    path, feeds = parent_model(folder, "minilm", MODELS["minilm"])
    model = OnnxModel(onnx.load(path))
    model.convert_float_to_float16(use_symbolic_shape_infer=False, keep_io_types=True)
    model.save_model_to_file(str(folder / MODEL_FILE))
    return Built("minilm", "pretrained", "onnxruntime float16 converter", feeds)


def empty_cache(runner: ort.InferenceSession) -> Feed:
    return {
        i.name: np.zeros((1, i.shape[1], 0, i.shape[3]), np.float32)
        for i in runner.get_inputs()
        if i.name.startswith("past_key_values")
    }


def next_cache(outputs: Feed) -> Feed:
    return {
        name.replace("present", "past_key_values"): value
        for name, value in outputs.items()
        if name.startswith("present")
    }


def causal_lm(repo: str, folder: Path) -> Built:
    """Set 0 decodes token 128 from a real cache; set 1 is a 16-token prompt."""
    model = folder / MODEL_FILE
    optimum_export(repo, "text-generation-with-past", {MODEL_FILE: model})
    runner = session(model)
    tokens = text_feed(repo, [128])["input_ids"]

    def step(start: int, stop: int, cache: Feed) -> Feed:
        return {
            "input_ids": tokens[:, start:stop],
            "attention_mask": np.ones((1, stop), np.int64),
            "position_ids": np.arange(start, stop, dtype=np.int64)[None],
            **cache,
        }

    cache = next_cache(run(runner, step(0, 127, empty_cache(runner))))
    feeds = [step(127, 128, cache), step(0, 16, empty_cache(runner))]
    original = transformers.AutoModelForCausalLM.from_pretrained(repo).float()
    with torch.no_grad():
        logits = original(torch.from_numpy(tokens)).logits.numpy()
    expected = [logits[:, 127:], logits[:, :16]]
    return Built(repo, "pretrained", "optimum", feeds, expected)


def smollm2_q4(folder: Path) -> Built:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    model, feeds = parent_model(folder, "smollm2_135m", MODELS["smollm2_135m"])
    quantizer = MatMulNBitsQuantizer(onnx.load(model), block_size=32, is_symmetric=True)
    quantizer.process()
    quantizer.model.save_model_to_file(str(folder / MODEL_FILE))
    return Built("smollm2_135m", "pretrained", "onnxruntime 4-bit quantizer", feeds)


MODELS: dict[str, Builder] = {
    "minilm": partial(published_minilm, "onnx/model.onnx"),
    "minilm_int8": partial(published_minilm, "onnx/model_quantized.onnx"),
    "minilm_fp16": minilm_fp16,
    "minilm_opset23": partial(text_encoder, "sentence-transformers/all-MiniLM-L6-v2", 23),
    "bert_base": partial(text_encoder, "google-bert/bert-base-uncased", None),
    "gpt2": partial(causal_lm, "openai-community/gpt2"),
    "smollm2_135m": partial(causal_lm, "HuggingFaceTB/SmolLM2-135M-Instruct"),
    "smollm2_135m_q4": smollm2_q4,
}
