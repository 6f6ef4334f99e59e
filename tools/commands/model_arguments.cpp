#include "tools/commands/model_arguments.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <random>

#include "converter/inputs/input_file.h"
#include "converter/open_model.h"
#include "platform/cpu.h"
#include "runtime/api/lookup.h"
#include "runtime/api/named_options.h"

namespace skiff {
namespace {

using Count = Flags::Count;

// Numbers between commas, each of which may be a fraction such as 1/255.
std::vector<double> parse_numbers(const std::string& value) {
  std::vector<double> numbers;
  for (const char* next = value.c_str();;) {
    char* end = nullptr;
    double number = std::strtod(next, &end);
    if (end != next && *end == '/') number /= std::strtod(end + 1, &end);
    require_argument(end != next && std::isfinite(number) && (*end == ',' || *end == '\0'),
                     Quoted{value}, " is not a number, or numbers with commas between them");
    numbers.push_back(number);
    if (*end == '\0') return numbers;
    next = end + 1;
  }
}

void set_resize(ImageOptions& image, const std::string& value) {
  const Shape size = parse_named_shape(value).second;
  require_argument((size.rank() == 1 || size.rank() == 2) && size.elements() != 0, Quoted{value},
                   " is neither a size such as 256 nor one such as 320x240");
  if (size.rank() == 1) {
    image.shorter_side = size[0];
  } else {
    image.width = size[0];
    image.height = size[1];
  }
}

// Names and paths may both hold "=", so the model's own names decide.
std::optional<size_t> named_input(const Session& session, const std::string& argument) {
  std::optional<size_t> found;
  for (size_t index = 0; index < session.input_count(); ++index) {
    const std::string& name = session.declared_input(index).name;
    const bool longer = !found || name.size() > session.declared_input(*found).name.size();
    if (longer && argument.starts_with(name + '=')) found = index;
  }
  const size_t equals = argument.find('=');
  if (!found && equals != std::string::npos && access(argument.c_str(), F_OK) != 0) {
    return find_input(session, argument.substr(0, equals));
  }
  return found;
}

std::vector<std::optional<std::string>> paths_by_input(const Session& session,
                                                       const std::vector<std::string>& arguments) {
  std::vector<std::optional<std::string>> paths(session.input_count());
  std::vector<std::string> unnamed;
  for (const std::string& argument : arguments) {
    const std::optional<size_t> index = named_input(session, argument);
    if (!index) {
      unnamed.push_back(argument);
      continue;
    }
    const std::string& name = session.declared_input(*index).name;
    require_argument(!paths[*index], "input ", Quoted{name}, " is given twice");
    // The input's own name may hold '='; a signature's name for it ends at the first.
    paths[*index] =
        argument.substr(argument.find('=', argument.starts_with(name + '=') ? name.size() : 0) + 1);
  }
  // The state is passed over, unless there is a file for every input.
  const auto is_taken = [&](size_t index) {
    return paths[index] || (session.is_state(index) && arguments.size() < paths.size());
  };
  size_t vacant = 0;
  for (const std::string& path : unnamed) {
    while (vacant < paths.size() && is_taken(vacant)) ++vacant;
    require_argument(vacant < paths.size(), arguments.size(),
                     " inputs are given, but the model has ", paths.size(),
                     arguments.size() < paths.size() ? ", its state included" : "");
    paths[vacant] = path;
  }
  return paths;
}

}  // namespace

void ModelArguments::declare(Flags& flags) {
  flags.group("Model");
  flags.text("MODEL", "FILE", "A .ms, .onnx or .tflite file", path, Count::required);
  const auto add_shape = [this](const std::string& value) {
    shapes.push_back(parse_named_shape(value));
  };
  flags.value("--shape", "NAME=1x3x224x224", "An input's shape, where the model leaves it open",
              add_shape, Count::repeated);
  const auto set_isa = [this](const std::string& value) { isa = parse_isa(value); };
  flags.value("--isa", "NAME", "At most portable, avx2, avx512, avx512vnni, neon or neondot",
              set_isa, Count::optional);
  for (const NamedOption& option : named_options()) {
    std::string name = text("--", option.name);
    if (name == "--time_steps") continue;  // bench has --profile
    std::replace(name.begin(), name.end(), '_', '-');
    const bool repeats = std::string_view(option.form).find('=') != std::string_view::npos;
    flags.group(name.starts_with("--max-") && !repeats ? "Limits" : "Model");
    const auto set = [this, &option](const std::string& value) { option.set(options, value); };
    flags.value(name, option.form, option.help, set, repeats ? Count::repeated : Count::optional);
  }
}

void ModelArguments::apply_isa() const {
  if (isa) cap_isa(*isa);
}

std::shared_ptr<const Model> ModelArguments::open() const {
  apply_isa();
  return open_model(path, options);
}

void ModelArguments::apply_shapes(Session& session) const {
  for (const auto& [name, shape] : shapes) {
    require_argument(!name.empty() || session.input_count() == 1,
                     "the model has several inputs, so --shape needs a name: NAME=1x3x224x224");
    session.set_input_shape(name.empty() ? 0 : find_input(session, name), shape);
  }
}

void declare_image_flags(Flags& flags, ImageOptions& image) {
  using Value = const std::string&;
  flags.group("Pictures");
  const auto add = [&](const char* names, const char* form, const char* help, Flags::Take take) {
    flags.value(names, form, help, std::move(take), Count::optional);
  };
  add("--resize", "N|WxH", "Scales the shorter side to N, or all to WxH, then crops the centre",
      [&image](Value value) { set_resize(image, value); });
  flags.toggle("--crop", "Keeps the aspect ratio and crops, instead of stretching", image.crop);
  add("--scale", "X", "value = (pixel * scale - mean) / deviation; by default 1/255",
      [&image](Value value) {
        const std::vector<double> numbers = parse_numbers(value);
        require_argument(numbers.size() == 1, "the scale is one number");
        image.scale = numbers[0];
      });
  add("--mean", "X[,X,X]", "One, or one for each channel; above 1 it counts pixel levels",
      [&image](Value value) { image.mean = parse_numbers(value); });
  add("--std,--deviation", "X[,X,X]", "Likewise", [&image](Value value) {
    image.deviation = parse_numbers(value);
    require_argument(std::count(image.deviation.begin(), image.deviation.end(), 0) == 0,
                     "a deviation cannot be 0");
  });
  flags.toggle("--bgr", "Blue first", image.bgr);
  flags.toggle("--grey,--gray", "Grey in every channel", image.grey);
  add("--layout", "nchw|nhwc", "Where the input's shape does not tell", [&image](Value value) {
    image.channels_first = value == "nchw" || value == "NCHW";
    require_argument(*image.channels_first || value == "nhwc" || value == "NHWC", Quoted{value},
                     " is neither nchw nor nhwc");
  });
}

void InputArguments::declare(Flags& flags) {
  flags.list("-i,--input", "[NAME=]FILE",
             "A .npy file, raw .bin or a picture; without names in the model's order", files);
  declare_image_flags(flags, image);
}

std::vector<std::optional<OwnedTensor>> InputArguments::read(const Session& session) const {
  const std::vector<std::optional<std::string>> paths = paths_by_input(session, files);
  std::vector<std::optional<OwnedTensor>> tensors(paths.size());
  for (size_t index = 0; index < paths.size(); ++index) {
    if (!paths[index]) continue;
    Tensor input = session.declared_input(index);
    const Shape* shape = session.input_shape(index);
    const bool chosen = shape != nullptr && !(input.has_shape && input.shape == *shape);
    if (chosen) {
      input.shape = *shape;
      input.has_shape = true;
    }
    tensors[index] = read_input_file(*paths[index], input, image);
    require_argument(!chosen || tensors[index]->shape == input.shape, "input ", Quoted{input.name},
                     " is ", tensors[index]->shape, ", but --shape says ", input.shape);
  }
  return tensors;
}

std::vector<bool> set_inputs(Session& session,
                             const std::vector<std::optional<OwnedTensor>>& tensors) {
  std::vector<bool> given;
  for (const std::optional<OwnedTensor>& tensor : tensors) {
    if (tensor) session.set_input(given.size(), *tensor);
    given.push_back(tensor.has_value());
  }
  return given;
}

OwnedTensor made_up_input(const Session& session, size_t index) {
  const Tensor& declared = session.declared_input(index);
  const Shape* known = session.input_shape(index);
  Shape shape = known != nullptr ? *known : declared.shape;
  if (!shape.empty() && shape[0] == kUnknownExtent) shape[0] = 1;
  require_argument((known != nullptr || declared.has_shape) &&
                       std::count(shape.begin(), shape.end(), kUnknownExtent) == 0,
                   "the model leaves the shape of input ", Quoted{declared.name}, " open",
                   declared.has_shape ? text(" (", declared.shape, ")") : "",
                   "; give it with --shape NAME=1x3x224x224 or --input");
  OwnedTensor tensor(declared.type, shape);
  std::minstd_rand random(static_cast<unsigned>(index) + 1);
  const bool is_byte = declared.type == DType::i8 || declared.type == DType::u8;
  for (int64_t i = 0, count = tensor.elements(); i < count; ++i) {
    if (is_float(declared.type)) {
      tensor.set_real(i, static_cast<double>(random() % 4096) / 4096);
    } else {
      tensor.set_integer(i, is_byte ? static_cast<int64_t>(random() % 256) : 1);
    }
  }
  return tensor;
}

}  // namespace skiff
