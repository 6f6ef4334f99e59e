// Class names, and the best classes of an output.
#pragma once

#include <map>
#include <string>

#include "runtime/api/session.h"

namespace skiff {

struct Labels {
  std::map<int64_t, std::string> names;  // by class

  // One more than the highest class.
  int64_t count() const { return names.rbegin()->first + 1; }
};

// UTF-8 text with a name on each line, perhaps behind its number; or JSON.
Labels read_labels(const std::string& path);

// Prints the best `count` classes of the first output that has a score for each label. A list may
// have or lack a leading background class. Fails where no output fits.
void print_top_classes(const Session& session, const Labels& labels, int64_t count);

}  // namespace skiff
