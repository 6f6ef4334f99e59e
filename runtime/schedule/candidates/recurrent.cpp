#include "runtime/ops/recurrent.h"

#include <algorithm>
#include <cstring>
#include <limits>

#include "kernels/dispatch.h"
#include "runtime/ops/run_control.h"
#include "runtime/schedule/candidates/gemm_support.h"

namespace skiff {
namespace {

// The input's share of the gates is computed ahead for about this many rows, so that its weights
// are read once for all of them and the sums still stay in cache.
constexpr int64_t kRowsAhead = 64;

bool is_standard(const reference::Recurrence& g, const Call& call) {
  bool standard = g.clip == 0 && !g.couples_gates && !call.has_input(Recurrent::peepholes);
  for (int64_t direction = 0; direction < g.directions; ++direction) {
    const auto& f = g.functions[static_cast<size_t>(direction)];
    standard = standard && (g.cell == Cell::rnn
                                ? f[0].kind == GateKind::tanh
                                : f[0].kind == GateKind::sigmoid && f[1].kind == GateKind::tanh &&
                                      (g.cell == Cell::gru || f[2].kind == GateKind::tanh));
  }
  return standard;
}

float limit_of(double clip) {
  return clip > 0 ? static_cast<float>(clip) : std::numeric_limits<float>::infinity();
}

class FusedRecurrent final : public Kernel {
 public:
  explicit FusedRecurrent(const KernelRequest& request)
      : kernels_(vector_kernels<RecurrentKernels>(request.isa)),
        gemm_(request.isa),
        op_(request.op_as<Recurrent>()),
        g_(op_.recurrence()),
        gates_(static_cast<size_t>(gate_count(g_.cell))),
        hidden_(static_cast<size_t>(g_.hidden)),
        blocks_((hidden_ + kernels_.lanes - 1) / kernels_.lanes),
        padded_(blocks_ * kernels_.lanes),
        input_weights_(pack(request, Recurrent::w)),
        recurrent_weights_(pack(request, Recurrent::r)),
        cells_(is_standard(g_, request.call) ? kernels_.standard : kernels_.general) {}

  static Fit fit(const KernelRequest& request) {
    bool fits = request.call.in().type == DType::f32 && request.is_constant(Recurrent::w) &&
                request.is_constant(Recurrent::r) && request.is_constant_or_absent(Recurrent::bias);
    // Projection and layer normalization are left to the reference kernel.
    for (size_t index = Recurrent::projection; index < request.call.inputs.size(); ++index) {
      fits = fits && !request.call.has_input(index);
    }
    return fits ? Fit::good : Fit::no;
  }

  size_t scratch_bytes(const Call& /*call*/) const override {
    return checked_size(checked_multiply(floats_per_direction(g_.batch), g_.directions * 4));
  }

  void run(const Call& call) override {
    if (op_.check_lengths(call)) return run_sequences(call, 0, g_.batch, g_.steps);
    for (const TensorView* output : call.outputs) {
      if (output != nullptr && output->bytes() != 0) std::memset(output->data, 0, output->bytes());
    }
    for (int64_t sequence = 0; sequence < g_.batch; ++sequence) {
      const int64_t length = call.in(Recurrent::lengths).integer(sequence);
      if (length != 0) run_sequences(call, sequence, 1, length);
    }
  }

 private:
  // One direction of some sequences, under way.
  struct Walk {
    RecurrentStep step;
    float *h, *sums;
  };

  size_t packed_floats(int64_t depth) const {
    return padded_ * gates_ * (static_cast<size_t>(depth) + 1);
  }

  // Each matrix takes its own half of the bias.
  const float* pack(const KernelRequest& request, Recurrent::Input matrix) const {
    const auto make = [&] {
      const LoadedConstant weights(request.input(matrix));
      std::optional<LoadedConstant> bias;
      if (request.call.has_input(Recurrent::bias)) bias.emplace(request.input(Recurrent::bias));
      const size_t half = matrix == Recurrent::r ? gates_ * hidden_ : 0;
      const GateWeights gates{weights.as<float>(),
                              bias ? bias->as<float>() + half : nullptr,
                              static_cast<size_t>(g_.directions),
                              gates_,
                              hidden_,
                              static_cast<size_t>(weights.shape[2])};
      return matrix == Recurrent::r ? pack_gates(gates, kernels_.lanes, *request.call.pool)
                                    : pack_gates_for_product(gemm_, gates, *request.call.pool);
    };
    const Key method = Key{}.with("recurrent", static_cast<size_t>(matrix), gates_);
    return request
        .pack(method, {request.node.input(matrix), request.node.input(Recurrent::bias)}, make)
        .as<float>();
  }

