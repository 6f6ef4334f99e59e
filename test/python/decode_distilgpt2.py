"""Decodes with distilgpt2 and a key-value cache, and compares the tokens with PyTorch's.

It is not among the default tests, since it downloads the model and needs the packages of
tools/models/requirements.txt. `export` writes the model and PyTorch's tokens to the model cache;
`decode` needs only NumPy and the build.
"""

import argparse
import collections
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from c_session import CSession

ROOT = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "skiff" / "models"
PROMPT = "The old ferry left the harbour at dawn, and"
LAYERS, HEADS, DEPTH, LENGTH, COMPARED = 6, 12, 64, 1024, 64
HALVES = [f"{layer}.{half}" for layer in range(LAYERS) for half in ("key", "value")]


def export(path, attention):
    import torch
    import transformers

    name = "distilbert/distilgpt2"
    model = transformers.AutoModelForCausalLM.from_pretrained(name, attn_implementation=attention)
    prompt = transformers.AutoTokenizer.from_pretrained(name)(PROMPT, return_tensors="pt")
    tokens = model.eval().generate(
        **prompt, do_sample=False, max_new_tokens=COMPARED, min_new_tokens=COMPARED
    )[0]
    expected = {"prompt": tokens[:-COMPARED].tolist(), "tokens": tokens[-COMPARED:].tolist()}
    path.with_suffix(".json").write_text(json.dumps(expected))

    class Step(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, ids, mask, positions, *past):
            cache = transformers.DynamicCache()
            for layer in range(LAYERS):
                cache.update(past[2 * layer], past[2 * layer + 1], layer)
            logits = self.model(
                ids, past_key_values=cache, attention_mask=mask, position_ids=positions
            ).logits
            return logits, *(half for each in cache.layers for half in (each.keys, each.values))

    inputs = {
        "input_ids": torch.ones(1, 2, dtype=torch.int64),
        "attention_mask": torch.ones(1, 5, dtype=torch.int64),
        "position_ids": torch.tensor([[3, 4]]),
        **{f"past.{half}": torch.zeros(1, HEADS, 3, DEPTH) for half in HALVES},
    }
    axes = {"input_ids": {1: "new"}, "position_ids": {1: "new"}, "attention_mask": {1: "total"}}
    axes |= {f"past.{half}": {2: "past"} for half in HALVES}
    torch.onnx.export(
        Step().eval(),
        tuple(inputs.values()),
        str(path),
        input_names=list(inputs),
        output_names=["logits", *(f"present.{half}" for half in HALVES)],
        dynamic_axes=axes,
        opset_version=17,
        dynamo=False,
    )


def decode(path, build):
    converted = path.with_suffix(".ms")
    command = [build / "bin" / "skiff", "convert", path, "-o", converted]
    for half in HALVES:
        command += ["--state", f"present.{half}=past.{half}"]
        command += ["--max-shape", f"past.{half}=1x{HEADS}x{LENGTH}x{DEPTH}"]
    subprocess.run(command, check=True)

    expected = json.loads(path.with_suffix(".json").read_text())
    session = CSession(build, converted)
    fresh, seen, tokens, seconds = expected["prompt"], 0, [], []
    for _ in range(505):
        positions = np.arange(seen, seen + len(fresh))
        seen += len(fresh)
        mask = np.ones((1, seen), np.int64)
        start = time.perf_counter()
        logits = session.run(
            {"input_ids": [fresh], "attention_mask": mask, "position_ids": [positions]}
        )
        seconds.append(time.perf_counter() - start)
        fresh = [int(logits[0, -1].argmax())]
        tokens += fresh

    same = tokens[:COMPARED] == expected["tokens"]
    early, late = (1e3 * np.median(seconds[token - 5 : token + 4]) for token in (10, 500))
    print("steps:", dict(collections.Counter(session.ops())))
    print(f"the first {COMPARED} tokens {'are' if same else 'are NOT'} those of PyTorch")
    print(f"token 10: {early:.2f} ms, token 500: {late:.2f} ms, ratio {late / early:.2f}")
    return 0 if same else 1


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["export", "decode"])
    parser.add_argument("--attention", choices=["sdpa", "eager"], default="sdpa")
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    arguments = parser.parse_args()
    path = CACHE / f"distilgpt2_{arguments.attention}.onnx"
    if arguments.action == "decode":
        return decode(path, arguments.build)
    CACHE.mkdir(parents=True, exist_ok=True)
    return export(path, arguments.attention)


if __name__ == "__main__":
    sys.exit(main())
