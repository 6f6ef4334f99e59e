"""What ONNX Runtime's quantizers and optimizers write."""

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx_graphs import MICROSOFT, Graph, assert_near, ints, peer_session, save
from onnxruntime.quantization import QuantType, quantize_dynamic


def random_bytes(g, *shape):
    return g.random.integers(0, 256, shape, np.uint8)


def dynamically_quantized(skiff, g, operators, **options):
    path = skiff.folder / "quantized.onnx"
    extra = {"DefaultTensorType": TensorProto.FLOAT}
    quantize_dynamic(save(skiff, g.model()), path, extra_options=extra, **options)
    assert operators <= {node.op_type for node in onnx.load(path).graph.node}
    return path


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("weight_type", [QuantType.QInt8, QuantType.QUInt8])
def test_a_dynamically_quantized_lstm(skiff, per_channel, weight_type):
    g = Graph(opset=14)
    weights = g.values(2, 32, 6), g.values(2, 32, 8) / 2
    operands = [g.input(5, 3, 6), *weights, g.values(2, 64), None, g.input(2, 3, 8)]
    g.output("LSTM", *operands, hidden_size=8, direction="bidirectional", outputs=3)
    options = {"per_channel": per_channel, "weight_type": weight_type, "reduce_range": True}
    path = dynamically_quantized(skiff, g, {"DynamicQuantizeLSTM"}, **options)
    results = skiff.run(path, g.feeds)
    # ONNX Runtime also rounds the sequence and the state to 8 bits.
    assert_near(results, peer_session(path).run(None, g.feeds), 0.02)

    stored = {each.name: numpy_helper.to_array(each) for each in onnx.load(path).graph.initializer}
    for index in range(2):
        steps, scale, zero = (
            stored[f"w{index}_{part}"].astype(np.float32)
            for part in ("quantized", "scale", "zero_point")
        )
        real = (steps - zero.reshape(zero.shape[0], 1, -1)) * scale.reshape(zero.shape[0], 1, -1)
        g.initializers[index] = numpy_helper.from_array(real.transpose(0, 2, 1), f"w{index}")
    assert_near(results, g.peer())


