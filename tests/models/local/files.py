"""Model files for tests: a bare GGUF header, and a checkpoint of a real but tiny Llama with random weights."""

import json
import random
import struct


def text(value):
    return struct.pack("<Q", len(value)) + value.encode()


def header(window=4096, pooling=None):
    entries = [
        text("general.architecture") + struct.pack("<I", 8) + text("llama"),
        text("tokenizer.ggml.tokens") + struct.pack("<IIQ", 9, 8, 2) + text("a") + text("b" * 300),
        text("tokenizer.ggml.scores") + struct.pack("<IIQff", 9, 6, 2, 0.5, 0.25),
    ]
    if pooling:
        entries.append(text("llama.pooling_type") + struct.pack("<II", 4, pooling))
    if window:
        entries.append(text("llama.context_length") + struct.pack("<II", 4, window))
    return b"GGUF" + struct.pack("<IQQ", 3, 0, len(entries)) + b"".join(entries)


def checkpoint(window):
    """File names and their contents, laid out as SmolLM2's are."""
    # Byte-level BPE spells each byte that is not printable with a character from 256 on.
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    special = ["<|im_start|>", "<|im_end|>"]
    tokens = [*special, *map(chr, printable), *map(chr, range(256, 512 - len(printable))), "ab"]
    size = 64
    shapes = {"embed_tokens": (len(tokens), size), "norm": (size,)}
    for name in ("input_layernorm", "post_attention_layernorm"):
        shapes[f"layers.0.{name}"] = (size,)
    for name in ("self_attn.q", "self_attn.k", "self_attn.v", "self_attn.o", "mlp.gate", "mlp.up", "mlp.down"):
        shapes[f"layers.0.{name}_proj"] = (size, size)
    rng, index, data = random.Random(0), {}, bytearray()
    for name, shape in shapes.items():
        start = len(data)
        for _ in range(shape[0] * (size if len(shape) == 2 else 1)):
            data += struct.pack("<f", rng.gauss(0, 0.2))[2:]
        index[f"model.{name}.weight"] = {"dtype": "BF16", "shape": shape, "data_offsets": [start, len(data)]}
    listing = json.dumps(index).encode()
    documents = {
        "config.json": {
            "max_position_embeddings": window,
            "num_hidden_layers": 1,
            "hidden_size": size,
            "intermediate_size": size,
            "num_attention_heads": 2,
            "num_key_value_heads": 2,
            "rope_theta": 10000,
            "rms_norm_eps": 1e-5,
            "bos_token_id": 0,
            "eos_token_id": 1,
        },
        "tokenizer.json": {
            "model": {"vocab": {token: number for number, token in enumerate(tokens)}, "merges": ["a b"]},
            "added_tokens": [{"content": token, "special": True} for token in special],
        },
        "tokenizer_config.json": {
            "chat_template": "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
            "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
        },
    }
    files = {name: json.dumps(document).encode() for name, document in documents.items()}
    return files | {"model.safetensors": struct.pack("<Q", len(listing)) + listing + data}
