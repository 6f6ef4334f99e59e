#include "runtime/api/named_options.h"

#include <algorithm>
#include <charconv>

#include "platform/error.h"
#include "runtime/schedule/candidate.h"
#include "runtime/session/declarations.h"

namespace skiff {
namespace {

using Text = std::string_view;

std::string lower_case(Text value) {
  std::string result(value);
  for (char& letter : result) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return result;
}

// Removes and returns what comes before the first of `separators`.
Text take_word(Text& rest, Text separators) {
  const Text word = rest.substr(0, rest.find_first_of(separators));
  rest.remove_prefix(std::min(rest.size(), word.size() + 1));
  return word;
}

uint64_t parse_unsigned(Text value, uint64_t low, uint64_t high) {
  uint64_t number = 0;
  const auto [end, error] = std::from_chars(value.data(), value.data() + value.size(), number);
  require_argument(
      error == std::errc() && end == value.data() + value.size() && number >= low && number <= high,
      Quoted{value}, " is not a whole number from ", low, " to ", high);
  return number;
}

int64_t parse_count(Text value, int64_t low = 0, int64_t high = INT64_MAX) {
  return static_cast<int64_t>(
      parse_unsigned(value, static_cast<uint64_t>(low), static_cast<uint64_t>(high)));
}

int64_t parse_limit(Text value) { return static_cast<int64_t>(parse_bytes(value)); }

bool parse_switch(Text value) {
  const std::string word = lower_case(value);
  if (word == "1" || word == "true" || word == "on") return true;
  require_argument(word == "0" || word == "false" || word == "off", Quoted{value},
                   " is neither on nor off");
  return false;
}

uint32_t parse_policy_words(Text rest) {
  constexpr Text kWords[] = {"heuristic", "profile", "reproducible", "optimized"};
  uint32_t flags = 0;
  do {
    const Text word = take_word(rest, ",+|_");
    const Text* found = std::find(std::begin(kWords), std::end(kWords), word);
    require_argument(found != std::end(kWords), Quoted{word},
                     " is not heuristic, profile, reproducible or optimized");
    flags |= 1U << (found - std::begin(kWords));
  } while (!rest.empty());
  return (flags & Policy::profile) != 0 ? flags : flags | Policy::heuristic;
}

uint32_t parse_policy(Text value) {
  const std::string words = lower_case(value);
  if (words.starts_with("v0:")) {
    constexpr uint32_t kFlagsOfV0[] = {1, 5, 2, 6, 3};
    return kFlagsOfV0[parse_count(value.substr(3), 0, 4)];
  }
  if (words.empty() || words[0] > '9') return parse_policy_words(words);
  const auto flags = static_cast<uint32_t>(parse_count(value, 0, 15));
  require_argument((flags & (Policy::heuristic | Policy::profile)) != 0, flags,
                   " has neither heuristic (1) nor profile (2)");
  return flags;
}

Precision parse_precision(Text value) {
  const std::string word = lower_case(value);
  if (word == "bfloat16" || word == "bf16") return Precision::bfloat16;
  if (word == "float16" || word == "fp16" || word == "f16") return Precision::float16;
  require_argument(word == "float32" || word == "fp32" || word == "f32", Quoted{value},
                   " is not float32, bfloat16 or float16");
  return Precision::float32;
}

DType parse_cache_type(Text value) {
  const DType type = cache_type_named(lower_case(value));
  require_argument(type != DType::unknown, Quoted{value}, " is not float32, float16 or int8");
  return type;
}

// Gives the names with spaces between them.
std::string parse_kernels(Text value) {
  if (value.empty() || word_index("reference xnnpack skiff", value) >= 0) return std::string(value);
  const auto& candidates = all_candidates();
  std::string names;
  for (Text rest = value; !rest.empty();) {
    Text name = take_word(rest, ",");
    // These kernels are gone, and programs that name them get the ones that took their place.
    if (word_index("paired_gemm gemm_bf16 matmul_f16", name) >= 0) name = "gemm";
    if (word_index("paired_conv conv_gemm_bf16 conv_f16", name) >= 0) name = "conv_gemm";
    require_argument(std::any_of(candidates.begin(), candidates.end(),
                                 [&](const Candidate* one) { return one->name == name; }),
                     Quoted{value}, " is not reference, xnnpack, skiff or kernels such as gemm");
    names += text(names.empty() ? "" : " ", name);
  }
  return names;
}

void add_largest_shape(Options& options, Text value) {
  const auto [name, shape] = parse_named_shape(value);
  require_argument(!name.empty(), Quoted{value}, " is not of the form NAME=1x3x224x224");
  options.largest_shapes[name] = shape;
}

void add_largest_extent(Options& options, Text value) {
  const size_t equals = value.rfind('=');
  require_argument(equals != Text::npos && equals != 0, Quoted{value},
                   " is not of the form NAME=100");
  options.largest_extents[std::string(value.substr(0, equals))] =
      parse_count(value.substr(equals + 1), 0, kMaxExtent);
}

void add_state(Options& options, Text value) {
  Text input = value;
  const Text output = take_word(input, "=");
  require_argument(!output.empty() && !input.empty(), Quoted{value},
                   " is not of the form OUTPUT=INPUT");
  options.state[std::string(output)] = input;
}

constexpr int kMostThreads = 1024;
constexpr int kDeepestNesting = 256;  // graphs are walked recursively

using Repeats = NamedOption::Repeats;

constexpr NamedOption kOptions[] = {
    {"threads", "N", "Threads for each run (default 1); 0 takes one for each fast core",
     [](Options& o, Text v) { o.threads = static_cast<int>(parse_count(v, 0, kMostThreads)); }},
    {"memory_budget", "BYTES", "The largest arena; 0 means no budget",
     [](Options& o, Text v) { o.memory_budget = parse_bytes(v); }},
    {"policy", "WORDS", "How kernels are chosen: heuristic, profile, reproducible, optimized",
     [](Options& o, Text v) { o.policy_flags = parse_policy(v); }},
    {"workspace_limit", "BYTES", "The most scratch that one kernel may use",
     [](Options& o, Text v) { o.workspace_limit = parse_bytes(v, UINT64_MAX); }},
    {"precision", "TYPE", "float32 (default), bfloat16 or float16",
     [](Options& o, Text v) { o.precision = parse_precision(v); }},
    {"keep_float32", "NODE",
     "A node that stays float32 at any precision; NAME* names all that begin so",
     [](Options& o, Text v) { o.kept_in_float32.emplace_back(v); }, Repeats::as_list},
    {"cache", "DIR", "Where packed weights and tuning results are kept",
     [](Options& o, Text v) { o.cache_directory = v; }},
    {"entry", "NAME", "The graph to run, in a model with several",
     [](Options& o, Text v) { o.entry = v; }},
    {"max_shape", "NAME=SHAPE", "The largest shape of an input", &add_largest_shape,
     Repeats::for_each_tensor},
    {"max_extent", "NAME=N", "The largest extent that a run may count for a tensor",
     &add_largest_extent, Repeats::for_each_tensor},
    {"prepared_only", "on|off", "A run fails where it would have to compile or allocate",
     [](Options& o, Text v) { o.prepared_only = parse_switch(v); }},
    {"state", "OUT=IN", "Feeds an output to an input of the next run", &add_state,
     Repeats::for_each_tensor},
    {"deadline_ms", "N", "Cancels a run that takes longer",
     [](Options& o, Text v) { o.deadline_ms = parse_count(v); }},
    {"seed", "N", "Makes random operators repeat from session to session",
     [](Options& o, Text v) { o.seed = parse_unsigned(v, 0, UINT64_MAX); }},
    {"share_threads", "on|off", "Sessions with as many threads use the same ones, in turns",
     [](Options& o, Text v) { o.share_threads = parse_switch(v); }},
    {"cache_type", "TYPE", "How key-value caches are stored: float32, float16 or int8",
     [](Options& o, Text v) { o.cache_type = parse_cache_type(v); }},
    {"quantize_activations", "on|off", "Block-quantized weights multiply in integers",
     [](Options& o, Text v) { o.quantize_activations = parse_switch(v); }},

    {"kernels", "NAME", "Preferred kernels: reference, xnnpack, skiff or names with commas",
     [](Options& o, Text v) { o.kernels = parse_kernels(v); }},
    {"optimize", "on|off", "Fusion and layout passes",
     [](Options& o, Text v) { o.optimize = parse_switch(v); }},
    {"reuse_memory", "on|off", "Tensors share the arena's bytes",
     [](Options& o, Text v) { o.reuse_memory = parse_switch(v); }},
    {"time_steps", "on|off", "Measures each step of a run",
     [](Options& o, Text v) { o.time_steps = parse_switch(v); }},

    {"max_file_bytes", "BYTES", "Limit on the model's file",
     [](Options& o, Text v) { o.limits.file_bytes = parse_limit(v); }},
    {"max_nodes", "N", "Limit on a graph's nodes",
     [](Options& o, Text v) { o.limits.nodes = parse_count(v, 0, INT32_MAX); }},
    {"max_rank", "N", "Limit on a tensor's axes",
     [](Options& o, Text v) { o.limits.rank = parse_count(v, 0, kMaxRank); }},
    {"max_tensor_bytes", "BYTES", "Limit on one tensor",
     [](Options& o, Text v) { o.limits.tensor_bytes = parse_limit(v); }},
    {"max_arena_bytes", "BYTES", "Limit on the arena",
     [](Options& o, Text v) { o.limits.arena_bytes = parse_limit(v); }},
    {"max_weight_bytes", "BYTES", "Limit on packed weights and the kernels' tables",
     [](Options& o, Text v) { o.limits.weight_bytes = parse_limit(v); }},
    {"max_nesting_depth", "N", "Limit on graphs within graphs",
     [](Options& o, Text v) { o.limits.nesting_depth = parse_count(v, 0, kDeepestNesting); }},
    {"max_loop_iterations", "N", "Limit on a loop's iterations",
     [](Options& o, Text v) { o.limits.loop_iterations = parse_count(v); }},
    {"max_fold_work", "N", "Limit on the work of folding constants",
     [](Options& o, Text v) { o.limits.fold_work = parse_count(v); }},
};

const NamedOption& find_option(std::string_view name) {
  std::string known;
  for (const NamedOption& option : kOptions) {
    if (option.name == name) return option;
    known += text(known.empty() ? "" : ", ", option.name);
  }
  fail(Status::invalid_argument, "there is no option ", Quoted{name}, "; there are ", known);
}

Options with_values(Options options, const OptionValues& values) {
  for (const auto& [name, value] : values) set_option(options, name, value);
  return options;
}

bool load_alike(const Options& options, const Model& model) {
  const Options& loaded = model.options();
  const Policy policy = model.policy();
  return options.limits == loaded.limits &&
         options.policy_flags.value_or(policy.flags) == policy.flags &&
         options.workspace_limit.value_or(policy.workspace_limit) == policy.workspace_limit &&
         options.precision == loaded.precision && options.cache_directory == loaded.cache_directory;
}

}  // namespace

uint64_t parse_bytes(Text value, uint64_t high) {
  const Text digits = value.substr(0, value.find_first_not_of("0123456789"));
  const std::string unit = lower_case(value.substr(digits.size()));
  int shift = 0;
  if (unit == "k" || unit == "kib") shift = 10;
  if (unit == "m" || unit == "mib") shift = 20;
  if (unit == "g" || unit == "gib") shift = 30;
  require_argument(!digits.empty() && (unit.empty() || shift != 0), Quoted{value},
                   " is not a number of bytes such as 1048576, 512KiB or 2MiB");
  return parse_unsigned(digits, 0, high >> shift) << shift;
}

std::span<const NamedOption> named_options() { return kOptions; }

void set_option(Options& options, std::string_view name, std::string_view value) {
  const NamedOption& option = find_option(name);
  try {
    option.set(options, value);
  } catch (Error& error) {
    error.locate(text("option ", Quoted{name}));
    throw;
  }
}

void add_value(OptionValues& values, std::string_view name, std::string_view value) {
  Options trial;
  set_option(trial, name, value);
  const Repeats repeats = find_option(name).repeats;
  const auto tensor_of = [](Text setting) { return setting.substr(0, setting.rfind('=')); };
  values.emplace_back(name, value);
  const auto replaced = std::find_if(values.begin(), values.end() - 1, [&](const auto& earlier) {
    return earlier.first == name && (repeats != Repeats::as_list || earlier.second == value) &&
           (repeats != Repeats::for_each_tensor || tensor_of(earlier.second) == tensor_of(value));
  });
  if (replaced != values.end() - 1) values.erase(replaced);
}

Options model_options(const OptionValues& values) { return with_values({}, values); }

Options session_options(const Model& model, const OptionValues& values) {
  const Options options = with_values(model.options(), values);
  if (load_alike(options, model)) return options;
  const auto culprit = std::find_if(values.rbegin(), values.rend(), [&](const auto& value) {
    return !load_alike(with_values(model.options(), {value}), model);
  });
  fail(Status::invalid_argument, "option ", Quoted{culprit->first},
       " is read when the model is loaded, and a session cannot change it");
}

std::pair<std::string, Shape> parse_named_shape(std::string_view value) {
  const size_t equals = value.rfind('=');
  const bool named = equals != Text::npos;
  Text rest = named ? value.substr(equals + 1) : value;
  require_argument(rest.empty() || (rest.back() >= '0' && rest.back() <= '9'), Quoted{value},
                   " is not of the form NAME=1x3x224x224");
  Shape shape;
  while (!rest.empty()) shape.push_back(parse_count(take_word(rest, "xX,"), 0, kMaxExtent));
  return {std::string(value.substr(0, named ? equals : 0)), shape};
}

}  // namespace skiff
