"""`skiff quantize` on exported decoders, judged against ONNX Runtime's float logits."""

import dataclasses

import numpy as np
import onnx
import pytest
import small_decoders
from onnx import helper, numpy_helper
from onnx_graphs import peer_session, save
from small_decoders import SMALL, peer_logits

# With this vocabulary the embedding is most of the file, so a second copy would show.
WORDY = dataclasses.replace(SMALL, vocabulary=4000, positions=256)
FEW = ("--calibration-tokens", 1024)


def float_genai(size):
    """The builder ties its embedding as a Transpose of the output layer's weights."""
    model = small_decoders.genai(size)
    draws = np.random.default_rng(1)
    for node in model.graph.node:
        if node.op_type != "MatMulNBits":
            continue
        k, n = (next(a.i for a in node.attribute if a.name == name) for name in "KN")
        weights = draws.standard_normal((k, n), np.float32) * np.float32(k**-0.5)
        if node.output[0] == "logits":
            weights = weights_of(model)["embed_tokens"].T.copy()
        model.graph.initializer.append(numpy_helper.from_array(weights, f"{node.name}.weight"))
        operands = [node.input[0], f"{node.name}.weight"]
        node.CopyFrom(helper.make_node("MatMul", operands, node.output, node.name))
    (table,) = (each for each in model.graph.initializer if each.name == "embed_tokens")
    model.graph.initializer.remove(table)
    head = model.graph.node[-1].input[1]
    model.graph.node.insert(0, helper.make_node("Transpose", [head], ["embed_tokens"], perm=[1, 0]))
    return model


def llama_with_a_transposed_copy(size):
    """As Optimum writes it when it has not removed the duplicate."""
    model = small_decoders.llama(size)
    (node,) = (
        n for n in model.graph.node if n.op_type == "Transpose" and "embed_tokens" in n.input
    )
    copy = weights_of(model)["embed_tokens"].T.copy()
    model.graph.initializer.append(numpy_helper.from_array(copy, node.output[0]))
    model.graph.node.remove(node)
    return model


def merged(size):
    return small_decoders.merged_decoder(size, source=False)


def weights_of(model):
    return {each.name: numpy_helper.to_array(each) for each in model.graph.initializer}


