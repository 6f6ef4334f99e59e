"""The TFLite importer on real models, on each way to store weights, and on bad files."""

import struct

import numpy as np
import pytest
from flatbuffers import flexbuffers
from PIL import Image
from tflite_writer import Writer, assert_same, litert, quantized, table


def floats(*shape, seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, shape).astype(np.float32)


def check(skiff, writer, tolerance=1e-5, xnnpack=False):
    model = writer.save(skiff.folder)
    assert_same(skiff.run(model, writer.fed), litert(model, writer.fed, xnnpack), tolerance)


def refusal(skiff, writer):
    return skiff.refusal("convert", writer.save(skiff.folder), "-o", skiff.folder / "out.ms")


def product_with(writer, weights, depth):
    x = writer.input(floats(3, depth))
    writer.op(
        "FULLY_CONNECTED",
        [x, weights, -1],
        [writer.output()],
        table("FullyConnectedOptions"),
    )


@pytest.mark.parametrize(
    ("name", "photos", "side", "low", "high"),
    [
        ("mlperf_resnet8_f32", ["cat.bmp", "bird.bmp", "face.jpg"], 32, 0, 255),
        ("mediapipe_blazeface_short_f16", ["face.jpg"], 128, -1, 1),
        ("mediapipe_selfie_segmentation_f16", ["grace_hopper.bmp"], 256, 0, 1),
    ],
)
def test_float_model(skiff, data, name, photos, side, low, high):
    pixels = [
        Image.open(data / "inputs" / each).convert("RGB").resize((side, side)) for each in photos
    ]
    x = (np.stack(pixels) / 255 * (high - low) + low).astype(np.float32)
    model, converted = data / "models" / f"{name}.tflite", skiff.folder / "model.ms"
    skiff("convert", model, "-o", converted)
    expected = litert(model, [x], xnnpack=True)
    assert_same(skiff.run(model, [x]), expected, 1e-4)
    assert_same(skiff.run(converted, [x]), expected, 1e-4)


