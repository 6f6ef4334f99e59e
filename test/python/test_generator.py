"""The generator, on small decoders in the exporters' forms, against ONNX Runtime and NumPy."""

import itertools
import os
import sys
import threading

import numpy as np
import pytest
import small_decoders as small
from conftest import call
from onnx import TensorProto, helper, numpy_helper

SOURCE = [5, 9, 141, 7, 33, 2, 87]
FORMS = {
    "llama": lambda: {"model": small.llama()},
    "genai": lambda: {"model": small.genai()},
    "gpt2": lambda: {"model": small.gpt2()},
    "merged": lambda: {"decoder_model_merged": small.merged_decoder(source=False)},
    "translator": lambda: {
        "decoder_model_merged": small.merged_decoder(),
        "encoder_model": small.encoder(),
    },
}


def some_tokens(count, seed=0):
    return np.random.default_rng(seed).integers(small.SMALL.vocabulary, size=count).tolist()


def assert_near(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-4 * np.abs(theirs).max())


class Export:
    def __init__(self, package, folder, models):
        self.package, self.models = package, models
        self.folder = small.write(folder, **models)
        self.decoder, self.encoder = next(iter(models.values())), models.get("encoder_model")

    def open(self, context=64, folder=None, **options):
        generator = self.package.Generator(folder or self.folder, context=context, **options)
        if self.encoder:
            generator.encode(SOURCE)
        return generator

    def peer(self, tokens, source=SOURCE):
        return small.peer_logits(self.decoder, tokens, self.encoder, source)


@pytest.fixture(scope="module", params=FORMS)
def export(request, package, tmp_path_factory):
    return Export(package, tmp_path_factory.mktemp(request.param), FORMS[request.param]())


@pytest.fixture(scope="module")
def llama(package, tmp_path_factory):
    return Export(package, tmp_path_factory.mktemp("llama"), FORMS["llama"]())


@pytest.mark.parametrize("pieces", [(1, 1, 1, 5), (7, 1, 1, 12, 2, 1), (40, 24), (64,)])
def test_logits_are_the_peers_however_tokens_are_fed(export, pieces):
    tokens, generator = some_tokens(sum(pieces)), export.open()
    expected = export.peer(tokens)
    for count, end in zip(pieces, itertools.accumulate(pieces), strict=True):
        assert_near(generator.feed(tokens[end - count : end]), expected[end - 1])
        assert generator.length == end
    assert generator.tokens == tokens


def test_a_long_prompt_goes_in_chunks(export):
    tokens, generator = some_tokens(600), export.open(context=None, threads=2)
    assert (generator.context, generator.vocabulary) == (2048, small.SMALL.vocabulary)
    expected = export.peer(tokens)
    assert_near(generator.feed(tokens[:513]), expected[512])
    assert_near(generator.feed(tokens[513:]), expected[-1])


def test_greedy_tokens_are_the_peers(export):
    prompt, generator = some_tokens(6), export.open()
    tokens = list(generator.generate(prompt, 30))
    assert tokens == export.peer(prompt + tokens)[5:-1].argmax(-1).tolist()
    assert generator.tokens == prompt + tokens and len(set(tokens)) > 3
    assert_near(generator.feed([3, 4]), export.peer(prompt + tokens + [3, 4])[-1])


def test_truncating_and_resetting(export):
    tokens, others, generator = some_tokens(20), some_tokens(5, 1), export.open()
    generator.feed(tokens)
    generator.truncate(8)
    assert_near(generator.feed(others), export.peer(tokens[:8] + others)[-1])
    for length in (10, 1):
        generator.truncate(length)
        kept = generator.tokens
        assert next(generator.generate()) == export.peer(kept)[-1].argmax()
    generator.reset()
    assert generator.length == 0
    assert_near(generator.feed(others), export.peer(others)[-1])


def test_later_turns_compile_nothing(export):
    generator = export.open(context=700)
    list(generator.generate(some_tokens(9), 3))
    compiles = generator.compiles
    for count in (1, 2, 30, 300, 5):
        list(generator.generate(some_tokens(count), 3))
    generator.reset()
    list(generator.generate(some_tokens(17), 3))
    assert generator.compiles == compiles <= 3