def with_weights(model, change):
    """A copy in which each initializer is change(name, value)."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    for each in copy.graph.initializer:
        value = numpy_helper.to_array(each)
        each.CopyFrom(
            numpy_helper.from_array(change(each.name, value).astype(value.dtype), each.name)
        )
    return copy


def reader_of(model, weights):
    return next(node.name for node in model.graph.node if weights in node.input)


def tokens(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, SMALL.vocabulary, shape)


def quantize(skiff, model, *flags, mode="int4"):
    target = skiff.folder / "quantized.ms"
    return target, skiff.json("quantize", save(skiff, model), "--mode", mode, "-o", target, *flags)


def saved(skiff, array):
    np.save(skiff.folder / "tokens.npy", array)
    return "--calibration", skiff.folder / "tokens.npy"


def feeds_of(model, ids, **more):
    feeds = {
        "input_ids": ids[None],
        "attention_mask": np.ones_like(ids[None]),
        "position_ids": np.arange(ids.size)[None],
        "use_cache_branch": np.array([False]),
        **more,
    }
    for port in model.graph.input:
        if port.name.startswith("past"):
            heads = port.type.tensor_type.shape.dim[1].dim_value
            feeds[port.name] = np.zeros((1, heads, 0, SMALL.head), np.float32)
    return {port.name: feeds[port.name] for port in model.graph.input}


def logits_of(skiff, path, model, ids, **more):
    return skiff.run(path, feeds_of(model, ids, **more))[0][0]


def divergence(expected, actual):
    p, q = (x - np.logaddexp.reduce(x.astype(float), -1, keepdims=True) for x in (expected, actual))
    return (np.exp(p) * (p - q)).sum(-1).mean()


def divergence_of(skiff, path, model):
    ids = tokens(128, seed=9)
    return divergence(peer_logits(model, ids), logits_of(skiff, path, model, ids))


def nearest_in_4_bits(name, value):
    """Blocks of 32 along the depth, each with its extreme at -8, and nothing more."""
    if value.ndim != 2 or name in ("wpe", "places", "cos_cache", "sin_cache") or value.size < 1024:
        return value
    rows = value if name == "embed_tokens" else value.T
    blocks = rows.reshape(-1, 32)
    scales = np.take_along_axis(blocks, np.abs(blocks).argmax(1)[:, None], 1) / -8
    rounded = (np.clip(np.rint(blocks / scales), -8, 7) * scales).reshape(rows.shape)
    return rounded if name == "embed_tokens" else rounded.T


def plain_divergence(model, kept=None):
    ids = tokens(128, seed=9)
    rounded = with_weights(model, lambda n, x: x if n == kept else nearest_in_4_bits(n, x))
    return divergence(peer_logits(model, ids), peer_logits(rounded, ids))


EXPORTS = [
    llama_with_a_transposed_copy,
    small_decoders.llama,
    small_decoders.gpt2,
    float_genai,
    merged,
]


@pytest.mark.parametrize("make", EXPORTS)
def test_an_export_needs_no_flags(skiff, package, make):
    model = make(WORDY)
    target, report = quantize(skiff, model)
    assert report["decoder"]["own_text"]
    assert report["decoder"]["calibration_tokens"] == 8192
    assert divergence_of(skiff, target, model) < plain_divergence(model)

    # The float file holds a table that is tied by a Transpose once, and so must this one.
    weights = WORDY.vocabulary * 64 + WORDY.layers * 64 * (4 * 64 + 3 * WORDY.hidden)
    graph = report["float_bytes"] - sum(x.nbytes for x in weights_of(model).values())
    default = weights * 4.5 / 8 + WORDY.vocabulary * 64 * 2 / 8
    assert target.stat().st_size == report["quantized_bytes"] < default + max(graph, 0) + 65536
    assert package.Model(target).metadata["skiff.cache_type"] == "float16"

    ids = tokens(20)
    generator = package.Generator(target, context=32)
    generator.feed(ids[:-1].tolist())
    stepped = generator.feed(ids[-1:].tolist())
    assert divergence(logits_of(skiff, target, model, ids)[-1], stepped) < 0.002


def test_errors_are_weighed_by_the_activations(skiff):
    def with_outliers(name, value):
        if not name.endswith("norm"):
            return value
        return value * np.where(np.arange(value.size) % 16 == 3, 3.9, 0.2)

    model = with_weights(small_decoders.llama(), with_outliers)
    flags = saved(skiff, tokens(4096))
    target, _ = quantize(skiff, model, *flags, "--keep-float", reader_of(model, "embed_tokens"))
    assert divergence_of(skiff, target, model) < 0.3 * plain_divergence(model, "embed_tokens")
    # Weighed for its product alone, the tied embedding would lose most of that gain.
    target, _ = quantize(skiff, model, *flags)
    assert divergence_of(skiff, target, model) < 0.5 * plain_divergence(model)


def test_the_report_judges_tokens_that_did_not_calibrate(skiff):
    model, ids = small_decoders.llama(), tokens(16, 128)
    target, report = quantize(skiff, model, *saved(skiff, ids))
    expected = np.concatenate([peer_logits(model, row) for row in ids[-2:]])
    actual = np.concatenate([logits_of(skiff, target, model, row) for row in ids[-2:]])
    found = report["decoder"]
    assert (found["tokens"], found["calibration_tokens"], found["own_text"]) == (256, 1792, False)
    assert found["kl_divergence"] == pytest.approx(divergence(expected, actual), rel=0.05)
    assert found["same_best"] == pytest.approx(
        (expected.argmax(1) == actual.argmax(1)).sum(), abs=6
    )

    first = target.read_bytes()
    ids[-2:] = 0
    text = skiff("quantize", save(skiff, model), "--mode=int4", "-o", target, *saved(skiff, ids))
    assert target.read_bytes() == first
    assert "KL divergence" in text.stdout
    assert "same best token" in text.stdout


def test_the_size_goes_to_the_layers_that_gain_most(skiff):
    """All feed-forward blocks but the first hardly reach the result."""
    size = dataclasses.replace(SMALL, layers=3)
    model = with_weights(
        small_decoders.llama(size),
        lambda name, value: value / 100 if name in ("1.mlp.down", "2.mlp.down") else value,
    )
    flags = saved(skiff, tokens(2048))
    target = skiff.folder / "quantized.ms"
    refusal = skiff.refusal(
        "quantize", save(skiff, model), "--mode=int4", "-o", target, "--max-size=20KiB"
    )
    assert "%" not in refusal, "it comes before any work"
    assert not target.exists()
    least = int(refusal.split("takes ")[1].split()[0])

    divergences = []
    for spare in (0, 30000, 10**6):
        _, report = quantize(skiff, model, *flags, "--max-size", least + spare)
        assert target.stat().st_size <= least + spare
        divergences.append(divergence_of(skiff, target, model))
        bits = {layer["name"]: layer["bits"] for layer in report["layers"]}
        if spare != 30000:
            assert set(bits.values()) == {8 if spare else 4}
            continue
        assert target.stat().st_size > least + spare - 8000
        for name in ("1.mlp.gate", "1.mlp.up", "1.mlp.down", "2.mlp.up", "2.mlp.down"):
            assert bits[reader_of(model, name)] == 4
    assert divergences[1] < divergences[0] / 2
    assert divergences[2] < divergences[0] / 20


def test_the_same_input_gives_the_same_bytes(skiff):
    model = small_decoders.llama(dataclasses.replace(SMALL, width=128, heads=8, hidden=512))
    files = [
        quantize(skiff, model, *FEW, *flags)[0].read_bytes()
        for flags in ((), ("--threads", 3), ("--seed", 1))
    ]
    assert files[0] == files[1] != files[2]


def test_tokens_as_people_save_them(skiff, package):
    model, ids = small_decoders.gpt2(), tokens(8, 96)
    target, _ = quantize(skiff, model, *saved(skiff, ids))
    expected = target.read_bytes()
    padded = {
        "attention_mask": np.pad(np.ones_like(ids), ((0, 0), (5, 0))),
        "input_ids": np.pad(ids, ((0, 0), (5, 0)), constant_values=-100),
        "token_type_ids": np.zeros((8, 101), int),
    }
    rows = np.split(ids.ravel(), [10, 300])
    np.save(skiff.folder / "flat.npy", ids.ravel().astype(np.uint16))
    np.savez_compressed(skiff.folder / "padded.npz", **padded)
    np.savez(skiff.folder / "ragged.npz", *rows)
    (skiff.folder / "folder").mkdir()
    for index, row in enumerate(rows):
        np.save(skiff.folder / "folder" / f"{index}.npy", row.astype(np.int32)[None])
    (skiff.folder / "arrays").mkdir()
    for name, array in padded.items():
        np.save(skiff.folder / "arrays" / f"{name}.npy", array)
    for name in ("flat.npy", "padded.npz", "ragged.npz", "folder", "arrays"):
        quantize(skiff, model, "--calibration", skiff.folder / name)
        assert target.read_bytes() == expected, name
    for given in (ids, ids.ravel().tolist(), [row.tolist() for row in rows], [padded]):
        package.quantize(save(skiff, model), target, mode="int4", calibration=given)
        assert target.read_bytes() == expected

    report = package.quantize(
        save(skiff, model), target, mode="int4", max_size="1MiB", calibration_tokens=256
    )
    assert report["decoder"]["calibration_tokens"] == 256
    assert {layer["bits"] for layer in report["layers"]} == {8}


def test_bad_tokens(skiff):
    path, target = save(skiff, small_decoders.llama()), skiff.folder / "out.ms"

    def refusal(*flags):
        return skiff.refusal("quantize", path, "--mode=int4", "-o", target, *flags)

    assert "tokens.npy: token 200 is out of range" in refusal(*saved(skiff, np.arange(201)))
    assert "token -1 is out of range" in refusal(*saved(skiff, np.arange(-1, 99)))
    assert "which are integers" in refusal(*saved(skiff, np.ones(99, np.float32)))
    assert "holds 5 tokens" in refusal(*saved(skiff, np.arange(5)))
    (skiff.folder / "story.txt").write_text("Once upon a time")
    assert "tokenize" in refusal("--calibration", skiff.folder / "story.txt")
    assert '"nowhere"' in refusal("--keep-float", "nowhere")
    assert not target.exists()


def test_few_positions_odd_depths_and_kept_layers(skiff):
    model = small_decoders.gpt2(dataclasses.replace(SMALL, positions=40, hidden=100))
    kept, odd = reader_of(model, "0.qkv"), reader_of(model, "1.down")
    target, report = quantize(skiff, model, *FEW, "--keep-float", kept)
    assert not {kept, odd} & {layer["name"] for layer in report["layers"]}
    content = target.read_bytes()
    assert weights_of(model)["0.qkv"].tobytes() in content
    assert weights_of(model)["1.down"].tobytes() not in content
    ids = tokens(40)
    assert divergence(peer_logits(model, ids), logits_of(skiff, target, model, ids)) < 0.1


@pytest.mark.parametrize("block", [16, 64])
def test_other_block_sizes(skiff, block):
    model = small_decoders.llama(dataclasses.replace(SMALL, hidden=192))
    target, _ = quantize(skiff, model, *FEW, "--block-size", block)
    assert divergence_of(skiff, target, model) < 1.2 * plain_divergence(model)


def test_an_export_for_one_sequence(skiff):
    model = small_decoders.llama()
    for port in model.graph.input:
        port.type.tensor_type.shape.dim[0].dim_value = 1
    target, _ = quantize(skiff, model, *FEW)
    assert divergence_of(skiff, target, model) < plain_divergence(model)


@pytest.mark.parametrize("make", [small_decoders.llama, merged])
@pytest.mark.parametrize(
    ("mode", "share", "most"),
    [("dynamic", 0.4, 0.005), ("int8", 0.4, 0.002), ("float16", 0.6, 1e-5)],
)
def test_other_modes_feed_a_decoder_too(skiff, make, mode, share, most):
    model = make(WORDY)
    target, report = quantize(skiff, model, mode=mode)
    assert report["quantized_bytes"] < share * report["float_bytes"]
    assert 0 < divergence_of(skiff, target, model) < most
    assert report["decoder"]["kl_divergence"] < most


@pytest.mark.parametrize("mode", ["int4", "static"])
def test_whole_sets_of_inputs_still_serve(skiff, mode):
    model = small_decoders.llama()
    feeds = feeds_of(model, tokens(5), attention_mask=np.ones((1, 8), np.int64))
    for name in feeds:
        if name.startswith("past"):
            feeds[name] = np.ones((1, SMALL.kv_heads, 3, SMALL.head), np.float32)
    np.savez(skiff.folder / "feeds.npz", **feeds)
    flags = "--calibration", skiff.folder / "feeds.npz"
    target, report = quantize(skiff, model, *FEW, *flags, mode=mode)
    expected = peer_session(model.SerializeToString()).run(None, feeds)[0]
    error = np.linalg.norm(skiff.run(target, feeds)[0] - expected) / np.linalg.norm(expected)
    assert report["outputs"][0]["relative_error"] == pytest.approx(error, rel=0.02)


def test_a_decoder_that_cannot_be_fed_is_quantized_as_any_model(skiff):
    model, ids = small_decoders.llama(), tokens(5)
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_value = 5
    target, flags = skiff.folder / "out.ms", skiff.input_flags(feeds_of(model, ids))
    done = skiff("quantize", save(skiff, model), "--mode=int4", "-o", target, *flags)
    assert 'not quantized as a decoder: input "input_ids" is fixed' in done.stderr
    assert divergence(peer_logits(model, ids), logits_of(skiff, target, model, ids)) < 0.5


def test_static_ranges_come_from_tokens(skiff):
    model = small_decoders.gpt2()
    target, report = quantize(skiff, model, *saved(skiff, tokens(1024)), mode="static")
    assert report["decoder"]["calibration_tokens"] == 896
    assert 0 < divergence_of(skiff, target, model) < 0.05


@pytest.mark.parametrize(("mode", "share", "most"), [("int4", 0.3, 0.15), ("dynamic", 0.45, 0.005)])
def test_an_encoders_decoder(skiff, mode, share, most):
    model, encoder = small_decoders.merged_decoder(WORDY), small_decoders.encoder(WORDY)
    target, report = quantize(skiff, model, mode=mode)
    assert report["quantized_bytes"] < share * report["float_bytes"]
    source, ids = tokens(1, 9, seed=1), tokens(32)
    mask = np.ones_like(source)
    states = skiff.run(save(skiff, encoder), [source, mask])[0]
    actual = logits_of(
        skiff, target, model, ids, encoder_hidden_states=states, encoder_attention_mask=mask
    )
    assert 0 < divergence(peer_logits(model, ids, encoder, source[0]), actual) < most
