"""Times language and speech models in Skiff, llama.cpp and ONNX Runtime. Prints Markdown.

Needs Skiff's Python package in the build folder (-DSKIFF_BUILD_PYTHON=ON), the test data, and the
models that `tools/models/export_decoders.py --help` says how to export.

  python tools/compare/decoders.py      # every part, on 1 and 2 threads
  python tools/compare/decoders.py chat --threads 1 --model smol.ms --option cache_type=float16

The runtimes take turns, each in a process of its own that is stopped outside its turns. One turn
warms up, and a figure is the median of the others. All generate greedily from Python, and stop for
no token. The parts are these.

chat: HuggingFaceTB/SmolLM2-135M-Instruct in 4 bits. It times a prompt of 128 or 1,024 random tokens
  up to the first new token, and then the next 32 tokens. The peak resident size covers loading and
  all turns, less the size after importing the library.
  - Skiff runs `skiff quantize --mode int4` of Optimum's export, or --model, with its defaults.
  - llama.cpp runs Q4_0 from its own quantizer: with flash attention, without it, and without mmap.
    Each ratio is against the best of these. A build without vector code is refused.
  - ONNX Runtime runs the default int4 file of onnxruntime-genai's builder, through
    onnxruntime-genai, with one buffer for each cache.

whisper: Xenova/whisper-tiny, in float32 and from its int8 files. The time is from the features of
  30 seconds of speech to the last token. Skiff and ONNX Runtime both generate as many tokens as
  ONNX Runtime's transcript has.

bandwidth: A random decoder with 1.04 billion weights in 4 bits. Skiff's tokens a second after a
  prompt of 8 are multiplied by the bytes of weights and scales in the file's layers and output.
  That is compared with the memory's bandwidth: the faster of NumPy's maximum and its matrix-vector
  product over 1 GiB, on as many threads.
"""

import argparse
import functools
import os
import statistics
import subprocess
import sys
import time
import wave
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

import generators
import numpy as np
from compare import TURNS, cpu_name
from report import figure, table
from runtimes import Job
from suite import DATA, EXPORTED, ROOT, Array
from worker import Worker, WorkerError, resident_bytes

Maker = Callable[[Job], generators.Generator]

PROMPTS = (128, 1024)
DECODED = 32  # tokens that are timed after each prompt
SKIFF, LLAMA_CPP, ONNX_RUNTIME = "Skiff", "llama.cpp", "ONNX Runtime"
# Each figure of llama.cpp counts at its best of these.
LLAMA_CPP_SETTINGS = {
    "flash attention": {"flash_attn": True},
    "plain attention": {"flash_attn": False},
    "flash attention, no mmap": {"flash_attn": True, "use_mmap": False},
}
WHISPER_PROMPT, WHISPER_END, WHISPER_CONTEXT = [50258, 50259, 50359, 50363], 50257, 448


@dataclass
class Turn:
    tokens: list[int]
    encoding: float  # seconds
    prompt: float  # up to the first token
    decoding: float  # all others
    compiles: int

    @property
    def decoded_per_second(self) -> float:
        return (len(self.tokens) - 1) / self.decoding


class Player:
    """One runtime on one model. Each method answers one request to a worker."""

    def load(self, make: Maker, job: Job, context: int) -> str:
        self.generator = make(job)
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        self.before = resident_bytes("VmRSS")
        self.generator.load(context)
        return self.generator.version

    def play(self, prompt: list[int], count: int, features: Array | None = None) -> Turn:
        generator, clock = self.generator, time.perf_counter
        generator.reset()
        compiles, start = generator.compiles(), clock()
        if features is not None:
            generator.encode(features)
        encoded = clock()
        stream = generator.generate(prompt, count)
        tokens = [next(stream)]
        first = clock()
        tokens += stream
        times = encoded - start, first - encoded, clock() - first
        return Turn(tokens, *times, generator.compiles() - compiles)

    def peak_bytes(self) -> int:
        return resident_bytes("VmHWM") - self.before

    def bandwidth(self, threads: int) -> float:
        """Bytes a second that the threads read from 1 GiB, in one stream each or in several."""
        if not hasattr(self, "parts"):
            self.parts = np.array_split(np.ones((1 << 16, 1 << 12), np.float32), threads)
        vector, best = np.ones(1 << 12, np.float32), 0.0
        readers: list[Callable[[Array], object]] = [np.max, lambda part: part @ vector]
        with ThreadPoolExecutor(threads) as pool:
            for read in readers * 3:
                start = time.perf_counter()
                list(pool.map(read, self.parts))
                best = max(best, (1 << 30) / (time.perf_counter() - start))
        return best


