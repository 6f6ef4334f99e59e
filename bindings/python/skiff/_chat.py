"""`skiff chat`: talks to an exported model. Text is the business of tokenizers and jinja2."""

import argparse
import json
import re
import sys
from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, NoReturn, cast

from ._errors import Error, FileError, InvalidArgument, LimitExceeded, Unsupported
from ._generator import Generator

Message = dict[str, str]

# What a terminal would obey: control characters but tab and newline, and overrides of direction.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class Dialect:
    """A folder's tokenizer, chat template and stop tokens."""

    def __init__(self, folder: Path) -> None:
        try:
            import jinja2  # noqa: F401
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
            name: token
            for name, value in (_read_json(folder / "special_tokens_map.json") | config).items()
            if name.endswith("_token")
            and isinstance(token := value.get("content") if isinstance(value, dict) else value, str)
        }
        source = _read_text(folder / "chat_template.jinja") or config.get("chat_template")
        if isinstance(source, list):
            named = (each for each in source if isinstance(each, dict))
            source = next((x.get("template") for x in named if x.get("name") == "default"), None)
        if not source or not isinstance(source, str):
            raise Unsupported(
                f'"{folder}" has no chat template; take a model that is tuned to chat'
            )
        self._template = _compile(source)

        model = _read_json(folder / "config.json")
        genai = _read_json(folder / "genai_config.json").get("model")
        genai = genai if isinstance(genai, dict) else {}
        stop = [
            *_numbers(_read_json(folder / "generation_config.json"), "eos_token_id"),
            *_numbers(genai, "eos_token_id"),
            *_numbers(model, "eos_token_id"),
        ]
        if (end := self.tokenizer.token_to_id(self._special.get("eos_token", ""))) is not None:
            stop.append(end)
        self.stop = sorted(set(stop))
        limits = [
            *_numbers(model, "max_position_embeddings"),
            *_numbers(model, "n_positions"),
            *_numbers(genai, "context_length"),
        ]
        self.default_context = min([4096, *(limit for limit in limits if limit > 0)])

    def prompt(self, messages: Sequence[Message]) -> list[int]:
        try:
            # Templates ask whether `tools is not none`, which an undefined name would pass.
            text = self._template.render(
                messages=messages,
                tools=None,
                documents=None,
                add_generation_prompt=True,
                **self._special,
            )
            text.encode()  # tokenizers would refuse half a surrogate pair with a TypeError
        except Exception as error:  # a template can cause any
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


def _compile(source: str) -> Any:
    """A template is a stranger's code, so it runs in a sandbox, with what transformers gives it."""
    from jinja2 import TemplateError, ext, nodes, parser, sandbox

    class Generation(ext.Extension):
        """{% generation %} marks the assistant's words for training, and changes no text."""

        tags = {"generation"}

        def parse(self, parser: parser.Parser) -> list[nodes.Node]:
            next(parser.stream)
            return parser.parse_statements(("name:endgeneration",), drop_needle=True)

    # Not every argument of json.dumps: it would call `cls` and `default` outside the sandbox.
    def tojson(
        value: Any,
        ensure_ascii: bool = False,
        indent: int | None = None,
        separators: tuple[str, str] | None = None,
        sort_keys: bool = False,
    ) -> str:
        return json.dumps(
            value,
            ensure_ascii=ensure_ascii,
            indent=indent,
            separators=separators,
            sort_keys=sort_keys,
        )

    def raise_exception(message: str) -> NoReturn:
        raise TemplateError(message)

    environment = sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[ext.loopcontrols, Generation]
    )
    environment.filters["tojson"] = tojson
    environment.globals["raise_exception"] = raise_exception
    environment.globals["strftime_now"] = lambda form: datetime.now().strftime(form)
    try:
        return environment.from_string(source)
    except Exception as error:  # deep nesting is a RecursionError or a SyntaxError
        _refuse(error)


def _refuse(error: Exception) -> NoReturn:
    raise InvalidArgument(f"the chat template fails: {str(error) or repr(error)}") from None


