"""Each runtime's way to generate tokens greedily, behind one interface.

Making one imports its library, so only workers do that.
"""

import importlib
import json
import os
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from runtimes import Job, OnnxRuntime
from suite import Array


class Generator:
    version: str

    def __init__(self, job: Job) -> None:
        self.job = job

    def load(self, context: int) -> None:
        raise NotImplementedError

    def reset(self) -> None:
        """Empties the context. This is not timed."""

    def encode(self, features: Array) -> None:
        raise NotImplementedError

    def generate(self, prompt: list[int], count: int) -> Iterator[int]:
        """Yields `count` tokens, and stops for none."""
        raise NotImplementedError

    def compiles(self) -> int:
        return 0


class Skiff(Generator):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        sys.path.insert(0, str(job.build / "python"))
        self.library = importlib.import_module("skiff")
        self.version = self.library.__version__

    def load(self, context: int) -> None:
        options = {"threads": self.job.threads, **self.job.skiff_options}
        self.generator = self.library.Generator(self.job.source, context=context, **options)

    def reset(self) -> None:
        self.generator.reset()

    def encode(self, features: Array) -> None:
        self.generator.encode(features)

    def generate(self, prompt: list[int], count: int) -> Iterator[int]:
        return self.generator.generate(prompt, count)

    def compiles(self) -> int:
        return self.generator.compiles


class LlamaCpp(Generator):
    def __init__(self, job: Job, settings: dict[str, bool]) -> None:
        super().__init__(job)
        import llama_cpp

        self.library, self.version, self.settings = llama_cpp, llama_cpp.__version__, settings
        if not any(f"{name} = 1" in self.features() for name in ("AVX2", "NEON")):
            raise RuntimeError("this llama.cpp has no vector code; build it from source")

    def features(self) -> str:
        return self.library.llama_print_system_info().decode()

    def load(self, context: int) -> None:
        self.model = self.library.Llama(
            str(self.job.source),
            n_ctx=context,
            n_threads=self.job.threads,
            n_threads_batch=self.job.threads,
            verbose=False,
            **self.settings,
        )

    def reset(self) -> None:
        self.model.reset()

    def generate(self, prompt: list[int], count: int) -> Iterator[int]:
        # Llama.generate() would add a chain of samplers in Python.
        for _ in range(count):
            self.model.eval(prompt)
            logits = self.library.llama_get_logits_ith(self.model.ctx, -1)
            prompt = [int(np.ctypeslib.as_array(logits, (self.model.n_vocab(),)).argmax())]
            yield prompt[0]


class OnnxRuntimeGenAi(Generator):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime_genai

        self.library, self.version = onnxruntime_genai, onnxruntime_genai.__version__

    def load(self, context: int) -> None:
        config = self.library.Config(str(self.job.source))
        session = {"intra_op_num_threads": self.job.threads, "inter_op_num_threads": 1}
        config.overlay(json.dumps({"model": {"decoder": {"session_options": session}}}))
        self.model = self.library.Model(config)
        self.settings = self.library.GeneratorParams(self.model)
        # The least length keeps it from stopping. Its caches have the largest from the start.
        self.settings.set_search_options(do_sample=False, min_length=context, max_length=context)
        self.generator = self.library.Generator(self.model, self.settings)

    def reset(self) -> None:
        self.generator.rewind_to(0)

    def generate(self, prompt: list[int], count: int) -> Iterator[int]:
        self.generator.append_tokens(np.array(prompt, np.int32))
        for _ in range(count):
            self.generator.generate_next_token()
            yield int(self.generator.get_next_tokens()[0])


class OnnxRuntimeWhisper(Generator):
    """Optimum's encoder and merged decoder, with the caches fed back as OrtValues."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.runtime = OnnxRuntime(job)
        self.version = self.runtime.version

    def load(self, context: int) -> None:
        self.encoder = self.runtime.open_session(self.job.source / "encoder_model.onnx")
        self.decoder = self.runtime.open_session(self.job.source / "decoder_model_merged.onnx")

    def encode(self, features: Array) -> None:
        self.encoded = self.encoder.run(None, {"input_features": features})[0]

    def generate(self, prompt: list[int], count: int) -> Iterator[int]:
        wrap = self.runtime.library.OrtValue.ortvalue_from_numpy
        outputs = [each.name for each in self.decoder.get_outputs()]
        names = ["logits", *(name for name in outputs if name.startswith("present"))]
        feed: dict[str, Any] = {"encoder_hidden_states": wrap(self.encoded)}
        for each in self.decoder.get_inputs():
            if each.name.startswith("past"):
                feed[each.name] = wrap(np.zeros((1, each.shape[1], 0, each.shape[3]), np.float32))
        for step in range(count):
            feed["input_ids"] = wrap(np.array([prompt], np.int64))
            feed["use_cache_branch"] = wrap(np.array([step != 0]))
            logits, *caches = self.decoder.run_with_ort_values(names, feed)
            for name, cache in zip(names[1:], caches, strict=True):
                # Only the first step computes the encoder's keys and values.
                if step == 0 or "decoder" in name:
                    feed[name.replace("present", "past_key_values")] = cache
            prompt = [int(logits.numpy()[0, -1].argmax())]
            yield prompt[0]