def test_converted_files_and_the_cache_folder(export, skiff, tmp_path):
    for name in export.models:
        skiff("convert", export.folder / f"{name}.onnx", "-o", tmp_path / f"{name}.ms")
    tokens = some_tokens(9)
    expected = export.peer(tokens)
    for _ in range(2):
        generator = export.open(folder=tmp_path, cache=tmp_path / "cache")
        assert_near(generator.feed(tokens[:-1]), expected[-2])
        assert_near(generator.feed(tokens[-1:]), expected[-1])
        assert list((tmp_path / "cache").glob("*.skiffcache"))


def test_saved_state(export, package):
    first, prompt = export.open(), some_tokens(11)
    empty = first.save_state()
    list(first.generate(prompt, 4))
    saved = first.save_state()
    expected = list(first.generate(None, 10))

    second = package.Generator(export.folder, context=40)
    second.restore_state(saved)
    assert second.tokens == first.tokens[:15]
    second.truncate(13)
    assert list(second.generate(None, 12))[2:] == expected

    damaged = bytearray(saved)
    damaged[-9] ^= 1
    for bad in (damaged, saved[:-1], saved[:7], b""):
        with pytest.raises(package.InvalidArgument, match="damaged"):
            second.restore_state(bad)
    assert second.tokens == first.tokens
    assert_near(second.feed([1]), first.feed([1]))
    with pytest.raises(package.LimitExceeded, match="holds 15 tokens"):
        export.open(context=14).restore_state(saved)
    second.restore_state(empty)
    assert_near(second.feed(prompt), export.peer(prompt)[-1])


def test_errors_lose_nothing(export, package):
    tokens, generator = some_tokens(12), export.open(context=12)
    with pytest.raises(package.InvalidArgument, match="prompt is empty"):
        generator.generate()
    generator.feed(tokens[:8])
    for action, words in (
        (lambda: generator.feed([]), "prompt is empty"),
        (lambda: generator.generate([]), "prompt is empty"),
        (lambda: generator.feed([1, 200]), "token 200 is out of range: the vocabulary has 200"),
        (lambda: generator.feed([-1]), "token -1 is out of range"),
        (lambda: generator.feed([2**40]), "out of range"),
        (lambda: generator.feed([1.5]), "whole numbers"),
        (lambda: generator.feed("text"), "tokenizer"),
        (lambda: generator.truncate(9), "holds 8 tokens"),
        (lambda: generator.truncate(-1), "length is -1"),
        (lambda: generator.generate([1], stop=[200]), "stop token 200"),
        (lambda: generator.generate([1], -1), "max_tokens"),
        (lambda: generator.generate([1], temperature=-1), "temperature"),
        (lambda: generator.generate([1], temperature=float("nan")), "temperature"),
        (lambda: generator.generate([1], top_p=0), "top_p"),
        (lambda: generator.generate([1], top_k=-2), "top_k"),
        (lambda: generator.generate([1], repetition_penalty=0), "repetition_penalty"),
    ):
        with pytest.raises(package.InvalidArgument, match=words):
            action()
    with pytest.raises(package.LimitExceeded, match="context is full: it holds 8 of 12"):
        generator.feed(some_tokens(5))
    assert_near(generator.feed(tokens[8:10]), export.peer(tokens)[9])
    stream = generator.generate()
    last = [next(stream), next(stream)]
    with pytest.raises(package.LimitExceeded, match="context is full"):
        next(stream)
    assert generator.tokens == tokens[:10] + last


@pytest.mark.parametrize("context", [1, 2, 3])
def test_tiny_contexts(export, context):
    tokens = some_tokens(context)
    assert_near(export.open(context).feed(tokens), export.peer(tokens)[-1])


def test_a_run_that_fails_in_a_later_chunk_loses_nothing(package, tmp_path):
    export = Export(package, tmp_path, {"model": small.gpt2(small.Size(positions=300))})
    tokens, generator = some_tokens(400), export.open(context=512)
    generator.feed(tokens[:5])
    with pytest.raises(package.RunFailed, match="300"):
        generator.feed(tokens[5:])
    assert generator.length == 5
    assert next(generator.generate()) == export.peer(tokens[:5])[-1].argmax()
    generator.truncate(5)
    assert_near(generator.feed(tokens[5:9]), export.peer(tokens[:9])[-1])