  int64_t steps_ahead(int64_t rows) const {
    return std::max<int64_t>(1, std::min(kRowsAhead / std::max<int64_t>(rows, 1), g_.steps));
  }

  // Three states and the sums. Never shrinks as the batch or the sequence grows.
  int64_t floats_per_direction(int64_t rows) const {
    const int64_t ahead = std::max(rows, std::min(kRowsAhead, rows * g_.steps));
    return checked_multiply(3 * rows + ahead * static_cast<int64_t>(gates_),
                            static_cast<int64_t>(padded_));
  }

  void over_blocks(const Call& call, void (*kernel)(const RecurrentStep&),
                   const RecurrentStep& job) const {
    const auto work =
        static_cast<double>(job.rows * job.depth) * static_cast<double>(padded_ * gates_);
    if (call.pool->threads() == 1) return kernel(job);
    call.pool->for_ranges(blocks_, work, [&](size_t first, size_t last, size_t /*part*/) {
      RecurrentStep share = job;
      share.first_block = first;
      share.last_block = last;
      kernel(share);
    });
  }

  void load_state(const TensorView* from, int64_t direction, int64_t first, size_t rows,
                  float* to) const {
    std::memset(to, 0, rows * padded_ * sizeof(float));
    for (size_t row = 0; from != nullptr && row < rows; ++row) {
      const int64_t at = g_.state_row(direction, first + static_cast<int64_t>(row)) * g_.hidden;
      std::memcpy(to + row * padded_, from->as<float>() + at, hidden_ * sizeof(float));
    }
  }

  void store_state(const float* from, int64_t direction, int64_t first, size_t rows,
                   const TensorView& to) const {
    for (size_t row = 0; row < rows; ++row) {
      const int64_t at = g_.state_row(direction, first + static_cast<int64_t>(row)) * g_.hidden;
      std::memcpy(to.as<float>() + at, from + row * padded_, hidden_ * sizeof(float));
    }
  }

  Walk begin(const Call& call, int64_t direction, int64_t first, size_t rows) const {
    Walk walk;
    walk.h = reinterpret_cast<float*>(call.scratch) +
             direction * floats_per_direction(static_cast<int64_t>(rows));
    RecurrentStep& step = walk.step;
    step.rows = rows;
    step.depth = hidden_;
    step.last_block = blocks_;
    step.x_row = padded_;
    step.weights = recurrent_weights_ + static_cast<size_t>(direction) * packed_floats(g_.hidden);
    step.next_h = walk.h + rows * padded_;
    step.c = step.next_h + rows * padded_;
    step.y_row = static_cast<size_t>(g_.y_row(0, 0, 1)) * hidden_;
    step.cell_clip = limit_of(g_.cell_clip);
    step.functions = g_.functions[static_cast<size_t>(direction)].data();
    step.clip = limit_of(g_.clip);
    step.couples_gates = g_.couples_gates;
    if (const TensorView* peepholes = call.optional_in(Recurrent::peepholes))
      step.peepholes = peepholes->as<float>() + direction * 3 * g_.hidden;
    walk.sums = step.c + rows * padded_;
    load_state(call.optional_in(Recurrent::initial_h), direction, first, rows, walk.h);
    if (g_.cell == Cell::lstm) {
      load_state(call.optional_in(Recurrent::initial_c), direction, first, rows, step.c);
    }
    return walk;
  }

