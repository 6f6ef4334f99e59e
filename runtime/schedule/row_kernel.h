// A kernel that can compute a band of output rows from the input rows under it. The streaming pass
// chains such kernels through rings of a few rows, so that the tensors between them never exist
// whole: that keeps them in cache, and lets a model meet a memory budget.
#pragma once

#include "kernels/rows.h"
#include "kernels/window.h"
#include "runtime/ops/operator.h"

namespace skiff {

// One band of one image [height, width, channels]. Output rows [first, last) lie next to each other
// in memory, and so do those rows of each input whose window is pointwise.
struct RowCall {
  std::span<const Rows> inputs;  // in the node's order
  Rows output;
  int64_t first = 0;
  int64_t last = 0;
  std::byte* scratch = nullptr;
};

struct RowRange {
  int64_t first = 0, last = 0;
};

// For nodes with one output of shape [batch, height, width, channels]. run() also takes
// [batch, width, channels] as images of one row, and 3-D ones as the rows of all planes in turn.
class RowKernel : public Kernel {
 public:
  static constexpr size_t kMostInputs = 8;

  // Whether the node can run by rows. All of these speak of the extents of the last reshape().
  virtual bool streams() const { return true; }
  // How output rows read the rows of an input [batch, height, ...]. Null for an operand that is
  // read whole: its Rows::data is then its image if it has the output's rank and batch, else its
  // start.
  virtual const WindowAxis* rows_of(size_t input) const = 0;
  // The rows of that input which a band reads. Only a kernel that enlarges images needs its own.
  virtual RowRange rows_read(size_t input, RowRange band) const;
  // Bands that start at a multiple of this and are as high waste nothing.
  virtual int64_t row_granule() const { return 1; }
  virtual size_t row_scratch_bytes(int64_t /*rows*/) const { return 0; }
  // On one thread; several may run different bands at once. Never throws.
  virtual void run_rows(const RowCall& call) const = 0;

  // Gives each thread a band.
  void run(const Call& call) override;
  size_t scratch_bytes(const Call& call) const override;

  // The rows of `input` for one image.
  Rows image_rows(const Call& call, size_t input, int64_t image) const;
  Rows image_rows(const TensorView& tensor, size_t input, const TensorView& output,
                  int64_t image) const;

  double work() const { return work_; }

 protected:
  // The work of the whole node, as ThreadPool counts it. Set by reshape().
  double work_ = 0;
};

// All rows of one image of a tensor [batch, height, ...].
Rows rows_of_image(const TensorView& tensor, int64_t image);

}  // namespace skiff
