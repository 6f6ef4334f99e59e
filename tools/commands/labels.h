// The best classes of an output.
#pragma once

#include "runtime/session/session.h"
#include "tools/commands/label_file.h"

namespace skiff {

// Prints the best `count` classes of the first output that has a score for each label. A list may
// have or lack a leading background class. Fails where no output fits.
void print_top_classes(const Session& session, const LabelFile& file, int64_t count);

// Names the best classes, or the first elements, of an output for which the model's metadata has
// labels. Prints nothing where they do not fit it.
void print_stated_labels(const Session& session, size_t index, int64_t count);

}  // namespace skiff
