// What a model's metadata says of its inputs and outputs. Each key ends in the tensor's name:
//
//   skiff.mean.INPUT, skiff.std.INPUT   value = (pixel - mean) / std; numbers between commas
//   skiff.labels.OUTPUT                 a line for each position along the axis of classes
//   skiff.value_labels.OUTPUT           a line for each value, where the elements are classes
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace skiff {

using Metadata = std::map<std::string, std::string>;

inline constexpr std::string_view kMeanKey = "skiff.mean.", kDeviationKey = "skiff.std.",
                                  kLabelsKey = "skiff.labels.",
                                  kValueLabelsKey = "skiff.value_labels.";

// In pixel levels, with one number or one for each channel.
struct InputNormalization {
  std::vector<double> mean, deviation;

  explicit operator bool() const { return !mean.empty(); }
};

// Stores nothing where the numbers cannot normalize.
void store_normalization(Metadata& metadata, const std::string& input,
                         const InputNormalization& values);
// Empty where the model states none. Fails where what it states cannot normalize.
InputNormalization stated_normalization(const Metadata& metadata, const std::string& input);

// `kind` is one of the two keys of labels. `file` is text with a name on each line.
void store_labels(Metadata& metadata, std::string_view kind, const std::string& output,
                  std::string_view file);
std::vector<std::string> stated_labels(const Metadata& metadata, std::string_view kind,
                                       const std::string& output);

}  // namespace skiff
