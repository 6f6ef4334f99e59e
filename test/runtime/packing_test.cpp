// Packing large weights uses the session's threads, and can be cancelled.
#include "platform/interruption.h"
#include "test/support/kernel_driver.h"

namespace skiff::testing {
namespace {

// Weights of several ranges, with a last panel that is not whole.
void large_layer(Case& c, std::string_view op) {
  if (op == "MatMul") {
    const Array halves = c.random.array({600, 490}, -1, 1, DType::f16);
    const TensorId b = c.weights(floats(halves.shape, halves.values()));
    c[b].encoding.values = c.weights(halves);
    c.op(op, {c.varying({W, 600}), b});
  } else if (op == "IntegerMatMul") {
    integer_linear(c, op, c.varying({W, 1200}, DType::i8), {490, 1200}, kAbsent, {});
  } else if (op == "LSTM") {
    c.op(op,
         {c.varying({W, N, 400}), c.fixed({2, 200, 400}), c.fixed({2, 200, 50}), c.fixed({2, 400})},
         {{"direction", "bidirectional"}});
  } else if (op == "ConvTranspose") {
    c.op(op, {c.varying({N, H, W, 200}), c.fixed({200, 3, 3, 70})}, {{"strides", 2}});
  } else {
    c.op(op, {c.varying({N, H, W, 100}), c.fixed({150, 3, 3, 100})}, {{"pads", 1}});
  }
}

TEST(Packing, LargeWeightsAreSharedOutAndCanBeInterrupted) {
  for (const char* name : {"gemm", "gemm_compact", "int8_matmul", "lstm", "transposed_conv",
                           "conv_gemm", "winograd2"}) {
    const Candidate& candidate = candidate_named(name);
    Case c(1);
    large_layer(c, candidate.op);
    for (const Isa isa : supported_isas()) {
      SCOPED_TRACE(kernel_name(candidate, isa));
      c.threads = 3;
      Driver driver(c, candidate, isa, {1, 2, 3});
      ASSERT_TRUE(driver.fits());
      driver.expect_as_reference({1, 2, 3});

      c.threads = 1;
      int checks = 0;
      const auto stop = [&] {
        if (++checks == 2) fail(Status::cancelled, "stopped");
      };
      const Interruptible::Check check = stop;
      const Interruptible interruptible(&check);
      EXPECT_TRUE(fails_with("stopped", [&] { Driver(c, candidate, isa, {1, 2, 3}); }));
    }
  }
}

}  // namespace
}  // namespace skiff::testing
