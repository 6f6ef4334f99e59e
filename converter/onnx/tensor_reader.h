// Turns ONNX tensors into constants. Raw and external data stay in their mapped files.
#pragma once

#include <string>

#include "converter/ledger.h"
#include "converter/onnx/external_data.h"
#include "converter/onnx/proto.h"

namespace skiff::onnx {

// For a TensorProto.DataType. Fails with `unsupported` on one that Skiff does not have.
DType element_type(int64_t data_type);
// 4 or 2 for the integer types that share a byte, else 0.
int packed_bits(int64_t data_type);
bool is_packed_signed(int64_t data_type);

class TensorReader {
 public:
  TensorReader(Blob file, std::string path, Ledger& ledger);

  // Integers of 2 and 4 bits come out as 8-bit ones if `widen` is set, and are refused otherwise.
  Tensor read(const TensorProto& proto, bool widen = false);
  Tensor read(const SparseTensorProto& proto);

 private:
  void count_beyond_file(size_t bytes);
  Blob data_of(const TensorProto& proto, DType type, size_t bytes);

  Blob file_;
  ExternalData external_;
  Ledger& ledger_;
  uint64_t bytes_left_;  // of the limit on the file's size
};

}  // namespace skiff::onnx
