"""`skiff chat`: talks to an exported model. Text is the business of tokenizers and jinja2."""

import argparse
import json
import sys
from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, NoReturn, cast

from ._errors import Error, FileError, InvalidArgument, LimitExceeded, Unsupported
from ._generator import Generator

Message = dict[str, str]


class Dialect:
    """A folder's tokenizer, chat template and stop tokens."""

    def __init__(self, folder: Path) -> None:
        try:
            import jinja2.sandbox
            import tokenizers
        except ImportError as error:
            raise Unsupported(f"chat needs {error.name}: install skiff[chat]") from None
        described = _read_json(folder / "tokenizer.json")
        if not described:
            raise FileError(f'"{folder}" is no folder with a tokenizer.json')
        whole = json.dumps(described | {"truncation": None, "padding": None})
        try:
            tokenizer: Any = tokenizers.Tokenizer.from_str(whole)
            # Before version 1, which transformers may still ask for, it encodes by itself.
            self.tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
        except Exception as error:  # it has no class of its own
            raise InvalidArgument(f'"{folder}/tokenizer.json" is damaged: {error}') from None

        config = _read_json(folder / "tokenizer_config.json")
        self._special = {
            name: value["content"] if isinstance(value, dict) else value
            for name, value in (_read_json(folder / "special_tokens_map.json") | config).items()
            if name.endswith("_token") and isinstance(value, dict | str)
        }
        source = _read(folder / "chat_template.jinja") or config.get("chat_template")
        if isinstance(source, list):
            source = {each["name"]: each["template"] for each in source}.get("default")
        if not source:
            raise Unsupported(
                f'"{folder}" has no chat template; take a model that is tuned to chat'
            )
        # A template is a stranger's code. The settings are those that transformers renders it with.
        environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        environment.filters["tojson"] = lambda value, **how: json.dumps(
            value, **{"ensure_ascii": False} | how
        )
        environment.globals["raise_exception"] = _refuse
        environment.globals["strftime_now"] = lambda form: datetime.now().strftime(form)
        self._template_error = jinja2.TemplateError
        try:
            self._template = environment.from_string(source)
        except jinja2.TemplateError as error:
            _refuse(error)

        model = _read_json(folder / "config.json")
        genai = _read_json(folder / "genai_config.json").get("model", {})
        stop = [self.tokenizer.token_to_id(self._special.get("eos_token", ""))]
        for each in (_read_json(folder / "generation_config.json"), genai, model):
            given = each.get("eos_token_id")
            stop += given if isinstance(given, list) else [given]
        self.stop = sorted({token for token in stop if isinstance(token, int)})
        self.positions = model.get("max_position_embeddings") or genai.get("context_length")

    def prompt(self, messages: Sequence[Message]) -> list[int]:
        try:
            text = self._template.render(
                messages=messages, add_generation_prompt=True, **self._special
            )
        except self._template_error as error:
            _refuse(error)
        return list(self.tokenizer.encode(text, add_special_tokens=False).ids)

    def pieces(self, tokens: Iterator[int]) -> Iterator[str]:
        """Whole characters: one may take several tokens."""
        from tokenizers import decoders

        if hasattr(self.tokenizer, "decode_stream"):
            step = self.tokenizer.decode_stream(skip_special_tokens=True).step
        else:
            stream = cast(Any, decoders.DecodeStream)(skip_special_tokens=True)
            step = partial(stream.step, self.tokenizer)
        for token in tokens:
            if token not in self.stop and (piece := step(token)):
                yield piece


