#pragma once

#include <set>

#include "converter/ledger.h"
#include "converter/onnx/proto.h"

namespace skiff::onnx {

// The nodes that `outputs` depend on, in their order. No ONNX operator has an effect beside its
// outputs, so the others need not be supported.
std::vector<Message> live_nodes(const std::vector<Message>& nodes,
                                std::vector<std::string_view> outputs, Ledger& ledger);

// Every name that the nodes or the graphs within them read.
std::set<std::string_view> names_read(const std::vector<Message>& nodes, Ledger& ledger);

}  // namespace skiff::onnx