  // Fills the sums for `count` steps from `time` on, in the order of the input's rows.
  void project(const Call& call, int64_t direction, int64_t first, int64_t time, size_t count,
               Walk& walk) const {
    const size_t rows = walk.step.rows;
    const bool by_sequence = g_.batch_first || rows == 1;
    const size_t width = padded_ * gates_;
    const auto k = static_cast<size_t>(g_.input);
    const float* const packed =
        input_weights_ + static_cast<size_t>(direction) * packed_floats(g_.input);
    Gemm product{.m = by_sequence ? count : count * rows,
                 .n = width,
                 .k = k,
                 .a_row = static_cast<ptrdiff_t>(g_.input * (by_sequence ? g_.x_row(1, 0) : 1)),
                 .b = packed + width,
                 .bias = packed,
                 .c_row = static_cast<ptrdiff_t>(width)};
    for (size_t row = 0; row < (by_sequence ? rows : 1); ++row) {
      product.a =
          call.in().as<float>() + g_.x_row(time, first + static_cast<int64_t>(row)) * g_.input;
      product.c = walk.sums + row * count * width;
      multiply_in_parallel(gemm_, product, *call.pool);
    }
    walk.step.sums_row = by_sequence ? count * width : width;
  }

  void advance(const Call& call, Walk& walk) const {
    RecurrentStep& step = walk.step;
    step.x = walk.h;
    if (g_.cell != Cell::gru || g_.resets_last) {
      over_blocks(call, cells_.step[static_cast<int>(g_.cell)], step);
      std::swap(walk.h, step.next_h);
      return;
    }
    over_blocks(call, cells_.gru_reset, step);
    RecurrentStep second = step;
    second.x = step.next_h;
    second.c = second.next_h = walk.h;
    over_blocks(call, cells_.gru_update, second);
  }

  // The two directions take turns, so that the processor can overlap their steps.
  void run_sequences(const Call& call, int64_t first, int64_t count, int64_t length) const {
    const auto rows = static_cast<size_t>(count);
    const int64_t directions = g_.directions;
    const size_t time_stride = (g_.batch_first ? 1 : rows) * padded_ * gates_;
    float* y = call.has_output(0) ? call.out().as<float>() : nullptr;
    Walk walks[2];
    for (int64_t d = 0; d < directions; ++d) walks[d] = begin(call, d, first, rows);
    for (int64_t done = 0; done < length;) {
      const int64_t ahead = std::min(steps_ahead(count), length - done);
      int64_t starts[2] = {};
      for (int64_t d = 0; d < directions; ++d) {
        starts[d] = g_.runs_backwards(d) ? length - done - ahead : done;
        project(call, d, first, starts[d], static_cast<size_t>(ahead), walks[d]);
      }
      for (int64_t index = 0; index < ahead; ++index) {
        for (int64_t d = 0; d < directions; ++d) {
          const int64_t offset = g_.runs_backwards(d) ? ahead - 1 - index : index;
          walks[d].step.sums = walks[d].sums + static_cast<size_t>(offset) * time_stride;
          if (y != nullptr)
            walks[d].step.y = y + g_.y_row(starts[d] + offset, d, first) * g_.hidden;
          advance(call, walks[d]);
        }
      }
      done += ahead;
      call.control->check();
    }
    for (int64_t d = 0; d < directions; ++d) {
      if (call.has_output(1)) store_state(walks[d].h, d, first, rows, call.out(1));
      if (call.has_output(2)) store_state(walks[d].step.c, d, first, rows, call.out(2));
    }
  }

  const RecurrentKernels& kernels_;
  GemmDriver gemm_;
  const Recurrent& op_;
  const reference::Recurrence& g_;
  size_t gates_, hidden_, blocks_, padded_;
  const float* input_weights_;
  const float* recurrent_weights_;
  const CellKernels& cells_;
};

constexpr Candidate fused(std::string_view op, std::string_view name) {
  return {.op = op,
          .name = name,
          .fit = FusedRecurrent::fit,
          .create = make_kernel<FusedRecurrent>,
          .packs = input_set(Recurrent::w, Recurrent::r, Recurrent::bias)};
}

constexpr Candidate kCandidates[] = {fused("RNN", "rnn"), fused("GRU", "gru"),
                                     fused("LSTM", "lstm")};

}  // namespace

std::span<const Candidate> recurrent_candidates() { return kCandidates; }

}  // namespace skiff