@pytest.mark.parametrize("per_channel", [False, True])
def test_a_dynamically_quantized_bert_layer(skiff, per_channel):
    g = Graph(opset=14)
    words = g.feed(g.random.integers(0, 20, (2, 5), np.int32))
    mask = np.array([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]], np.int32)
    operands = [words, g.feed(1 - mask), *(g.values(rows, 8) for rows in (20, 9, 2))]
    operands += [g.values(8), g.values(8), g.feed(mask)]
    x, lengths = g.output("EmbedLayerNormalization", *operands, outputs=2, **MICROSOFT)
    g.declared[x] = helper.make_tensor_value_info(x, TensorProto.FLOAT, None)
    g.output("Attention", x, g.values(8, 24), g.values(24), lengths, num_heads=2, **MICROSOFT)
    operands = [
        g.input(2, 2, 8),
        g.values(8, 24),
        g.values(24),
        g.feed(mask),
        g.input(2, 2, 2, 3, 4),
    ]
    g.output("Attention", *operands, num_heads=2, unidirectional=1, outputs=2, **MICROSOFT)
    operators = {"QEmbedLayerNormalization", "QAttention"}
    path = dynamically_quantized(skiff, g, operators, per_channel=per_channel, reduce_range=True)
    assert_near(skiff.run(path, g.feeds), peer_session(path).run(None, g.feeds))


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("has_zero_points", [False, True])
def test_a_table_of_packed_bytes(skiff, bits, has_zero_points):
    g = Graph()
    table = random_bytes(g, 10, 48 * bits // 8)
    zero_points = random_bytes(g, 10, (3 * bits + 7) // 8) if has_zero_points else None
    operands = table, g.feed(ints(9, 0, -1, 3, 10, -11).reshape(2, 3)), g.values(10, 3), zero_points
    g.output("GatherBlockQuantized", *operands, bits=bits, block_size=16, **MICROSOFT)
    assert_near(g.run(skiff), g.peer())


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("has_zero_points", [False, True])
def test_a_table_that_is_also_the_output_layer_is_held_once(skiff, has_zero_points, dtype):
    g = Graph()
    weights = g.operand(random_bytes(g, 512, 4, 16))
    parameters = [g.operand(g.values(512, 4, dtype=dtype))]
    parameters += [g.operand(random_bytes(g, 512, 2)) for _ in range(has_zero_points)]
    table = g.op("Reshape", weights, ints(512, 64))
    form = {"bits": 4, "block_size": 32, **MICROSOFT}
    g.output("GatherBlockQuantized", table, g.feed(ints(511, 0, -3, 512)), *parameters, **form)
    g.output(
        "MatMulNBits", g.input(1, 128, dtype=dtype), weights, *parameters, K=128, N=512, **form
    )
    assert_near(g.run(skiff), g.peer(), 1e-5 if dtype == np.float32 else 2e-3)
    held = skiff.json("inspect", save(skiff, g.model()))["weight_bytes"]
    each_block = 16 + np.dtype(dtype).itemsize + 2 * has_zero_points
    assert held == pytest.approx(512 * 4 * each_block, abs=256)


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4])
@pytest.mark.parametrize(("gather_axis", "quantize_axis"), [(0, 1), (1, 0), (0, 0), (-1, 1)])
def test_a_table_of_four_bits(skiff, dtype, gather_axis, quantize_axis):
    g = Graph()
    blocks = [40, 21]
    blocks[quantize_axis] = -(-blocks[quantize_axis] // 16)
    operands = [random_bytes(g, 40, 21).astype(dtype), g.feed(np.array([[20, 3, 17]], np.int32))]
    attributes = {"gather_axis": gather_axis, "quantize_axis": quantize_axis, "block_size": 16}
    for zero_points in (None, random_bytes(g, *blocks).astype(dtype)):
        parameters = g.values(*blocks), zero_points
        g.output("GatherBlockQuantized", *operands, *parameters, **attributes, **MICROSOFT)
    assert_near(g.run(skiff), g.peer())


def test_four_bits_in_constant_nodes(skiff):
    g = Graph()

    def constant(*values):
        return g.op("Constant", value=numpy_helper.from_array(np.array(values, ml_dtypes.int4)))

    g.output("DequantizeLinear", constant(-8, 7, 3), np.float32(0.5), constant(1))
    x = g.op("QuantizeLinear", g.feed(np.float32([-9, 1, 9])), np.float32(0.5), constant(1))
    g.output("Cast", x, to=TensorProto.FLOAT)
    moved = g.op("Transpose", g.op("Reshape", g.op("Identity", constant(-8, 7, 3)), ints(3, 1)))
    g.output("CastLike", g.op("Squeeze", moved), np.float32(0))
    assert_near(g.run(skiff), list(np.float32([[-4.5, 3, 1], [-8, 3, 7], [-8, 7, 3]])))
    g.output("Neg", moved)
    assert "4 bits" in skiff.refusal("inspect", save(skiff, g.model()))


def test_a_missing_table_is_refused(skiff):
    g = Graph()
    g.output("GatherBlockQuantized", None, g.feed(ints(1)), g.values(10, 2), **MICROSOFT)
    assert "input 0 is missing" in skiff.refusal("inspect", save(skiff, g.model()))


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_four_bit_weights_stay_small(skiff, dtype):
    g = Graph()
    operands = [
        g.input(2, 256, dtype=dtype),
        random_bytes(g, 256, 8, 16),
        g.values(256, 8, dtype=dtype),
    ]
    operands += [None, np.arange(256, dtype=np.int32) // 32]
    g.output("MatMulNBits", *operands, K=256, N=256, bits=4, block_size=32, **MICROSOFT)
    assert_near(g.run(skiff), g.peer(), 1e-5 if dtype == np.float32 else 2e-3)
    assert skiff.json("inspect", save(skiff, g.model()))["weight_bytes"] < 256 * 256


@pytest.mark.parametrize("depth", [64, 56])
@pytest.mark.parametrize("zero_points", ["none", "packed", "float"])
@pytest.mark.parametrize("is_reordered", [False, True])
def test_products_as_hqq_and_gptq_write_them(skiff, depth, zero_points, is_reordered):
    g = Graph()
    forms = {"none": None, "packed": random_bytes(g, 6, 2), "float": 7 + 3 * g.values(6, 4)}
    groups = g.random.permutation(np.arange(64, dtype=np.int32) // 16)[:depth]
    operands = [g.input(2, 3, depth), random_bytes(g, 6, 4, 8), g.values(6, 4), forms[zero_points]]
    operands += [groups if is_reordered else None, g.values(6)]
    g.output("MatMulNBits", *operands, K=depth, N=6, bits=4, block_size=16, **MICROSOFT)
    results = g.run(skiff)
    if is_reordered and zero_points == "packed":
        # ONNX Runtime overlooks these, and takes the same numbers as floats.
        fields = np.stack([forms["packed"] & 15, forms["packed"] >> 4], -1).reshape(6, 4)
        g.initializers[2] = numpy_helper.from_array(fields.astype(np.float32), "w2")
    assert_near(results, g.peer())


@pytest.mark.parametrize("quant_type", [0, 1])
def test_products_as_bitsandbytes_writes_them(skiff, quant_type):
    g = Graph()
    operands = g.input(2, 3, 23), random_bytes(g, 81), g.values(11)
    g.output("MatMulBnb4", *operands, K=23, N=7, block_size=16, quant_type=quant_type, **MICROSOFT)
    assert_near(g.run(skiff), g.peer())


def test_fusions_of_the_session_optimizer(skiff):
    g = Graph()
    a, b = g.input(4, 2, 3, 5), g.input(6, 2, 3, 5)
    g.output("FusedMatMul", a, b, transBatchA=1, transBatchB=1, transB=1, alpha=2.0, **MICROSOFT)
    g.output("TransposeMatMul", a, a, transA=1, **MICROSOFT)
    image = g.feed(random_bytes(g, 1, 7, 6, 3))
    g.output(
        "NhwcMaxPool", image, kernel_shape=[3, 2], strides=[2, 1], pads=[1, 0, 1, 1], **MICROSOFT
    )
    assert_near(g.run(skiff), g.peer())


def test_a_layout_for_one_cpu_is_refused_with_the_remedy(skiff):
    g = Graph()
    g.output("ReorderOutput", g.input(1, 8, 2, 2), channels=8, domain="com.microsoft.nchwc")
    assert "ORT_ENABLE_EXTENDED" in skiff.refusal("inspect", save(skiff, g.model()))

    g = Graph()
    g.output("Relu", g.op("Conv", g.input(1, 16, 6, 6), g.values(16, 16, 3, 3)))
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(skiff.folder / "optimized.onnx")
    onnxruntime.InferenceSession(g.model().SerializeToString(), options)
    assert_near(skiff.run(options.optimized_model_filepath, g.feeds), g.peer())


def test_fusions_for_diffusion_models(skiff):
    """ONNX Runtime has these only for GPUs, so it computes them spelled out."""
    fused, plain = Graph(), Graph()
    x, skip, gamma, beta, bias, filters, matrix = (
        fused.values(*shape)
        for shape in [(2, 3, 4, 6), (2, 6), (6,), (6,), (6,), (5, 2, 2, 6), (6, 6)]
    )
    given = fused.feed(x)
    attributes = {"groups": 3, "epsilon": 0.01} | MICROSOFT
    fused.output("GroupNorm", given, gamma, beta, activation=0, **attributes)
    fused.output(
        "SkipGroupNorm", given, gamma, beta, skip, bias, activation=1, outputs=2, **attributes
    )
    fused.output("NhwcConv", given, filters, kernel_shape=[2, 2], **MICROSOFT)
    fused.output("BiasAdd", given, bias, given, **MICROSOFT)
    fused.output("BiasSplitGelu", given, bias, **MICROSOFT)
    fused.output("GemmFastGelu", given, matrix, bias, **MICROSOFT)

    def channels_last(op_type, value, *operands, **attributes):
        result = plain.op(op_type, value.transpose(0, 3, 1, 2), *operands, **attributes)
        return plain.op("Transpose", result, perm=[0, 2, 3, 1])

    total = x + skip[:, None, None] + bias
    first, second = (
        channels_last("GroupNormalization", each, gamma, beta, num_groups=3, epsilon=0.01)
        for each in (x, total)
    )
    plain.outputs += [
        first,
        plain.op("Mul", second, plain.op("Sigmoid", second)),
        plain.op("Identity", total),
        channels_last("Conv", x, filters.transpose(0, 3, 1, 2)),
        plain.op("Identity", x + bias + x),
        plain.op("Mul", (x + bias)[..., :3], plain.op("Gelu", (x + bias)[..., 3:])),
        plain.op("Gelu", x @ matrix + bias, approximate="tanh"),
    ]
    assert_near(fused.run(skiff), plain.peer())


SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1, "swiglu_limit": 1.5}
SWIGLU |= {"activation_alpha": 1.702, "activation_beta": 1.0}


@pytest.mark.parametrize("tokens", [1, 7])
@pytest.mark.parametrize("normalizes", [0, 1])
@pytest.mark.parametrize("activation", ["relu", "gelu", "silu", "identity", "swiglu"])
def test_a_mixture_of_experts(skiff, tokens, normalizes, activation):
    g = Graph()
    is_gated = activation == "swiglu"
    attributes = SWIGLU if is_gated else {"activation_type": activation}
    width = 24 if is_gated else 12
    operands = [
        g.input(1, tokens, 8),
        g.input(tokens, 5),
        g.values(5, width, 8),
        g.values(5, width),
    ]
    operands += [g.values(5, 8, 12), g.values(5, 8)]
    g.output("MoE", *operands, k=2, normalize_routing_weights=normalizes, **attributes, **MICROSOFT)
    assert_near(g.run(skiff), g.peer())


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("block", [0, 16])
@pytest.mark.parametrize("normalizes", [0, 1])
def test_a_mixture_of_quantized_experts(skiff, bits, block, normalizes):
    g = Graph()
    operands = [g.input(3, 32), g.input(3, 5)]
    for rows, depth in [(128, 32), (32, 64)]:
        scales = g.values(5, rows, depth // block) if block else g.values(5, rows)
        weights = random_bytes(g, 5, rows, depth * bits // 8)
        operands += [weights, np.abs(scales) / 2**bits, g.values(5, rows)]
    attributes = {"k": 2, "expert_weight_bits": bits, "normalize_routing_weights": normalizes}
    attributes |= SWIGLU | MICROSOFT | ({"block_size": block} if block else {})
    g.output("QMoE", *operands, **attributes)
    # For blocks of 8 bits, ONNX Runtime rounds the activations to 8 bits too.
    tolerance = 0.02 if block and bits == 8 else 1e-5
    assert_near(g.run(skiff), g.peer(), tolerance)
    if block:
        zero_points = random_bytes(g, 5, 128, bits // 4), random_bytes(g, 5, 32, bits // 2)
        g.output("QMoE", *operands, None, None, None, *zero_points, **attributes)
        assert_near(g.run(skiff), g.peer(), tolerance)
