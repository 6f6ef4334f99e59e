#pragma once

#include "converter/ledger.h"
#include "converter/onnx/proto.h"

namespace skiff::onnx {

// The nodes that `outputs` depend on, in their order. No ONNX operator has an effect beside its
// outputs, so the others need not be supported.
std::vector<Message> live_nodes(const std::vector<Message>& nodes,
                                std::vector<std::string_view> outputs, Ledger& ledger);

}  // namespace skiff::onnx
