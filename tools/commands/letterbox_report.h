// The way from a letterboxed input back to its picture, as text or as JSON.
#pragma once

#include <string>
#include <vector>

#include "converter/inputs/image_input.h"
#include "tools/support/json.h"

namespace skiff {

struct LetterboxedInput {
  std::string name;
  Letterbox box;
};
using Letterboxes = std::vector<LetterboxedInput>;

void print_letterboxes(const Letterboxes& inputs);
// Adds the key "letterbox", unless there is none.
void add_letterboxes(Json& report, const Letterboxes& inputs);

}  // namespace skiff
