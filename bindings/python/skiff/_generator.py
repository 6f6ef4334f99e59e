"""Tokens from a language or speech model."""

import operator
import os
import secrets
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _skiff
from ._errors import Cancelled, InvalidArgument
from ._fork import fork_safe_lock
from ._operators import Operator
from ._options import Option, path_bytes, settings
from ._session import Model, Source, TensorInfo, _input_array

Tokens = Iterable[int] | NDArray[np.integer]


class Generator:
    """Drives a decoder as Optimum or onnxruntime-genai's builder exports it.

    `path_or_model` is the exporter's folder, a file or a Model. In a folder, or else in its onnx/,
    the decoder is `model`, `decoder_model_merged` or the only model there, and the encoder is
    `encoder_model`. A .ms file is preferred to the .onnx file of the same name. Without a folder,
    a model such as Whisper or T5 also needs its `encoder`. The options are those of a session.

    The context is every token that was fed or generated, a stop token included, so a second turn
    feeds only its own tokens. `context` is the most that it can hold: by default the caches'
    `max_shape` in a .ms file, or else 2048. A model's own limit, such as GPT-2's 1024 positions,
    still holds.

    Tokens that do not fit raise LimitExceeded. An empty prompt, or a token out of range, raises
    InvalidArgument. A call that fails leaves the context as it was. Threads that share a generator
    take turns.
    """

    def __init__(
        self,
        path_or_model: Model | Source,
        context: int | None = None,
        *,
        encoder: Model | Source | None = None,
        operators: Iterable[Operator] = (),
        **options: Option,
    ) -> None:
        room = 0 if context is None else _whole("context", context, 1)
        decoder, own = path_or_model, list(operators)
        if own and isinstance(decoder, Model):
            raise InvalidArgument("give the operators to the Model")
        if isinstance(decoder, str | os.PathLike):
            decoder, beside = map(os.fsdecode, _skiff.generator_files(path_bytes(decoder)))
            encoder = encoder or beside or None
        self.model = (
            decoder if isinstance(decoder, Model) else Model(decoder, operators=own, **options)
        )
        if not (encoder is None or isinstance(encoder, Model)):
            encoder = Model(encoder, operators=own, **options)
        self._encoder = encoder  # it holds its operators
        self._native = _skiff.Generator(
            self.model._native, encoder._native if encoder else None, room, settings(options)
        )
        self._seed = options.get("seed")
        self._lock = fork_safe_lock()
        self._generation = object()  # the one whose sampling the native generator has

    @property
    def length(self) -> int:
        """How many tokens the context holds: all that were fed or generated."""
        with self._lock:
            return self._native.info()[2]

    @property
    def tokens(self) -> list[int]:
        """The tokens that the context holds."""
        with self._lock:
            return self._native.tokens()

    @property
    def vocabulary(self) -> int:
        """The number of logits for each position."""
        with self._lock:
            return self._native.info()[0]

    @property
    def context(self) -> int:
        """The most tokens that the context can hold."""
        with self._lock:
            return self._native.info()[1]

    @property
    def compiles(self) -> int:
        """How many plans it has compiled."""
        with self._lock:
            return self._native.info()[3]

    def encode(self, source: ArrayLike) -> None:
        """Runs the encoder on tokens or features, batch axis or not, and empties the context."""
        with self._lock:
            name, element_type, rank = self._native.encoder_input()
            info = TensorInfo(name, element_type, None, [], [], 0)
            if isinstance(source, np.ndarray) and source.dtype.kind == info.dtype.kind == "i":
                source = source.tolist()
            array = _input_array(info, source)
            self._native.encode(array[None] if array.ndim == rank - 1 else array)

    def feed(self, ids: Tokens) -> NDArray[np.float32]:
        """Appends tokens to the context, and returns the logits of the last position."""
        tokens = _tokens(ids)
        with self._lock:
            return self._native.feed(tokens)

    def generate(
        self,
        ids: Tokens | None = None,
        max_tokens: int | None = None,
        *,
        stop: Tokens | int = (),
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        repetition_penalty: float = 1.0,
        seed: int | None = None,
    ) -> Iterator[int]:
        """Feeds `ids` at once, then yields tokens, each of which joins the context.

        It ends after `max_tokens`, or after it has yielded one of `stop`. It raises LimitExceeded
        when the context is full. It is greedy unless it is given a temperature above 0, or top_k
        or top_p, which alone imply a temperature of 1. Without `ids` it goes on from the context.

        The settings apply in this order, as in Hugging Face's transformers:
        - `repetition_penalty` divides the positive logits of the context's tokens, and multiplies
          the negative ones.
        - `temperature` divides all logits.
        - `top_k` keeps that many of the best tokens, and those that tie with the last.
        - `top_p` keeps the fewest of the best tokens that have this probability together.

        The same `seed` and context give the same token. The default is the option `seed`, or else
        a new seed for each call.
        """
        most = 2**31 if max_tokens is None else _whole("max_tokens", max_tokens, 0)
        if temperature is None:
            temperature = 0.0 if top_k is None and top_p is None else 1.0
        if seed is None:
            seed = secrets.randbits(64) if self._seed is None else int(str(self._seed))
        sampling = (
            float(repetition_penalty),
            float(temperature),
            _whole("top_k", top_k or 0, 0),
            1.0 if top_p is None else float(top_p),
            _whole("seed", seed, 0, 2**64 - 1),
        )
        prompt = None if ids is None else _tokens(ids)
        stops = _tokens([stop] if isinstance(stop, int | np.integer) else stop)
        with self._lock:
            self._native.start(prompt, most, stops, *sampling)
            generation = self._generation = object()
        return self._stream(generation)

    def _stream(self, generation: object) -> Iterator[int]:
        while True:
            with self._lock:
                if self._generation is not generation:
                    raise Cancelled("a later call of generate() has taken this one's place")
                token = self._native.next()
            if token < 0:
                return
            yield token

    def truncate(self, length: int) -> None:
        """Keeps the first `length` tokens of the context, and ends a generation."""
        with self._lock:
            self._native.truncate(_whole("length", length, 0))

    def reset(self) -> None:
        """Empties the context. The encoder's output stays."""
        self.truncate(0)

    def cancel(self) -> None:
        """Makes the call or the generation in progress raise Cancelled. Any thread may call it."""
        self._native.cancel()

    def save_state(self) -> bytes:
        """The context, its caches and the encoder's output, with a checksum."""
        with self._lock:
            return self._native.save_state()

    def restore_state(self, saved: bytes | bytearray | memoryview) -> None:
        """Takes what any generator of the same model has saved.

        It is checked against the vocabulary and the caches' shapes, but not against the weights.
        So discard a saved state when you change the model.
        """
        with self._lock:
            self._native.restore_state(bytes(memoryview(saved)))


def _whole(name: str, value: int, low: int, high: int = 2**31 - 1) -> int:
    try:
        if low <= operator.index(value) <= high:
            return operator.index(value)
    except TypeError:
        pass
    raise InvalidArgument(f"{name} is {value!r}, not a whole number from {low} to {high}")


def _tokens(ids: Tokens) -> list[int]:
    if isinstance(ids, np.ndarray) and ids.ndim == 2 and len(ids) == 1:
        ids = ids[0]
    try:
        if isinstance(ids, str | bytes):
            raise TypeError("text needs the model's tokenizer")
        tokens = [operator.index(token) for token in ids]
    except TypeError as error:
        raise InvalidArgument(f"tokens are a list of whole numbers: {error}") from None
    for token in tokens:
        if abs(token) >= 2**31:
            raise InvalidArgument(f"token {token} is out of range")
    return tokens
