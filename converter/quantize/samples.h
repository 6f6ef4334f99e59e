// The inputs on which a model is calibrated and judged.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "converter/inputs/input_file.h"
#include "runtime/session/session.h"

namespace skiff {

// One tensor for each input. It is read when needed, so a folder need not fit in memory.
struct Sample {
  std::string name;
  std::function<std::vector<OwnedTensor>()> load;

  // Gives it to the session and prepares that. Errors name the sample.
  void feed(Session& session) const;
};

// Every file in and below `folder` but hidden ones, in the order of their names. An array may leave
// out a batch axis of 1, or hold several samples along it. For a model with several inputs there is
// a subfolder for each, named by the input's name or position, or else every file is a .npz
// file with an array for each. Such a file may also stand for the folder. The session must
// outlive the samples.
std::vector<Sample> samples_in_folder(const std::string& folder, const Session& session,
                                      const InputOptions& options);

// Empty if it has none.
std::string subfolder_of_input(const std::string& folder, const Session& session, size_t index);

// Called after each sample of a stage.
using Progress = std::function<void(std::string_view stage, size_t done, size_t total)>;

}  // namespace skiff
