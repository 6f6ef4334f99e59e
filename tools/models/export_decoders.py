"""Fetches language and speech models by name, and exports each to a folder in the model cache.

Optimum needs transformers 4, and onnxruntime-genai's builder needs version 5, so the builder gets
an environment of its own. These commands make what tools/compare/decoders.py needs. The first also
builds llama.cpp for this CPU.

  pip install -r tools/compare/decoder_requirements.txt
  python tools/models/export_decoders.py smol_optimum smol_gguf whisper_tiny whisper_tiny_int8
  python tools/models/export_decoders.py random_int4
  python -m venv genai && genai/bin/pip install onnx onnx-ir onnxruntime-genai torch transformers
  genai/bin/python tools/models/export_decoders.py smol_genai_int4

random_int4 and random_float are decoders with random weights. The latter takes 2.3 GiB.
"""

import argparse
import functools
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

Exporter = Callable[[Path], None]

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "skiff" / "models"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


def by_optimum(name: str, task: str) -> Exporter:
    def run(folder: Path) -> None:
        import torch

        # Optimum is written for the TorchScript exporter, which is no longer PyTorch's default.
        torch.onnx.export = functools.partial(torch.onnx.export, dynamo=False)
        from optimum.exporters.onnx import main_export

        main_export(name, folder, task=task, do_validation=False)

    return run


def by_genai(name: str, precision: str) -> Exporter:
    def run(folder: Path) -> None:
        builder = [sys.executable, "-m", "onnxruntime_genai.models.builder"]
        with tempfile.TemporaryDirectory(dir=folder.parent) as downloads:
            flags = ["-m", name, "-o", str(folder), "-p", precision, "-e", "cpu", "-c", downloads]
            subprocess.run([*builder, *flags, "--extra_options", "hf_token=false"], check=True)

    return run


def as_gguf(name: str) -> Exporter:
    def run(folder: Path) -> None:
        import gguf_files

        gguf_files.write_float16(name, folder / "F16.gguf")
        for kind in ("Q4_0", "Q4_K_M"):
            gguf_files.quantize(folder / "F16.gguf", kind, folder / f"{kind}.gguf")

    return run


def whisper_from_hub(repository: str, suffix: str) -> Exporter:
    """The files get the names that Optimum gives them, whatever their precision."""

    def run(folder: Path) -> None:
        from huggingface_hub import hf_hub_download

        for stem in ("encoder_model", "decoder_model_merged"):
            fetched = hf_hub_download(repository, f"onnx/{stem}{suffix}.onnx")
            shutil.copyfile(fetched, folder / f"{stem}.onnx")
        for stem in ("config", "generation_config", "preprocessor_config", "tokenizer"):
            shutil.copyfile(hf_hub_download(repository, f"{stem}.json"), folder / f"{stem}.json")

    return run


def at_random(layers: int, bits: int) -> Exporter:
    def run(folder: Path) -> None:
        import random_decoder

        random_decoder.write(folder, layers, bits)

    return run


MODELS: dict[str, Exporter] = {
    "smol_optimum": by_optimum(SMOLLM2, "text-generation-with-past"),
    "gpt2_optimum": by_optimum("openai-community/gpt2", "text-generation-with-past"),
    "t5_optimum": by_optimum("google-t5/t5-small", "text2text-generation-with-past"),
    "smol_genai_int4": by_genai(SMOLLM2, "int4"),
    "smol_gguf": as_gguf(SMOLLM2),
    "whisper_tiny": whisper_from_hub("Xenova/whisper-tiny", ""),
    "whisper_tiny_int8": whisper_from_hub("Xenova/whisper-tiny", "_quantized"),
    "random_int4": at_random(layers=16, bits=4),  # 1.04 billion weights in its products
    "random_float": at_random(layers=8, bits=32),  # 2.3 GiB
}


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="+", metavar="NAME", choices=MODELS, help=", ".join(MODELS))
    parser.add_argument("--folder", type=Path, default=CACHE, help="default: %(default)s")
    parser.add_argument("--force", action="store_true", help="replace folders that exist")
    arguments = parser.parse_args()
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name in arguments.names:
        target = arguments.folder / name
        if arguments.force or not target.exists():
            with tempfile.TemporaryDirectory(dir=arguments.folder) as staging:
                staged = Path(staging) / name
                staged.mkdir()
                MODELS[name](staged)
                shutil.rmtree(target, ignore_errors=True)
                staged.replace(target)
        print(target, flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
