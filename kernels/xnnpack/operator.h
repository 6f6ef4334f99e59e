// What all XNNPACK operators share. xnnpack.h itself stays within this folder's .cpp files.
#pragma once

#include <cstddef>
#include <memory>

#include "platform/function_ref.h"
#include "platform/memory.h"
#include "platform/thread_pool.h"

struct xnn_operator;
struct xnn_weights_cache_provider;

namespace skiff::xnnpack {

// Returns the packed weights that the model already has for this operator, or calls `pack` and
// keeps its result. They must outlive the operator. Outside `pack`, XNNPACK may read the unpacked
// weights but drops what it makes of them, so zeros serve.
using ShareWeights = FunctionRef<Blob(FunctionRef<Blob()> pack)>;

// Bytes that XNNPACK has allocated on this thread, less those it has freed here.
ptrdiff_t allocated_bytes();

// Turns an xnn_status other than success into an Error.
void check(int status);

// One session's operator. Creating allocates, and so does a reshape that needs a larger indirection
// buffer than any before. Setting up and running do not.
class OperatorHandle {
 public:
  // `create` calls one xnn_create_* with that cache and result, and returns its status.
  using Create = FunctionRef<int(xnn_weights_cache_provider*, xnn_operator**)>;

  OperatorHandle(ShareWeights share, Create create);
  OperatorHandle(const OperatorHandle&) = delete;
  OperatorHandle& operator=(const OperatorHandle&) = delete;
  ~OperatorHandle();

  xnn_operator* get() const;
  void run(const ThreadPool& pool) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace skiff::xnnpack