def test_cancelling(llama, package):
    tokens, generator = some_tokens(2000), llama.open(context=2048)
    stream = generator.generate(tokens[:4])
    first = next(stream)
    generator.cancel()
    with pytest.raises(package.Cancelled):
        next(stream)
    assert generator.tokens == tokens[:4] + [first]
    # Neither a call that fails nor one that works brings a cancelled generation back.
    stream = generator.generate()
    generator.cancel()
    with pytest.raises(package.InvalidArgument):
        generator.generate([])
    generator.feed([1])
    with pytest.raises(package.Cancelled):
        next(stream)

    done = threading.Event()

    def keep_cancelling():
        while not done.wait(0.001):
            generator.cancel()

    thread = threading.Thread(target=keep_cancelling)
    thread.start()
    try:
        with pytest.raises(package.Cancelled):
            for _ in range(1000):
                generator.truncate(4)
                generator.feed(tokens[4:])
    finally:
        done.set()
        thread.join()
    assert generator.length == 4
    assert_near(generator.feed(tokens[4:9]), llama.peer(tokens[:9])[-1])


def test_stop_tokens_and_streams(llama, package):
    prompt, generator = some_tokens(6), llama.open()
    tokens = list(generator.generate(prompt, 20))
    stop = tokens[9]
    generator.reset()
    assert list(generator.generate(prompt, stop=stop)) == tokens[: tokens.index(stop) + 1]
    generator.reset()
    assert list(generator.generate(np.array([prompt]), 0)) == [] and generator.length == 6
    old = generator.generate()
    assert list(itertools.islice(old, 3)) == tokens[:3] and generator.length == 9
    assert list(generator.generate(None, 2)) == tokens[3:5]
    with pytest.raises(package.Cancelled, match="later call"):
        next(old)


def shares(logits, context, repetition_penalty=1, temperature=1, top_k=None, top_p=1):
    """By the definitions, with a sort."""
    scores, seen = logits.astype(float), list(set(context))
    scores[seen] *= np.where(scores[seen] < 0, repetition_penalty, 1 / repetition_penalty)
    order = np.argsort(-scores)[:top_k]
    likely = np.exp((scores[order] - scores.max()) / temperature)
    likely[(np.cumsum(likely) - likely) / likely.sum() >= top_p] = 0
    result = np.zeros(len(scores))
    result[order] = likely / likely.sum()
    return result


@pytest.mark.parametrize(
    "sampling",
    [
        {"temperature": 1},
        {"temperature": 0.4},
        {"top_k": 5},
        {"top_p": 0.6, "temperature": 1.5},
        {"top_p": 0.01},
        {"top_k": 20, "top_p": 0.8, "temperature": 2, "repetition_penalty": 1.5},
        {"top_k": 1000, "repetition_penalty": 0.7},
    ],
    ids=str,
)
def test_draws_follow_the_distribution(llama, sampling):
    prompt, generator, draws = some_tokens(50), llama.open(), 4000
    expected = draws * shares(generator.feed(prompt), prompt, **sampling)
    counts = np.zeros(len(expected))
    for seed in range(draws):
        counts[next(generator.generate(seed=seed, **sampling))] += 1
        generator.truncate(len(prompt))
    assert not counts[expected == 0].any()
    assert (np.abs(counts - expected) <= 4.5 * np.sqrt(expected) + 2).all()


def test_seeds(llama):
    def sample(generator, **sampling):
        generator.reset()
        return list(generator.generate([1, 2, 3], 30, **sampling))

    one, other = llama.open(), llama.open(seed=7)
    assert sample(one, temperature=1, seed=7) == sample(other, temperature=1)
    assert sample(one, temperature=1, seed=7) != sample(one, temperature=1, seed=8)
    assert sample(one, temperature=1) != sample(one, temperature=1)
    assert sample(one, temperature=1e-30) == sample(one, top_k=1) == sample(one)
    assert len(set(sample(one, temperature=3e38, seed=1))) > 20


def test_a_greedy_penalty(llama):
    prompt = some_tokens(8)
    tokens = prompt + list(llama.open().generate(prompt, 30, repetition_penalty=2))
    logits = llama.peer(tokens)
    assert tokens[8:] == [shares(logits[n - 1], tokens[:n], 2).argmax() for n in range(8, 38)]
    assert tokens[8:] != list(llama.open().generate(prompt, 30))


