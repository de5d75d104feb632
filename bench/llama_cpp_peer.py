"""llama.cpp's decoding speed for a Llama-shaped model of the hub."""

from __future__ import annotations

import json
import subprocess
from pathlib import Path


def convert(programs: Path, source: str, folder: Path, kind: str) -> Path:
    """Write a GGUF file whose matrices are all of one `kind`. It has no tokenizer, and serves only for timing."""
    plain, wanted = folder / "F32.gguf", folder / f"{kind}.gguf"
    # A file gets its name only once it is complete.
    partial = folder / "partial.gguf"
    if not plain.exists():
        write_gguf(source, partial)
        partial.rename(plain)
    if not wanted.exists():
        subprocess.run([programs / "llama-quantize", "--pure", plain, partial, kind], check=True, capture_output=True)
        partial.rename(wanted)
    return wanted


def write_gguf(source: str, path: Path) -> None:
    import gguf
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(source).float()
    config, writer = model.config, gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_vocab_size(config.vocab_size)
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, tensor in model.named_parameters():
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), tensor.detach().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def decode(programs: Path, file: Path, threads: int, tokens: int) -> dict[str, float]:
    options = ["-m", str(file), "-t", str(threads), "-p", "0", "-n", str(tokens), "-r", "1", "-o", "json"]
    done = subprocess.run([programs / "llama-bench", *options], check=True, capture_output=True)
    return {"tokens_per_second": json.loads(done.stdout)[0]["avg_ts"]}
