#pragma once

namespace skiff {

// The modes of CollectiveComm, in the order of the schema.
inline constexpr char kCollectiveWords[] =
    "reduce_sum broadcast all_gather reduce_scatter_sum all_reduce_sum all_reduce_max "
    "all_reduce_min all_reduce_prod gather scatter all_to_all";

}  // namespace skiff