def test_logits_without_a_number_are_an_error(package, tmp_path):
    model = small.llama()
    (gain,) = [tensor for tensor in model.graph.initializer if tensor.name == "norm"]
    gain.CopyFrom(numpy_helper.from_array(np.full(64, np.nan, np.float32), "norm"))
    generator = package.Generator(model.SerializeToString(), 8)
    with pytest.raises(package.RunFailed, match="no finite maximum"):
        next(generator.generate([1], temperature=1))
    assert generator.tokens == [1]


@pytest.mark.parametrize("form", ["llama", "genai", "gpt2", "merged"])
def test_only_the_last_position_gets_logits(package, skiff, form):
    size, tokens = small.Size(vocabulary=8192, layers=1), some_tokens(40)
    few_rows = 8 * size.vocabulary * 4
    model = small.merged_decoder(size, False) if form == "merged" else getattr(small, form)(size)
    folder = small.write(skiff.folder, model=model)
    assert skiff.json("bench", folder, "--prompt", 40, "--runs", 1)["arena_bytes"] < few_rows
    # A merged decoder's first prompt has an arena of its own, and no chunks that could shrink.
    generator = package.Generator(folder, 80, memory_budget=few_rows)
    assert_near(generator.feed(tokens), small.peer_logits(model, tokens)[-1])


@pytest.mark.parametrize(
    "options",
    [
        {"prepared_only": True},
        {"optimize": False},
        {"kernels": "reference"},
        {"kernels": "xnnpack"},
        {"policy": "reproducible"},
    ],
    ids=str,
)
def test_options_of_sessions(export, options):
    tokens, generator = some_tokens(12), export.open(**options)
    expected = export.peer(tokens)
    for start, end in ((0, 5), (5, 6), (6, 12)):
        assert_near(generator.feed(tokens[start:end]), expected[end - 1])


@pytest.mark.parametrize("cache_type, error", [("float16", 2**-8), ("int8", 2**-4)])
def test_small_caches(export, cache_type, error):
    tokens, generator = some_tokens(30), export.open(cache_type=cache_type)
    generator.feed(tokens[:25])
    generator.truncate(20)
    saved, logits = generator.save_state(), generator.feed(tokens[20:])
    expected = export.peer(tokens)[-1]
    assert 1e-5 < np.abs(logits - expected).max() / np.abs(expected).max() < error
    generator.reset()
    generator.restore_state(saved)
    assert_near(generator.feed(tokens[20:]), logits)


@pytest.mark.parametrize("form", ["genai", "gpt2", "merged"])
def test_a_model_with_fewer_positions_than_the_context(package, form):
    size = small.Size(positions=10)
    model = small.merged_decoder(size, False) if form == "merged" else getattr(small, form)(size)
    generator = package.Generator(model.SerializeToString())
    with pytest.raises((package.RunFailed, package.InputMismatch)):
        list(generator.generate([1, 2, 3]))
    # The last token was picked, but could not be fed.
    assert generator.length == 11
    generator.truncate(9)
    assert_near(generator.feed([5]), small.peer_logits(model, generator.tokens)[-1])


def test_a_small_budget_shortens_the_chunks(llama):
    tokens = some_tokens(300)
    assert_near(llama.open(512, memory_budget="256KiB").feed(tokens), llama.peer(tokens)[-1])


def test_generators_of_one_model_are_apart(llama, package):
    model = package.Model(llama.folder / "model.onnx")
    one, other = (package.Generator(model, context) for context in (16, 32))
    one.feed([1, 2])
    other.feed([3])
    assert_near(one.feed([4]), llama.peer([1, 2, 4])[-1])
    assert_near(other.feed([4]), llama.peer([3, 4])[-1])


