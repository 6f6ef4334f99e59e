"""Measures how far quantized decoders are from their float model, as the KL divergence on a text.

A model is a .gguf file for llama.cpp, an .onnx file for ONNX Runtime, or a .ms file for Skiff,
whose Python package must be in the build folder. `tools/models/export_decoders.py --help` says how
to export the reference and llama.cpp's files.

  python tools/compare/divergence.py smol.ms ~/.cache/skiff/models/smol_gguf/Q4_*.gguf

It prints the mean KL divergence between the next-token distributions of the float32 export, in ONNX
Runtime, and of each model, and how often their best token is the same. Every position counts, in
windows that are spread over the text. The default text is the Python Language Reference from the
module pydoc_data, which changes with Python's version.

llama.cpp's files are quantized without an importance matrix, and their size includes 1.8 MB of
vocabulary.
"""

import argparse
import hashlib
import importlib
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import report
from runtimes import Job, OnnxRuntime
from suite import CACHE, EXPORTED, ROOT, Array
from worker import stamp

Logits = Callable[[Array], Array]  # for each position of one window of tokens

WINDOW = 512


def default_text() -> str:
    """The Python Language Reference, which comes with every Python."""
    from pydoc_data.topics import topics

    return "\n".join(topics[name] for name in sorted(topics))


def spread_windows(text: str, tokenizer: Path, count: int) -> Array:
    import tokenizers

    coder: Any = tokenizers.Tokenizer.from_file(str(tokenizer))
    ids = np.array(coder.encode(text, add_special_tokens=False).ids, np.int64)
    if ids.size < count * WINDOW:
        sys.exit(f"the text has {ids.size} tokens, and {count} windows need {count * WINDOW}")
    return np.stack([part[:WINDOW] for part in np.array_split(ids, count)])


def first_feed(session: Any, ids: Array) -> dict[str, Array]:
    """The inputs of an exported decoder whose caches are empty."""
    known = {
        "input_ids": ids,
        "attention_mask": np.ones_like(ids),
        "position_ids": np.arange(ids.size),
    }
    feed = {}
    for each in session.get_inputs():
        if each.name in known:
            feed[each.name] = known[each.name][None]
        else:
            heads, depth = each.shape[1], each.shape[3]
            if not isinstance(depth, int):
                sys.exit(f'input "{each.name}" leaves the size of a head open, so it cannot be fed')
            feed[each.name] = np.zeros((1, heads, 0, depth), np.float32)
    return feed


def by_session(session: Any) -> Logits:
    return lambda ids: session.run(["logits"], first_feed(session, ids))[0][0]


def by_llama_cpp(job: Job) -> Logits:
    import llama_cpp

    threads = {"n_threads": job.threads, "n_threads_batch": job.threads}
    model = llama_cpp.Llama(
        str(job.source), n_ctx=WINDOW, logits_all=True, verbose=False, **threads
    )

    def logits(ids: Array) -> Array:
        model.reset()
        model.eval(ids.tolist())
        return model.scores[: ids.size]

    return logits


def load(job: Job) -> Logits:
    if job.source.suffix == ".gguf":
        return by_llama_cpp(job)
    if job.source.suffix == ".onnx":
        return by_session(OnnxRuntime(job).open_session(job.source))
    sys.path.insert(0, str(job.build / "python"))
    skiff = importlib.import_module("skiff")
    return by_session(skiff.InferenceSession(job.source, threads=job.threads, **job.skiff_options))


def log_probabilities(logits: Array) -> Array:
    shifted = logits - logits.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


def reference_for(job: Job, windows: Array) -> Array:
    """The float model's log-probabilities. They are kept in the cache for the next call."""
    key = hashlib.sha256(repr(stamp(job.source)).encode() + windows.tobytes()).hexdigest()[:16]
    path = CACHE / "compare" / "divergence" / f"{key}.npy"
    if not path.exists():
        logits = load(job)
        path.parent.mkdir(parents=True, exist_ok=True)
        staged = path.with_suffix(f".{os.getpid()}.npy")
        np.save(staged, np.stack([log_probabilities(logits(ids)) for ids in windows]))
        staged.replace(path)
    return np.load(path, mmap_mode="r")


def measure(job: Job, windows: Array, reference: Array) -> list[str]:
    logits, divergences, same = load(job), [], []
    for ids, expected in zip(windows, reference, strict=True):
        actual = log_probabilities(logits(ids))
        if actual.shape != expected.shape:
            sys.exit(f"{job.source} gives logits {actual.shape}, the reference {expected.shape}")
        divergences.append((np.exp(expected) * (expected - actual)).sum(axis=-1))
        same.append(actual.argmax(axis=-1) == expected.argmax(axis=-1))
    each = np.concatenate(divergences)
    files = [job.source, Path(f"{job.source}.data")]  # ONNX's external data
    size = sum(path.stat().st_size for path in files if path.exists())
    return [
        f"{job.source.parent.name}/{job.source.name}",
        f"{size:,}",
        f"{each.mean():.4f}",
        f"{each.std() / each.size**0.5:.4f}",
        f"{np.mean(same):.1%}",
    ]


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("models", nargs="+", type=Path, metavar="MODEL")
    add(
        "--reference",
        type=Path,
        default=EXPORTED / "smol_optimum",
        help="a folder with the float model.onnx and tokenizer.json (default: %(default)s)",
    )
    add("--text", type=Path, help="default: the Python Language Reference")
    add("--windows", type=int, default=6, help=f"of {WINDOW} tokens (default: %(default)s)")
    add("--threads", type=int, default=1)
    add("--option", action="append", default=[], metavar="NAME=VALUE", help="for Skiff")
    add("--build", type=Path, default=ROOT / "build", help="Skiff's build folder")
    arguments = parser.parse_args()
    if min(arguments.windows, arguments.threads) < 1:
        parser.error("--windows and --threads take positive numbers")
    if not all("=" in each for each in arguments.option):
        parser.error("--option takes NAME=VALUE")
    source, tokenizer = arguments.reference / "model.onnx", arguments.reference / "tokenizer.json"
    for path in [source, tokenizer, *arguments.models, *filter(None, [arguments.text])]:
        if not path.is_file():
            parser.error(f"{path} is no file")
    options = dict(each.split("=", 1) for each in arguments.option)

    def job_for(path: Path) -> Job:
        return Job(path, [], arguments.threads, arguments.build.resolve(), options)

    text = arguments.text.read_text() if arguments.text else default_text()
    windows = spread_windows(text, tokenizer, arguments.windows)
    reference = reference_for(job_for(source), windows)
    lines = [measure(job_for(path), windows, reference) for path in arguments.models]
    print(report.table(["Model", "Bytes", "KL", "Standard error", "Same best token"], lines))
    return 0


if __name__ == "__main__":
    sys.exit(main())