class Comparison:
    """The runs on one number of threads. Each part gives a table."""

    def __init__(self, arguments: argparse.Namespace, threads: int, stack: ExitStack) -> None:
        self.arguments, self.threads, self.stack = arguments, threads, stack
        self.versions: dict[str, str] = {}

    def worker(self) -> Worker:
        return self.stack.enter_context(closing(Worker(self.arguments.verbose, Player)))

    def start(self, name: str, make: Maker, source: Path, context: int) -> Worker:
        if not source.exists():
            raise WorkerError(f"{source} is missing; --help says what is needed")
        options = dict(each.split("=", 1) for each in self.arguments.option)
        job = Job(source, [], self.threads, self.arguments.build.resolve(), options)
        worker = self.worker()
        try:
            self.versions[name] = worker.ask("load", make, job, context)
        except WorkerError as error:
            raise WorkerError(f"{name} cannot load {source}: {error}") from None
        return worker

    def in_turns(self, workers: dict[str, Worker], *request: object) -> dict[str, list[Turn]]:
        """After one turn that warms up."""
        turns: dict[str, list[Turn]] = {name: [] for name in workers}
        for _ in range(self.arguments.turns + 1):
            for name, worker in workers.items():
                turns[name].append(worker.ask("play", *request))
        return {name: played[1:] for name, played in turns.items()}

    def chat(self) -> str:
        folder, context = self.arguments.folder, max(PROMPTS) + 2 * DECODED
        workers = {SKIFF: self.start(SKIFF, generators.Skiff, chat_model(self.arguments), context)}
        for words, settings in LLAMA_CPP_SETTINGS.items():
            make = functools.partial(generators.LlamaCpp, settings=settings)
            source = folder / "smol_gguf" / "Q4_0.gguf"
            workers[f"{LLAMA_CPP}, {words}"] = self.start(LLAMA_CPP, make, source, context)
        workers[ONNX_RUNTIME] = self.start(
            "onnxruntime-genai", generators.OnnxRuntimeGenAi, folder / "smol_genai_int4", context
        )
        columns: dict[str, dict[str, float]] = {}
        compiles = 0
        for length in PROMPTS:
            turns = self.in_turns(workers, random_tokens(length), DECODED + 1)
            compiles += sum(turn.compiles for turn in turns[SKIFF])
            columns[f"Prompt of {length}"] = {
                name: length / statistics.median(turn.prompt for turn in played)
                for name, played in turns.items()
            }
            columns[f"Decoding at {length}"] = {
                name: statistics.median(turn.decoded_per_second for turn in played)
                for name, played in turns.items()
            }
        peaks = {name: worker.ask("peak_bytes") / 2**20 for name, worker in workers.items()}
        lines = [
            [name, *(figure(rates[name]) for rates in columns.values()), figure(peaks[name])]
            for name in workers
        ]
        peers = [name for name in workers if name != SKIFF]
        ratios = [rates[SKIFF] / max(map(rates.__getitem__, peers)) for rates in columns.values()]
        ratios.append(peaks[SKIFF] / min(map(peaks.__getitem__, peers)))
        lines.append(["Skiff over the best peer", *(f"{ratio:.2f}" for ratio in ratios)])
        figures = table(["Tokens a second", *columns, "Peak MiB"], lines)
        return f"{figures}\nSkiff compiled {compiles} plans in the timed turns.\n"

    def whisper(self) -> str:
        lines = []
        for name in ("whisper_tiny", "whisper_tiny_int8"):
            source = self.arguments.folder / name
            makers = {SKIFF: generators.Skiff, ONNX_RUNTIME: generators.OnnxRuntimeWhisper}
            workers = {
                title: self.start(title, make, source, WHISPER_CONTEXT)
                for title, make in makers.items()
            }
            features = clip_features(source)
            # Both generate as many tokens as ONNX Runtime's transcript has, to do the same work.
            expected = workers[ONNX_RUNTIME].ask("play", WHISPER_PROMPT, 224, features).tokens
            count = expected.index(WHISPER_END) + 1 if WHISPER_END in expected else len(expected)
            turns = self.in_turns(workers, WHISPER_PROMPT, count, features)
            totals = {
                title: statistics.median(t.encoding + t.prompt + t.decoding for t in played)
                for title, played in turns.items()
            }
            for title, played in turns.items():
                same = len(os.path.commonprefix([played[0].tokens, expected]))
                encoding = statistics.median(turn.encoding for turn in played)
                times = [figure(seconds * 1e3) for seconds in (encoding, totals[title])]
                ratio = totals[ONNX_RUNTIME] / totals[title]
                lines.append([f"{name}, {title}", *times, f"{ratio:.2f}", f"{same} of {count}"])
        return table(["Model", "Encoder ms", "Clip ms", "Ratio", "Leading tokens alike"], lines)

    def bandwidth(self) -> str:
        import onnx

        source = self.arguments.folder / "random_int4"
        decoder, reader = self.start(SKIFF, generators.Skiff, source, 128), self.worker()
        facts = onnx.load(source / "model.onnx", load_external_data=False).metadata_props
        streamed = next(int(each.value) for each in facts if each.key == "streamed_bytes")
        rates, bandwidths = [], []
        for _ in range(self.arguments.turns + 1):
            rates.append(decoder.ask("play", random_tokens(8), DECODED + 1).decoded_per_second)
            bandwidths.append(reader.ask("bandwidth", self.threads))
        rate, bandwidth = statistics.median(rates[1:]), statistics.median(bandwidths[1:])
        figures = map(figure, (streamed / 1e6, rate, rate * streamed / 1e9, bandwidth / 1e9))
        return table(
            ["Model", "MB a token", "Tokens a second", "GB/s", "The memory's GB/s", "Share"],
            [[source.name, *figures, f"{rate * streamed / bandwidth:.0%}"]],
        )