@pytest.mark.parametrize("features", [None, 10])
def test_encoders(package, features):
    decoder, encoder = small.merged_decoder(), small.encoder(features=features)
    generator = package.Generator(
        decoder.SerializeToString(), 16, encoder=encoder.SerializeToString()
    )
    with pytest.raises(package.InvalidArgument, match="encode an input first"):
        generator.feed([1])
    random = np.random.default_rng(0)
    for length in (5, 1, 23, 4):
        source = random.standard_normal((10, length), np.float32) if features else range(length)
        generator.encode(source if features else np.array(source, np.int32))
        assert generator.length == 0
        expected = small.peer_logits(decoder, [1, 2, 3, 4], encoder, source)
        assert_near(generator.feed([1, 2]), expected[1])
        assert_near(generator.feed([3]), expected[2])
    for bad in ([], [source, source], np.zeros((3, 3, 3, 3), np.float32)):
        with pytest.raises(package.InvalidArgument):
            generator.encode(bad)
    if not features:
        with pytest.raises(package.InvalidArgument, match="token -1 is out of range"):
            generator.encode([1, -1])
        with pytest.raises(package.RunFailed, match="200 is out of range"):
            generator.encode([1, 200])
    assert_near(generator.feed([4]), expected[3])


def rename(model, old, new):
    for port in [*model.graph.input, *model.graph.output]:
        port.name = new if port.name == old else port.name
    for names in [names for node in model.graph.node for names in (node.input, node.output)]:
        names[:] = [new if name == old else name for name in names]
    return model


@pytest.mark.parametrize(
    "old, new, words",
    [
        ("position_ids", "places", 'cannot place input "places"'),
        ("position_ids", "decoder_input_ids", '"decoder_input_ids": an earlier input has'),
        ("logits", "scores", 'no output "logits"'),
        ("present.1.key", "next", '"past_key_values.1.key": there is no output "present.1.key"'),
        ("position_ids", "cache_position", '"cache_position": its shape is'),
        ("attention_mask", "encoder_attention_mask", 'no input "encoder_hidden_states"'),
    ],
)
def test_a_port_that_cannot_be_placed_is_named(package, old, new, words):
    with pytest.raises(package.Unsupported, match=words):
        package.Generator(rename(small.llama(), old, new).SerializeToString())


def test_other_refusals(package, llama, tmp_path):
    encoder = small.encoder().SerializeToString()
    with pytest.raises(package.Unsupported, match='no output "logits"'):
        package.Generator(encoder)
    with pytest.raises(package.InvalidArgument, match="needs an encoder"):
        package.Generator(small.merged_decoder().SerializeToString())
    with pytest.raises(package.InvalidArgument, match="an encoder is given"):
        package.Generator(llama.folder, encoder=encoder)
    with pytest.raises(package.InvalidArgument, match="has no encoder"):
        llama.open().encode([1])
    with pytest.raises(package.InvalidArgument, match="context is 0"):
        llama.open(0)
    with pytest.raises(package.LimitExceeded, match="caches for a context of 2147483647"):
        llama.open(2**31 - 1)
    with pytest.raises(package.InvalidArgument, match="has no model"):
        package.Generator(tmp_path)
    small.write(tmp_path / "onnx", model_q4=llama.decoder)
    assert package.Generator(tmp_path, 4).vocabulary == 200
    small.write(tmp_path / "onnx", model_int8=llama.decoder)
    with pytest.raises(package.InvalidArgument, match='one of "model_int8", "model_q4"'):
        package.Generator(tmp_path)
    small.write(tmp_path, decoder_model=llama.decoder, decoder_with_past_model=llama.decoder)
    with pytest.raises(package.Unsupported, match="as one decoder_model_merged.*merge_decoders"):
        package.Generator(tmp_path)


def test_narrow_types_and_a_declared_context(package, skiff, tmp_path):
    model = rename(small.gpt2(), "logits", "wide")
    model.graph.node.append(helper.make_node("Cast", ["wide"], ["logits"], to=TensorProto.FLOAT16))
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("logits", 10, None))
    for port in model.graph.input[:3]:
        port.type.tensor_type.elem_type = TensorProto.INT32
    bounds = [f"--max-shape={port.name}=1x4x24x16" for port in model.graph.input[3:]]
    ties = [f"--state=present{port.name[15:]}={port.name}" for port in model.graph.input[3:]]
    small.write(tmp_path, model=model)
    skiff("convert", tmp_path / "model.onnx", "-o", tmp_path / "model.ms", *bounds, *ties)
    generator = package.Generator(tmp_path)
    assert generator.context == 24
    expected = small.peer_logits(small.gpt2(), [1, 2, 3])[-1]
    np.testing.assert_allclose(generator.feed([1, 2, 3]), expected, rtol=2**-10, atol=1e-4)


