"""GGUF files for llama.cpp, whose Python package has its quantizer but not its converter."""

import ctypes
import json
from pathlib import Path
from typing import Any

import gguf
import torch
import transformers


def add_architecture(out: gguf.GGUFWriter, config: Any) -> None:
    out.add_context_length(config.max_position_embeddings)
    out.add_embedding_length(config.hidden_size)
    out.add_block_count(config.num_hidden_layers)
    out.add_feed_forward_length(config.intermediate_size)
    out.add_head_count(config.num_attention_heads)
    out.add_head_count_kv(config.num_key_value_heads)
    # transformers 5 has moved it.
    out.add_rope_freq_base(getattr(config, "rope_theta", 0) or config.rope_parameters["rope_theta"])
    out.add_rope_dimension_count(config.head_dim)
    out.add_layer_norm_rms_eps(config.rms_norm_eps)
    out.add_file_type(gguf.LlamaFileType.MOSTLY_F16)


def add_vocabulary(out: gguf.GGUFWriter, tokenizer: Any, size: int) -> None:
    special, kinds = tokenizer.added_tokens_decoder, gguf.TokenType
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    out.add_tokenizer_model("gpt2")
    out.add_tokenizer_pre("smollm")
    out.add_token_list(tokenizer.convert_ids_to_tokens(range(size)))
    out.add_token_types([kinds.CONTROL if i in special else kinds.NORMAL for i in range(size)])
    out.add_token_merges([" ".join(pair) for pair in merges])
    out.add_bos_token_id(tokenizer.bos_token_id)
    out.add_eos_token_id(tokenizer.eos_token_id)
    out.add_add_bos_token(False)


def write_float16(name: str, path: Path) -> None:
    """For a model with Llama's architecture and SmolLM's tokenizer."""
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    config = model.config
    out = gguf.GGUFWriter(path, "llama")
    add_architecture(out, config)
    add_vocabulary(out, transformers.AutoTokenizer.from_pretrained(name), config.vocab_size)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for key, parameter in model.named_parameters():
        value = parameter.detach()
        if "q_proj" in key or "k_proj" in key:
            # llama.cpp rotates neighbouring channels together, and transformers a head's halves.
            halves = value.reshape(-1, 2, config.head_dim // 2, value.shape[1])
            value = halves.swapaxes(1, 2).reshape(value.shape)
        stored = value.half() if value.ndim == 2 else value
        out.add_tensor(names.get_name(key, try_suffixes=(".weight",)), stored.numpy())
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()


def quantize(source: Path, kind: str, target: Path) -> None:
    import llama_cpp

    settings = llama_cpp.llama_model_quantize_default_params()
    settings.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{kind}")
    if llama_cpp.llama_model_quantize(bytes(source), bytes(target), ctypes.byref(settings)) != 0:
        raise RuntimeError(f"llama.cpp could not quantize {source} to {kind}")
