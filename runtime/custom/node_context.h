// What the C API shows a callback of its node. The Custom operator fills it in before each call.
#pragma once

#include <atomic>
#include <exception>
#include <vector>

#include "platform/thread_pool.h"
#include "runtime/graph/graph.h"
#include "skiff_operator.h"

namespace skiff {

struct CustomOperand {
  void show(DType type, const Shape& extents, bool has_rank);

  const Tensor* declared = nullptr;  // null for an input that is left out
  const Quantization* quantization = nullptr;
  skiff_tensor_info info{};
  Shape shape;
  bool is_known = false;  // its type and all its extents
  const void* constant = nullptr;
  void* data = nullptr;
};

// Fails unless an output may have this type and shape.
void check_custom_output(size_t index, const Tensor& declared, DType type, const Shape& shape);

}  // namespace skiff

struct skiff_node {
  // Keeps the exception at hand, unless the callback has an earlier one. Tasks may race for it.
  void note_failure() noexcept {
    if (!has_failed.exchange(true)) failure = std::current_exception();
  }

  std::string name;
  int64_t version = 0;
  std::span<skiff::CustomOperand> inputs, outputs;
  std::vector<skiff_attribute_info> attributes;

  bool is_inferring = false;
  bool is_in_parallel = false;
  const skiff::ThreadPool* pool = nullptr;
  void* scratch = nullptr;
  std::atomic<bool> has_failed{false};
  std::exception_ptr failure;
};