def test_bench(export, skiff):
    flags = ["bench", export.folder, "--prompt", 20, "--generate", 5, "--runs", 2]
    report = skiff.json(*flags)
    assert report["prompt_tokens_per_second"] > 0 and report["generated_tokens_per_second"] > 0
    assert (report["prompt_tokens"], report["generated_tokens"], report["runs"]) == (20, 5, 2)
    assert ("encode_ms" in report) == bool(export.encoder)
    assert "generate  5 tokens at" in skiff(*flags).stdout
    assert "context is full" in skiff.refusal(*flags, "--context", 22)
    if export.encoder:
        assert report["encoder_shape"] == "[1,20]"
        assert skiff.json(*flags, "--shape", "input_ids=1x9")["encoder_shape"] == "[1,9]"


@pytest.mark.parametrize("prompt", [1, 4, 50])
def test_bench_finds_the_extents_that_an_encoders_weights_fix(skiff, prompt):
    """As Whisper's, it convolves 10 bands with a stride of 2, and adds a table of 21 positions."""
    b = small.Builder(small.SMALL)
    frames = b.input("input_features", small.FLOAT, "batch", "bands", "frames")
    x = b.op("Conv", frames, b.weight("filters", (64, 10, 3), 0.2), strides=[2], pads=[1, 1])
    states = b.output("last_hidden_state", "batch", "positions", 64)
    places = b.weight("places", (21, 64), 0.2)
    b.op("Add", b.op("Transpose", x, perm=[0, 2, 1]), places, outputs=[states])
    small.write(skiff.folder, encoder_model=b.model(), decoder_model_merged=small.merged_decoder())
    report = skiff.json("bench", skiff.folder, "--prompt", prompt, "--generate", 2, "--runs", 1)
    assert report["encoder_shape"] == "[1,10,42]"


def test_a_session_cuts_its_caches(llama, package):
    names = [port.name for port in llama.decoder.graph.input[3:]]
    ties = {f"present{name[15:]}": name for name in names}
    session = package.InferenceSession(llama.folder / "model.onnx", state=ties)

    def run(tokens, before):
        positions = np.arange(before, before + len(tokens))[None]
        mask = np.ones((1, before + len(tokens)), np.int64)
        feed = {"input_ids": [tokens], "position_ids": positions, "attention_mask": mask}
        return session.run(["logits"], feed)[0][0, -1]

    run([1, 2, 3, 4], 0)
    session.truncate_caches(2)
    assert_near(run([9], 2), llama.peer([1, 2, 9])[-1])
    with pytest.raises(package.InvalidArgument):
        session.truncate_caches(4)


def test_shared_threads_are_started_once(package, tmp_path, build):
    folder = small.write(tmp_path, **FORMS["translator"]())
    script = f"""
import os, skiff
count = lambda: len(os.listdir("/proc/self/task"))
before, path = count(), "{folder}/encoder_model.onnx"
generator = skiff.Generator("{folder}", threads=4)
sessions = [skiff.InferenceSession(path, threads=4, share_threads=True) for _ in range(2)]
shared = count() - before
sessions.append(skiff.InferenceSession(path, threads=4))
print(shared, count() - before)
"""
    environment = os.environ | {"PYTHONPATH": str(build / "python")}
    assert call(sys.executable, "-c", script, env=environment).stdout == "3 6\n"


def test_a_cache_does_not_hide_that_the_weights_changed(llama, package, skiff):
    """A budget of 4 GiB makes it a file of version 2, whose constants have digests."""
    path, cache = skiff.folder / "model.ms", skiff.folder / "cache"
    skiff("convert", llama.folder / "model.onnx", "-o", path, "--memory-budget", "4GiB")
    for _ in range(2):
        generator = package.Generator(path, 8, cache=cache)
        assert_near(generator.feed([1, 2]), llama.peer([1, 2])[-1])
    (weight,) = [each.raw_data for each in llama.decoder.graph.initializer if each.name == "1.out"]
    path.write_bytes(path.read_bytes().replace(weight, bytes(len(weight))))
    with pytest.raises(package.InvalidModel, match="digest"):
        package.Generator(path, 8)
    with pytest.raises(package.InvalidModel, match="digest"):
        package.Generator(path, 8, cache=cache)