def _read(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise FileError(f'cannot read "{path}": {error.strerror}') from None


def _decode(raw: bytes, name: str) -> str:
    try:
        text = raw.decode("utf-8-sig")
        if "\0" not in text:
            return text
    except UnicodeError:
        pass
    raise InvalidArgument(f"{name} is not text in UTF-8")


def _read_text(path: Path) -> str:
    return _decode(_read(path) or b"", f'"{path}"')


def _read_json(path: Path) -> dict[str, Any]:
    """A file that is not there has no settings."""
    raw = _read(path)
    try:
        settings = {} if raw is None else json.loads(raw)
    except (ValueError, RecursionError) as error:
        raise InvalidArgument(f'"{path}" is no JSON object: {error}') from None
    if not isinstance(settings, dict):
        raise InvalidArgument(f'"{path}" is no JSON object')
    return settings


def _numbers(settings: dict[str, Any], name: str) -> list[int]:
    """A setting that is absent, null, a whole number or a list of them."""
    given = settings.get(name)
    numbers = [] if given is None else given if isinstance(given, list) else [given]
    if not all(type(number) in (int, float) and number % 1 == 0 for number in numbers):
        raise InvalidArgument(f'the setting "{name}" is {json.dumps(given)}, not a whole number')
    return [int(number) for number in numbers]


def _harmless(text: str) -> str:
    """Drops carriage returns, and spells out the other controls, as in \\x1b."""
    return _CONTROLS.sub(lambda control: ascii(control[0])[1:-1], text.replace("\r", ""))


def _report(error: Exception) -> None:
    print(f"error: {_harmless(str(error))}", file=sys.stderr)


_DESCRIPTION = """\
Answers each line of the input. /reset forgets the conversation, Ctrl-C ends an
answer, and Ctrl-D quits. When a conversation passes three quarters of the
context, its first turns are dropped. Needs the packages tokenizers and jinja2.

From the folder it takes the tokenizer (tokenizer.json), the chat template
(chat_template.jinja, or else tokenizer_config.json), and the stop tokens and
the model's limit (generation_config.json, genai_config.json, config.json and
tokenizer_config.json). It takes no settings for sampling from there, and picks
the best token unless you give --temperature, --top-k or --top-p.

The input and the template are UTF-8. The template runs in jinja2's sandbox,
which keeps it from files and from Python's objects, but does not bound its time
or memory. Control characters in an answer are spelled out, as in \\x1b, so that
a terminal does not obey them."""


def _parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "skiff chat",
        description=_DESCRIPTION,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("folder", type=Path, metavar="FOLDER", help="an exported model with its tokenizer")
    add("--model", type=Path, metavar="FILE", help="the decoder, if not the folder's own")
    add("--system", metavar="TEXT", help="the system message")
    add(
        "--context",
        type=int,
        metavar="N",
        help="in tokens (default 4096, or the model's limit if that is lower)",
    )
    add("--max-tokens", type=int, metavar="N", help="the longest answer")
    add("--temperature", type=float, metavar="X", help="by default it picks the best token")
    add("--top-k", type=int, metavar="N", help="samples among this many of the best tokens")
    add("--top-p", type=float, metavar="X", help="samples among the best with this probability")
    add(
        "--repetition-penalty", type=float, metavar="X", default=1.0, help="above 1, avoids repeats"
    )
    add("--seed", type=int, metavar="N", help="makes the sampling repeatable")
    add("--threads", type=int, metavar="N", default=0, help="by default one for each fast core")
    add("--option", action="append", default=[], metavar="NAME=VALUE", help="any other option")
    return parser.parse_args(arguments)


def _lines() -> Iterator[str]:
    while True:
        if sys.stdin.isatty():
            print("> ", end="", file=sys.stderr, flush=True)
        raw = sys.stdin.buffer.readline()
        if not raw:
            return
        try:
            yield from filter(None, map(str.strip, _decode(raw, "the input").split("\r")))
        except InvalidArgument as error:
            if not sys.stdin.isatty():
                raise
            _report(error)  # a slip at the keyboard does not cost the conversation


def _talk(given: argparse.Namespace) -> int:
    dialect = Dialect(given.folder)
    context = dialect.default_context if given.context is None else given.context
    options = {"threads": given.threads} | dict(each.partition("=")[::2] for each in given.option)
    if "context" in options:
        raise InvalidArgument("the context is no option of a session; use --context")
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
                    sys.stdout.buffer.write(_harmless(piece).encode())
                    sys.stdout.buffer.flush()
            finally:
                print(flush=True)
        except KeyboardInterrupt:
            continue
        except LimitExceeded as error:
            _report(error)
            status = 1
    return status


def main(arguments: Sequence[str]) -> int:
    try:
        return _talk(_parse(arguments))
    except (Error, OSError) as error:
        _report(error)
        return 1
    except KeyboardInterrupt:
        return 130
