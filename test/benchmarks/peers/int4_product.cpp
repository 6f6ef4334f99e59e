// One product with 4-bit weights in blocks of 32, by Skiff's kernel or by XNNPACK's qb4w. Both
// round their activations first. `cycles.py program` models the last run; on a device it is timed.
#include <xnnpack.h>

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <string_view>
#include <vector>

#include "kernels/block_product.h"
#include "platform/clock.h"
#include "platform/cpu.h"
#include "platform/error.h"

namespace skiff {
namespace {

constexpr size_t kN = 1536, kK = 576, kBlock = 32;

struct Operands {
  explicit Operands(size_t count) : rows(count), x(rows * kK + kSlack, 1), y(rows * kN) {}

  size_t rows;
  std::vector<uint8_t> nibbles = std::vector<uint8_t>(kN * kK / 2, 0x99);  // each stands for 1
  std::vector<float> x, y;
};

std::function<void()> by_skiff(Operands& o) {
  const Isa isa = active_isa();
  const MicroKernel* kernel = find_block_kernel(isa);
  require(kernel != nullptr, "this CPU has no kernel for blocks");
  std::vector<float> ones(kN * kK / kBlock, 1);
  const TensorView scales{ones.data(), DType::f32, {kN, kK / kBlock}};
  std::vector<uint8_t> eights(ones.size(), 8);
  const TensorView zero_points{eights.data(), DType::u8, scales.shape};
  const Blob packed = pack_encoded(
      {{o.nibbles.data(), DType::u8, {kN, kK}}, true, &scales, &zero_points}, encoded_columns(isa),
      ThreadPool(), [](size_t bytes) -> Blob { return Buffer::zeroed(bytes); });
  const size_t step = o.rows == 1 ? 1 : align_up(o.rows, kernel->rows);
  return [=, &o, a = std::vector<ActivationBlock>(step * kK / kBlock)]() mutable {
    const auto& kernels = vector_kernels<BlockProductKernels>(isa);
    for (size_t row = 0; row < o.rows; ++row) kernels.quantize(&o.x[row * kK], kK, &a[row], step);
    const BlockOperand b{encoded_matrix(packed.data)};
    kernels.multiply({kernel,
                      a.data(),
                      step,
                      &b,
                      nullptr,
                      {},
                      nullptr,
                      o.y.data(),
                      kN,
                      0,
                      o.rows,
                      0,
                      kN / b.weights.columns});
  };
}

std::function<void()> by_xnnpack(Operands& o) {
  const auto check = [](xnn_status status) {
    require(status == xnn_status_success, "XNNPACK failed");
  };
  constexpr uint16_t kOneInBfloat16 = 0x3f80;
  const std::vector<uint16_t> scales(kN * kK / kBlock, kOneInBfloat16);
  const Buffer bytes(o.rows * kK);
  const Buffer rules((o.rows + XNN_EXTRA_QUANTIZATION_PARAMS) * sizeof(xnn_quantization_params));
  xnn_operator_t rounding = nullptr, product = nullptr;
  check(xnn_initialize(nullptr));
  check(xnn_create_convert_nc_f32_qd8(0, &rounding));
  check(xnn_reshape_convert_nc_f32_qd8(rounding, o.rows, kK, kK, kK, nullptr));
  check(xnn_setup_convert_nc_f32_qd8(rounding, o.x.data(), bytes.as<int8_t>(),
                                     rules.as<xnn_quantization_params>()));
  check(xnn_create_fully_connected_nc_qd8_f32_qb4w(kK, kN, kK, kN, kBlock, 8, scales.data(),
                                                   o.nibbles.data(), nullptr, -INFINITY, INFINITY,
                                                   0, nullptr, nullptr, &product));
  check(xnn_reshape_fully_connected_nc_qd8_f32_qb4w(product, o.rows, nullptr));
  check(xnn_setup_fully_connected_nc_qd8_f32_qb4w(product, bytes.as<int8_t>(), o.y.data(),
                                                  rules.as<xnn_quantization_params>()));
  return [=, kept = std::pair(bytes, rules)] {
    check(xnn_run_operator(rounding, nullptr));
    check(xnn_run_operator(product, nullptr));
  };
}

void time_product(std::string_view maker, size_t rows) {
  require_argument((maker == "skiff" || maker == "xnnpack") && rows >= 1 && rows <= 4096,
                   "usage: skiff_int4_product skiff|xnnpack ROWS");
  Operands operands(rows);
  const std::function<void()> run = maker == "skiff" ? by_skiff(operands) : by_xnnpack(operands);
  run();
  const double start = monotonic_seconds();
  run();
  const double seconds = monotonic_seconds() - start;
  for (const float sum : operands.y) require(std::abs(sum - kK) < 0.01, "a sum is ", sum);
  std::printf("%.1f microseconds\n", seconds * 1e6);
}

}  // namespace
}  // namespace skiff

int main(int argc, char** argv) {
  try {
    skiff::time_product(argc == 3 ? argv[1] : "",
                        argc == 3 ? std::strtoul(argv[2], nullptr, 10) : 0);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
  }
}