PARTS = {"chat": Comparison.chat, "whisper": Comparison.whisper, "bandwidth": Comparison.bandwidth}


def random_tokens(count: int) -> list[int]:
    return np.random.default_rng(count).integers(1000, 30000, count).tolist()


def clip_features(folder: Path) -> Array:
    """Of 30 seconds of speech."""
    from transformers import WhisperFeatureExtractor

    with wave.open(str(DATA / "inputs" / "silero_speech.wav")) as recording:
        rate = recording.getframerate()
        samples = np.frombuffer(recording.readframes(30 * rate), "<i2") / 32768
    extractor = WhisperFeatureExtractor.from_pretrained(folder)
    return extractor(samples, sampling_rate=rate, return_tensors="np").input_features


def chat_model(arguments: argparse.Namespace) -> Path:
    """Quantizes Optimum's export once for all thread counts, unless a model is given."""
    if arguments.model is None:
        target = arguments.build / "compare" / "smol_int4.ms"
        target.parent.mkdir(exist_ok=True)
        source = arguments.folder / "smol_optimum" / "model.onnx"
        command = [arguments.build / "bin" / "skiff", "quantize", source, "--mode", "int4"]
        if subprocess.run([*command, "-o", target], stdout=sys.stderr, check=False).returncode:
            raise WorkerError(f"Skiff cannot quantize {source}")
        arguments.model = target
    return arguments.model


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help="default: " + ", ".join(PARTS))
    add("--threads", nargs="+", type=int, default=[1, 2], metavar="N")
    add("--turns", type=int, default=TURNS, help="timed turns (default: %(default)s)")
    add("--model", type=Path, help="Skiff's SmolLM2; default: from `skiff quantize --mode int4`")
    add("--option", action="append", default=[], metavar="NAME=VALUE", help="for Skiff")
    add("--folder", type=Path, default=EXPORTED, help="of the exports (default: %(default)s)")
    add("--build", type=Path, default=ROOT / "build", help="Skiff's build folder")
    add("--verbose", action="store_true", help="show what the runtimes print")
    arguments = parser.parse_args()
    if unknown := [part for part in arguments.parts if part not in PARTS]:
        parser.error(f"unknown part {unknown[0]}; choose from {', '.join(PARTS)}")
    if min(*arguments.threads, arguments.turns) < 1:
        parser.error("--threads and --turns take positive numbers")
    if not all("=" in each for each in arguments.option):
        parser.error("--option takes NAME=VALUE")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    os.environ["OPENBLAS_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = "1"  # NumPy's own threads
    print(cpu_name())
    status = 0
    for part in arguments.parts or PARTS:
        for threads in arguments.threads:
            print(f"\n## {part}, {threads} thread{'s' * (threads != 1)}\n", flush=True)
            with ExitStack() as stack:
                comparison = Comparison(arguments, threads, stack)
                try:
                    print(PARTS[part](comparison))
                except WorkerError as error:
                    print(f"Not timed: {error}\n")
                    status = 1
            print(", ".join(" ".join(each) for each in comparison.versions.items()), flush=True)
    return status


if __name__ == "__main__":
    sys.exit(main())
