"""`skiff chat`, with a small decoder and a tokenizer of bytes."""

import io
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
    spelled = {code: f"\\x{code:02x}" for code in [*range(9), *range(11, 32), *range(127, 160)]}
    return text.rstrip("\ufffd").translate(spelled | {13: ""}) + "\n"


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

    def generate(self, ids, stop, **sampling):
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
    assert "use --context" in chat("", "--option", "context=9", status=1).stderr
    for name, content, words in (
        ("config.json", "[1", "no JSON object"),
        ("chat_template.jinja", "{% for", "template fails"),
        ("tokenizer.json", '{"model": 1}', "is damaged"),
    ):
        (folder / name).write_text(content)
        assert words in chat("", status=1).stderr
    (folder / "tokenizer.json").unlink()
    assert "no folder with a tokenizer.json" in chat("", status=1).stderr


@pytest.fixture
def scripted_chat(package, folder, monkeypatch, capsys):
    """Runs the command here, and gives its status, output and errors, and the prompts it fed."""
    from skiff import _chat

    def run(typed=b"hi\n", answer="ok", *flags):
        generator = Scripted(answer.encode(), 200)
        monkeypatch.setattr(_chat, "Generator", lambda *given, **options: generator)
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(typed)))
        return _chat.main([str(folder), *flags]), *capsys.readouterr(), generator.fed

    return run


def test_a_terminal_obeys_neither_the_model_nor_its_template(scripted_chat, folder):
    answer = "a\x1b[2J\x07\x08\x9b\u202e\r\n\tb\u200d"
    shown = r"a\x1b[2J\x07\x08\x9b\u202e" + "\n\tb\u200d\n"
    assert scripted_chat(answer=answer)[:2] == (0, shown)
    (folder / "chat_template.jinja").write_text("{{ raise_exception('\x1b[2J') }}")
    assert scripted_chat()[2] == "error: the chat template fails: \\x1b[2J\n"


@pytest.mark.parametrize(
    "template, words",
    [
        ("{{ messages.__class__.__mro__ }}", "unsafe"),
        ("{{ raise_exception.__globals__.keys() }}", "unsafe"),
        ("{{ messages.append(1) }}", "unsafe"),
        ("{{ messages | tojson(cls=dict) }}", "unexpected keyword argument 'cls'"),
        ("{% include 'tokenizer.json' %}", "no loader"),
        ("{{ range(10**9) }}", "Range too big"),
        ("{{ 1 / 0 }}", "division by zero"),
        ("{{ messages + 1 }}", "can only concatenate"),
        ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "recursion"),
        pytest.param("{{" + "(" * 2000 + "}}", "recursion", id="nested"),
        (r"{{ '\ud800' }}", "surrogates"),
    ],
)
def test_a_template_stays_in_its_sandbox_and_fails_plainly(scripted_chat, folder, template, words):
    (folder / "chat_template.jinja").write_text(template)
    status, _, errors, fed = scripted_chat()
    assert (status, fed) == (1, []) and errors.startswith("error: the chat template fails: ")
    assert words in errors


def test_a_template_gets_what_transformers_gives_it(scripted_chat, folder):
    template = (
        "{% if tools is not none or documents is not none %}tools{% endif %}\r\n"
        "{% generation %}{{ messages[0] | tojson(sort_keys=true) }}{% endgeneration %}\r\n"
        "a\r\nb\r\n"
    )
    (folder / "chat_template.jinja").write_bytes(template.encode("utf-8-sig"))
    assert scripted_chat("é\r\n".encode("utf-8-sig"))[3] == [
        list('{"content": "é", "role": "user"}a\nb'.encode())
    ]


@pytest.mark.parametrize("end", [b"\n", b"\r\n", b"\r"])
def test_each_line_is_a_message(scripted_chat, end):
    fed = scripted_chat(end.join([b"a", b" ", b"b"]))[3]
    assert fed == [[USER, *line, END, ASSISTANT] for line in (b"a", b"b")]


@pytest.mark.parametrize("encoding", ["latin-1", "utf-16", "utf-16-le"])
def test_text_in_another_encoding_is_refused(scripted_chat, folder, encoding):
    refusal = 1, "", "error: the input is not text in UTF-8\n", []
    assert scripted_chat("café au lait\n".encode(encoding)) == refusal
    (folder / "chat_template.jinja").write_text("café au lait", encoding)
    assert 'chat_template.jinja" is not text in UTF-8' in scripted_chat()[2]


@pytest.mark.parametrize(
    "name, content, words",
    [
        ("generation_config.json", '{"eos_token_id": "2"}', '"eos_token_id" is "2", not a whole'),
        ("generation_config.json", '{"eos_token_id": [1, true]}', "not a whole number"),
        ("generation_config.json", "", "no JSON object"),
        ("generation_config.json", "[]", "no JSON object"),
        ("config.json", '{"max_position_embeddings": "8k"}', "not a whole number"),
        ("tokenizer_config.json", '{"chat_template": [1], "eos_token": {}}', "no chat template"),
        ("tokenizer_config.json", '{"chat_template": 1}', "no chat template"),
    ],
)
def test_bad_settings_are_named(scripted_chat, folder, name, content, words):
    (folder / name).write_text(content)
    status, _, errors, _ = scripted_chat()
    assert status == 1 and words in errors


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_settings_as_windows_saves_them(package, folder, encoding):
    from skiff._chat import Dialect

    (folder / "generation_config.json").write_text('{"eos_token_id": [7.0, 9]}', encoding)
    (folder / "config.json").write_text('{"n_positions": 1024, "eos_token_id": null}', encoding)
    dialect = Dialect(folder)
    assert (dialect.stop, dialect.default_context) == ([7, 9, END], 1024)
