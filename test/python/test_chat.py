"""`skiff chat`, with a small decoder and a tokenizer of bytes."""

import json
import os
import sys

import pytest
import small_decoders as small
from conftest import call

USER, ASSISTANT, END = 256, 257, 258
TEMPLATE = """{% for message in messages %}
{% if message.role == 'system' and 'no' in message.content %}{{ raise_exception('bad role') }}{% endif %}
<{{ 'assistant' if message.role == 'assistant' else 'user' }}>{{ message.content + eos_token }}
{%- endfor %}
{% if add_generation_prompt %}<assistant>{% endif %}"""  # noqa: E501
MODEL = small.llama(small.Size(vocabulary=259))


def byte_tokenizer():
    """Byte n is token n. GPT-2's alphabet writes the unprintable ones from U+0100 on."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [n for n in range(256) if n not in printable]
    alphabet = {chr(n): n for n in printable} | {chr(256 + at): n for at, n in enumerate(others)}
    plain = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    special = enumerate(["<user>", "<assistant>", "<end>"], USER)
    by_byte = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    return {
        "version": "1.0",
        "added_tokens": [{"id": n, "content": x, "special": True} | plain for n, x in special],
        "pre_tokenizer": by_byte,
        "decoder": by_byte,
        "model": {"type": "BPE", "vocab": alphabet, "merges": []},
    }


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "tokenizer.json").write_text(json.dumps(byte_tokenizer()))
    config = {"chat_template": TEMPLATE, "eos_token": {"content": "<end>"}}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    return small.write(tmp_path, model=MODEL)


@pytest.fixture
def chat(build, package, folder):
    def run(lines, *flags, status=0):
        environment = os.environ | {"PYTHONPATH": str(build / "python")}
        command = sys.executable, "-m", "skiff", "chat", folder, *flags
        return call(*command, input=lines, env=environment, status=status, encoding="utf-8")

    return run


def greedy(prompt, count):
    tokens = []
    while len(tokens) < count:
        tokens.append(int(small.peer_logits(MODEL, prompt + tokens)[-1].argmax()))
    return tokens


def as_printed(tokens):
    """A character that is cut short at the end is not shown."""
    text = bytes(token for token in tokens if token < 256).decode(errors="replace")
    return text.rstrip("\ufffd").replace("\r\n", "\n").replace("\r", "\n") + "\n"


def test_it_answers_by_the_template_and_stops(chat, folder):
    tokens = greedy([USER, *b"Be", END, USER, *"Grüße".encode(), END, ASSISTANT], 12)
    assert END not in tokens
    flags = "--system", "Be", "--max-tokens", 12
    assert chat("Grüße\n\n/reset\nGrüße\n", *flags).stdout == as_printed(tokens) * 2
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [tokens[7]]}))
    assert chat("Grüße\n", *flags).stdout == as_printed(tokens[: tokens.index(tokens[7])])


class Scripted:
    """Stands for a Generator, and always says the same."""

    def __init__(self, answer, context):
        self.answer, self.context, self.tokens, self.fed = answer, context, [], []

    length = property(lambda self: len(self.tokens))

    def truncate(self, length):
        del self.tokens[length:]

    def generate(self, ids, stop):
        self.fed.append(ids)
        self.tokens += [*ids, *self.answer, *stop]
        return iter([*self.answer, *stop])


def test_whole_characters_and_only_what_is_new(package, folder, capsys):
    from skiff._chat import Chat, Dialect

    generator = Scripted("é世🙂!".encode(), 48)
    chat = Chat(generator, Dialect(folder), None)
    for line in ("ab", "cd"):
        assert list(chat.reply(line)) == ["é", "世", "🙂", "!"]
    assert generator.fed == [[USER, *line, END, ASSISTANT] for line in (b"ab", b"cd")]
    assert capsys.readouterr().err == ""

    list(chat.reply("efgh"))
    assert "first turns go" in capsys.readouterr().err
    assert [message["content"] for message in chat.messages[::2]] == ["cd", "efgh"]
    assert generator.tokens[:4] == [USER, *b"cd", END]


def test_errors(chat, folder):
    done = chat("x" * 40 + "\nab\n", "--context", 16, "--max-tokens", 3, status=1)
    assert "takes 43 tokens, and --context is 16" in done.stderr
    assert done.stdout == "\n" + as_printed(greedy([USER, *b"ab", END, ASSISTANT], 3))
    assert "context is full" in chat("ab\n", "--context", 8, status=1).stderr
    assert "template fails: bad role" in chat("a\n", "--system", "no", status=1).stderr
    assert "top_p" in chat("a\n", "--top-p", 2, status=1).stderr
    assert 'no option "speed"' in chat("", "--option", "speed=1", status=1).stderr
    for name, content, words in (
        ("config.json", "[1", "no JSON object"),
        ("chat_template.jinja", "{% for", "template fails"),
        ("tokenizer.json", '{"model": 1}', "is damaged"),
    ):
        (folder / name).write_text(content)
        assert words in chat("", status=1).stderr
    (folder / "tokenizer.json").unlink()
    assert "no folder with a tokenizer.json" in chat("", status=1).stderr
