"""Turns a SmolLM2 checkpoint (a Llama in BF16 safetensors, with a byte-level BPE tokenizer) into a Q8_0 GGUF file."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf.utility import SafetensorsLocal
from numpy.typing import NDArray
from rich.console import Console
from rich.progress import track

_Q8 = gguf.GGMLQuantizationType.Q8_0


def convert(source: Path, target: Path, name: str) -> None:
    config = _read(source / "config.json")
    writer = gguf.GGUFWriter(target, "llama")
    try:
        writer.add_name(name)
        _describe(writer, config)
        _add_tokenizer(writer, source, config)
        for tensor, values in _tensors(source / "model.safetensors", config):
            if values.ndim == 1:
                writer.add_tensor(tensor, values)
            else:
                writer.add_tensor(tensor, gguf.quantize(values, _Q8), raw_dtype=_Q8)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
    finally:
        writer.close()


def _read(path: Path) -> Any:
    return json.loads(path.read_bytes())


def _describe(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])


def _add_tokenizer(writer: gguf.GGUFWriter, source: Path, config: dict[str, Any]) -> None:
    tokenizer = _read(source / "tokenizer.json")
    ids: dict[str, int] = tokenizer["model"]["vocab"]
    special = {token["content"] for token in tokenizer["added_tokens"] if token["special"]}
    tokens = sorted(ids, key=ids.__getitem__)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens])
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(_read(source / "tokenizer_config.json")["chat_template"])


def _tensors(path: Path, config: dict[str, Any]) -> Iterator[tuple[str, NDArray[np.float32]]]:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    tensors = SafetensorsLocal(path).tensors
    for name, tensor in track(tensors.items(), "Converting", console=Console(stderr=True)):
        # A BF16 number is the upper half of a 32-bit float.
        halves = np.asarray(tensor.mmap_bytes()).view("<u2")
        values = (halves.astype(np.uint32) << 16).view(np.float32).reshape(tensor.shape)
        if count := heads.get(name.split(".")[-2]):
            # Rotary positions pair a head's rows: the checkpoint keeps two halves, llama.cpp wants them interleaved.
            values = values.reshape(count, 2, -1, tensor.shape[1]).transpose(0, 2, 1, 3).reshape(tensor.shape)
        yield f"{names.get_name(name.removesuffix('.weight'))}.weight", values