class Chat:
    def __init__(self, generator: Generator, dialect: Dialect, system: str | None) -> None:
        self._generator, self._dialect = generator, dialect
        self._system = [] if system is None else [{"role": "system", "content": system}]
        self.messages: list[Message] = []

    def reply(self, text: str, **sampling: Any) -> Iterator[str]:
        """What it has yielded counts as said, also where it fails or is interrupted."""
        generator = self._generator
        messages = [*self.messages, {"role": "user", "content": text}]
        prompt = self._dialect.prompt(self._system + messages)
        while len(messages) > 1 and len(prompt) > generator.context * 3 // 4:
            del messages[:2]
            prompt = self._dialect.prompt(self._system + messages)
        if len(prompt) >= generator.context:
            raise LimitExceeded(
                f"the message takes {len(prompt)} tokens, and --context is {generator.context}"
            )
        if len(messages) <= len(self.messages):
            print("note: the context is nearly full, so the first turns go", file=sys.stderr)

        # A template may rewrite earlier turns, so the context is kept as far as it agrees.
        pairs = enumerate(zip(generator.tokens, prompt, strict=False))
        kept = next((at for at, (old, new) in pairs if old != new), generator.length)
        kept = min(kept, len(prompt) - 1)
        generator.truncate(kept)
        tokens = generator.generate(prompt[kept:], stop=self._dialect.stop, **sampling)
        answer = {"role": "assistant", "content": ""}
        self.messages = [*messages, answer]
        for piece in self._dialect.pieces(tokens):
            answer["content"] += piece
            yield piece


def _refuse(reason: object) -> NoReturn:
    raise InvalidArgument(f"the chat template fails: {reason}") from None


def _read(path: Path) -> str | None:
    try:
        return path.read_text(encoding="utf-8-sig")
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, UnicodeError) as error:
        raise FileError(f'cannot read "{path}": {error}') from None


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(_read(path) or "{}"))
    except (ValueError, TypeError) as error:
        raise InvalidArgument(f'"{path}" is no JSON object: {error}') from None


def _parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "skiff chat",
        description="Answers each line of the input. /reset forgets the conversation, Ctrl-C ends "
        "an answer, and Ctrl-D quits.",
    )
    add = parser.add_argument
    add("folder", type=Path, metavar="FOLDER", help="an exported model with its tokenizer")
    add("--model", type=Path, metavar="FILE", help="the decoder, if not the folder's own")
    add("--system", metavar="TEXT", help="the system message")
    add("--context", type=int, metavar="N", help="in tokens (default 4096, or the model's limit)")
    add("--max-tokens", type=int, metavar="N", help="the longest answer")
    add("--temperature", type=float, metavar="X", help="by default it picks the best token")
    add("--top-k", type=int, metavar="N")
    add("--top-p", type=float, metavar="X")
    add("--repetition-penalty", type=float, metavar="X", default=1.0)
    add("--seed", type=int, metavar="N")
    add("--threads", type=int, metavar="N", default=0, help="by default one for each fast core")
    add("--option", action="append", default=[], metavar="NAME=VALUE", help="any other option")
    return parser.parse_args(arguments)


def _lines() -> Iterator[str]:
    while True:
        if sys.stdin.isatty():
            print("> ", end="", file=sys.stderr, flush=True)
        line = sys.stdin.buffer.readline().decode("utf-8-sig", "replace")
        if not line:
            return
        if line.strip():
            yield line.strip()


def _talk(given: argparse.Namespace) -> int:
    dialect = Dialect(given.folder)
    context = min(4096, dialect.positions or 4096) if given.context is None else given.context
    options = {"threads": given.threads} | dict(each.partition("=")[::2] for each in given.option)
    chat = Chat(Generator(given.model or given.folder, context, **options), dialect, given.system)
    names = ("max_tokens", "temperature", "top_k", "top_p", "repetition_penalty", "seed")
    status = 0
    for line in _lines():
        if line == "/reset":
            chat.messages = []
            continue
        try:
            try:
                for piece in chat.reply(line, **{name: getattr(given, name) for name in names}):
                    sys.stdout.buffer.write(piece.encode())
                    sys.stdout.buffer.flush()
            finally:
                print(flush=True)
        except KeyboardInterrupt:
            continue
        except LimitExceeded as error:
            print(f"error: {error}", file=sys.stderr)
            status = 1
    return status


def main(arguments: Sequence[str]) -> int:
    try:
        return _talk(_parse(arguments))
    except (Error, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