@pytest.mark.parametrize(
    "variant",
    [
        {},
        {"max_classes_per_detection": 2},
        {"use_regular_nms": True, "detections_per_class": 3},
    ],
)
def test_detection_post_process(skiff, variant):
    writer = Writer()
    inputs = [
        writer.input(floats(1, 50, 4) * 4),
        writer.input(floats(1, 50, 4, seed=1)),
        writer.constant(np.abs(floats(50, 4, seed=2))),
    ]
    options = {"max_detections": 8, "max_classes_per_detection": 1, "num_classes": 3}
    options |= {"nms_score_threshold": 0.1, "nms_iou_threshold": 0.1}
    options |= {"y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 4.0}
    outputs = [writer.output() for _ in range(4)]
    writer.op(
        "TFLite_Detection_PostProcess",
        inputs,
        outputs,
        custom=flexbuffers.Dumps(options | variant),
    )
    check(skiff, writer)


def test_transposed_convolution_with_bias(skiff):
    writer = Writer()
    inputs = [
        writer.input(floats(1, 3, 4, 2)),
        writer.constant(floats(5, 4, 3, 2)),
        writer.constant(floats(5)),
    ]
    output = writer.output(shape=[1, 6, 12, 5])
    writer.op(
        "Convolution2DTransposeBias",
        inputs,
        [output],
        custom=struct.pack("<3i", 1, 3, 2),
    )
    check(skiff, writer, xnnpack=True)


@pytest.mark.parametrize("lengths", [[1, 16], [4, 8]])
def test_spectrum(skiff, lengths):
    writer = Writer()
    spectrum, flat = writer.tensor("complex64"), writer.tensor("complex64")
    writer.op("RFFT2D", [writer.input(floats(2, 3, 12)), writer.constant(lengths)], [spectrum])
    writer.op("RESHAPE", [spectrum, writer.constant([2, -1])], [flat])
    for name in ("REAL", "IMAG", "COMPLEX_ABS"):
        writer.op(name, [flat], [writer.output()])
    expected = np.fft.rfft2(writer.fed[0], lengths).reshape(2, -1).astype(np.complex64)
    actual = skiff.run(writer.save(skiff.folder), writer.fed)
    assert_same(actual, [expected.real, expected.imag, np.abs(expected)])


def sparse_weights(writer, columns):
    """A 4x6 matrix in blocks of 2x2, of which the first row has two and the second one."""
    dense = [table("DimensionMetadata", denseSize=2)]
    compressed = table(
        "DimensionMetadata",
        format=1,
        arraySegmentsType=2,
        arraySegments=table("Uint16Vector", values=[0, 2, 3]),
        arrayIndicesType=3,
        arrayIndices=table("Uint8Vector", values=columns),
    )
    layout = table(
        "SparsityParameters",
        traversalOrder=[0, 1, 2, 3],
        blockMap=[0, 1],
        dimMetadata=[*dense, compressed, *dense, *dense],
    )
    weights = writer.tensor(shape=[4, 6])
    writer.op(
        "DENSIFY",
        [writer.stored(floats(12).tobytes(), "float32", [4, 6], sparsity=layout)],
        [weights],
    )
    product_with(writer, weights, 6)
    return writer


def test_sparse_weights(skiff):
    check(skiff, sparse_weights(Writer(), [0, 2, 1]))
    assert "sparse index 3" in refusal(skiff, sparse_weights(Writer(), [0, 3, 1]))


@pytest.mark.parametrize("block", [None, 32])
def test_int4_weights(skiff, block):
    values = np.random.default_rng(0).integers(-8, 8, (4, 64))
    scales = np.abs(floats(4, 64 // (block or 64))).astype(np.float16)
    writer = Writer()
    parameters = quantized(scales[:, 0])
    if block:
        blocks = table(
            "BlockwiseQuantization",
            scales=writer.constant(scales),
            zeroPoints=-1,
            blockSize=block,
        )
        parameters = table("QuantizationParameters", detailsType=2, details=blocks)
    packed = (values[:, ::2] & 15 | (values[:, 1::2] & 15) << 4).astype(np.uint8)
    product_with(
        writer,
        writer.stored(packed.tobytes(), "int4", values.shape, quantization=parameters),
        64,
    )
    weights = values.astype(np.float32) * np.repeat(scales, block or 64, axis=1)
    assert_same(skiff.run(writer.save(skiff.folder), writer.fed), [writer.fed[0] @ weights.T])


@pytest.mark.parametrize("stated", [None, quantized([1.0, 1.0])])
def test_a_shared_bias_counts_in_the_scale_of_each_sum(skiff, stated):
    writer = Writer()
    x = writer.input(np.int8([[[[3, -5, 7]]]]), quantization=quantized(0.5))
    bias = writer.constant(np.int32([40, -24]), quantization=stated)
    for scales in ([0.25, 0.5], [1, 0.125]):
        weights = writer.constant(np.ones((2, 1, 1, 3), np.int8), quantization=quantized(scales))
        y = writer.output(np.int8, quantization=quantized(0.0625 * 5))
        writer.op("CONV_2D", [x, weights, bias], [y], table("Conv2DOptions", strideH=1, strideW=1))
    check(skiff, writer)


def test_signed_weights_that_are_stored_as_uint8(skiff):
    """Only the operators that take weights read them so. Inputs of 0 and 1 quantize exactly."""
    writer = Writer()

    def weights(*shape):
        values = (floats(*shape) * 127).astype(np.int8).view(np.uint8)
        return writer.constant(values, quantization=quantized(0.01))

    x, matrix = writer.input(np.float32(floats(2, 16) > 0)), weights(4, 16)
    writer.op("FULLY_CONNECTED", [x, matrix, -1], [writer.output()], table("FullyConnectedOptions"))
    writer.op("DEQUANTIZE", [matrix], [writer.output()])
    writer.op(
        "EMBEDDING_LOOKUP", [writer.input(np.int32([3, 0])), weights(4, 16)], [writer.output()]
    )
    state = writer.tensor(shape=[2, 4], isVariable=True)
    operands = [x, weights(4, 16), weights(4, 4), writer.constant(floats(4)), state]
    writer.op("RNN", operands, [writer.output()], table("RNNOptions"))
    check(skiff, writer)


@pytest.mark.parametrize("padding", [0, 1])
def test_an_output_shape_that_would_shift_a_transposed_convolution_is_refused(skiff, padding):
    writer = Writer()
    operands = [writer.constant([1, 6, 6, 1]), writer.constant(floats(1, 3, 3, 1))]
    options = table("TransposeConvOptions", padding=padding, strideH=2, strideW=2)
    operands.append(writer.input(floats(1, 4, 4, 1)))
    writer.op("TRANSPOSE_CONV", operands, [writer.output()], options)
    assert "does not follow from its input" in refusal(skiff, writer)


def test_an_update_of_unknown_rank_is_refused(skiff):
    writer = Writer()
    operands = [writer.tensor(), writer.tensor(), writer.constant([1])]
    for size, operand in zip((4, 2), operands, strict=False):
        writer.op("NEG", [writer.input(floats(size))], [operand])
    writer.op("DYNAMIC_UPDATE_SLICE", operands, [writer.output()])
    assert "rank" in refusal(skiff, writer)


def test_weights_behind_the_flatbuffer(skiff):
    writer, weights = Writer(), floats(2, 5)
    writer.model.buffers.append(table("Buffer", offset=4096, size=weights.nbytes))
    product_with(writer, writer.tensor(shape=weights.shape, buffer=1), 5)
    assert "beyond the end of the file" in refusal(skiff, writer)
    model = skiff.folder / "appended.tflite"
    model.write_bytes(writer.bytes().ljust(4096, b"\0") + weights.tobytes())
    assert_same(skiff.run(model, writer.fed), [writer.fed[0] @ weights.T])


def call(writer, subgraph, x, y):
    options = table(
        "StableHLOCompositeOptions", name="example", decompositionSubgraphIndex=subgraph
    )
    writer.op("STABLEHLO_COMPOSITE", [x], [y], options)


def test_composite_runs_its_decomposition(skiff):
    writer = Writer()
    between = writer.tensor()
    call(writer, 1, writer.input(floats(5)), between)
    call(writer, 1, between, writer.output())
    writer.begin_subgraph()
    writer.op("COS", [writer.input(floats(5))], [writer.output()])
    assert_same(
        skiff.run(writer.save(skiff.folder), writer.fed),
        [np.cos(np.cos(writer.fed[0]))],
    )


def test_composites_that_recurse_or_multiply_are_refused(skiff):
    writer = Writer()
    call(writer, 0, writer.input(floats(1)), writer.output())
    assert "nest deeper" in refusal(skiff, writer)
    writer = Writer()
    for depth in range(1, 31):
        between = writer.tensor()
        call(writer, depth, writer.input(floats(1)), between)
        call(writer, depth, between, writer.output())
        writer.begin_subgraph()
    writer.op("COS", [writer.input(floats(1))], [writer.output()])
    assert "expands to far more" in refusal(skiff, writer)


def test_signatures_are_entries(skiff):
    writer, x = Writer(), floats(4)
    writer.op("COS", [writer.input(x)], [writer.output()])
    writer.begin_subgraph()
    writer.op("SIN", [writer.input(x)], [writer.output()])
    angle = [table("TensorMap", name="angle", tensorIndex=0)]
    writer.model.signatureDefs = [
        table(
            "SignatureDef",
            signatureKey=key,
            subgraphIndex=index,
            inputs=angle,
            outputs=[],
        )
        for key, index in (("sine", 1), ("cosine", 0))
    ]
    model = writer.save(skiff.folder)
    assert_same(skiff.run(model, {"t0": x}), [np.cos(x)])
    assert_same(skiff.run(model, [x], "--entry", "sine"), [np.sin(x)])
    assert_same(skiff.run(model, {"angle": x}, "--entry", "sine"), [np.sin(x)])


def test_one_attempt_lists_every_unsupported_node(skiff):
    writer = Writer()
    x, first, second = (
        writer.input(floats(4)),
        writer.tensor(name="first"),
        writer.tensor(name="second"),
    )
    writer.op("LSH_PROJECTION", [x], [first])
    writer.op("Mystery", [first], [second], custom=b"")
    writer.op(
        "ADD",
        [second, x],
        [writer.output(name="third")],
        table("AddOptions", fusedActivationFunction=5),
    )
    message = refusal(skiff, writer)
    for words in (
        '"first" (LSH_PROJECTION)',
        '"second" (Mystery)',
        '"third" (ADD): fused activation',
    ):
        assert words in message
    assert not (skiff.folder / "out.ms").exists()


@pytest.mark.parametrize(
    ("part", "field", "value", "words"),
    [
        ("op", "inputs", [0, 99], "tensor index 99"),
        ("op", "inputs", [0], "input 1 is missing"),
        ("op", "opcodeIndex", 7, "operator code index 7"),
        ("options", "strideW", 0, "strides"),
        ("weights", "buffer", 9, "buffer index 9"),
        ("weights", "shape", [2, 1, 1, 1 << 29], "holds 6 bytes"),
        ("weights", "shape", [2, 1, -1, 3], "negative extent"),
        ("weights", "quantization", quantized([1, -1]), '"weights"'),
        ("weights", "quantization", quantized(np.nan), '"weights"'),
        ("weights", "quantization", quantized(1, 300), '"weights"'),
        ("weights", "quantization", quantized([1, 1, 1]), '"weights"'),
    ],
)
def test_bad_file(skiff, part, field, value, words):
    writer = Writer()
    x = writer.input(floats(1, 2, 2, 3))
    weights = writer.constant(
        np.ones((2, 1, 1, 3), np.int8), name="weights", quantization=quantized(1)
    )
    options = table("Conv2DOptions", strideH=1, strideW=1)
    writer.op("CONV_2D", [x, weights], [writer.output()], options)
    parts = {
        "op": writer.graph.operators[0],
        "options": options,
        "weights": writer.graph.tensors[weights],
    }
    setattr(parts[part], field, value)
    assert words in refusal(skiff, writer)
