// Class names, from the files that people keep them in.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace skiff {

struct Labels {
  std::map<int64_t, std::string> names;  // by class

  // One more than the highest class.
  int64_t count() const { return names.rbegin()->first + 1; }
};

// Text can be a table or a list whose names hold commas. The number of classes has to tell.
struct LabelFile {
  std::vector<Labels> readings;  // the likeliest first
  std::string fault;             // why it is no table, for when no reading fits
};

// UTF-8 text with a name on each line, perhaps behind its number; CSV; or JSON.
LabelFile read_labels(const std::string& path);

// Whether the name is what a table has above its names, such as "label".
bool is_heading(const std::string& name);

}  // namespace skiff
