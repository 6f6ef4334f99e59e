#pragma once

#include <cstddef>
#include <memory>

namespace skiff::testing {

// Zeroed bytes that end at an inaccessible page. Another lies before the page in which they begin.
std::shared_ptr<void> between_guard_pages(size_t bytes);

}  // namespace skiff::testing
