#include "tools/commands/model_arguments.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <random>

#include "converter/open_model.h"
#include "converter/text_lists.h"
#include "platform/cpu.h"
#include "platform/directory.h"
#include "runtime/api/lookup.h"
#include "runtime/api/named_options.h"
#include "tools/commands/printing.h"

namespace skiff {
namespace {

using Count = Flags::Count;

constexpr char kInputHelp[] = R"(
Input files:
  The content tells the format, except that a name in .bin or .raw means raw elements. So does a
  name without an extension, if its content is of no known format, or is of one that is not read
  and has exactly the input's size.
  .npy  Must have the input's type and shape. Any version, byte order and axis order is read.
  raw   The elements, row-major and little-endian. Their number settles one open extent.
  .npz  Each array goes to the input of its name, and arr_0, arr_1 and so on go in the model's
        order. A file with only arr_0 counts as a .npy file. NAME=FILE.npz takes only that input's
        array, or the file's only one. An array that is no input is an error while any input has
        no value, and is otherwise passed over. The file may be compressed. It may have 4,096
        members, and unpack to 256 MiB or 32 times its size, whichever is more.

Picture files (JPEG, PNG or BMP, of at most 2^28 pixels):
  The input's shape gives the size, the layout and the channels (1, 3 or 4). Where the size is open,
  the picture keeps its own. It is turned upright by the EXIF orientation of a JPEG or of a PNG's
  eXIf chunk, but not by one in XMP. Scaling is bilinear and antialiased, as in Pillow.
  The scale is 1/255 by default, or 1 if a mean or a deviation is above 1. A quantized input gets
  the resulting values quantized. Any of --scale, --mean and --std replaces the whole normalization
  in the model's metadata. With neither flags nor metadata, uint8 gets the pixels, and int8 the
  pixels less 128. Metadata does not apply to a uint8 input, and applies to another quantized one
  only where it changes a value by more than one level. Arrays and raw files are never normalized.
  A 16-bit PNG keeps its precision: its pixel is level / 257, so --scale 257 gives the levels.
  Without the three flags, an integer input of 16 bits or more gets the levels. Those above 32767
  are an error for int16, so give it --scale 1 or --scale 128.

Letterboxing:
  --letterbox makes the picture as large as fits, to the nearest pixel. An odd row or column of
  padding goes below or to the right. The padding is normalized as the pixels are. Where the model
  leaves both sides open, --shape gives the size. run, bench and inspect print the way back, which
  is picture_x = (x - offset_x) / scale_x, in pixels from the top left corner of the upright
  picture. Multiply a box that runs from 0 to 1 by the input's size first. In their JSON, and in
  the letterbox.json of run's --output-dir, the key letterbox lists input, picture_width,
  picture_height, scale_x, scale_y, offset_x and offset_y.

WAV files (8- to 32-bit PCM, floats, A-law or mu-law, of at most 2^28 samples):
  A float input gets PCM scaled to [-1, 1), a quantized one those values quantized, and an int16 one
  16-bit PCM. Time is the input's longest axis if that is longer than 8, or else its last open one.
  The channels are the other axis that is not 1, and an open first axis is a batch of 1. Another
  length needs --fit-length, and other channels need --channel. Nothing is resampled, and a rate
  other than the sample_rate in the model's metadata is an error. No spectrogram is computed.
)";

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

void set_fill(ImageOptions& image, const std::string& value) {
  for (const double level : parse_numbers(value)) {
    require_argument(level >= 0 && level <= 255 && level == std::floor(level), level,
                     " is not a whole number from 0 to 255");
    image.fill.push_back(static_cast<int>(level));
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
  flags.toggle("--letterbox", "Keeps the aspect ratio and pads, with the picture in the centre",
               image.letterbox);
  flags.toggle("--top-left", "Has --letterbox pad only below or to the right", image.top_left);
  add("--fill", "N[,N,N]", "The pixel level with which --letterbox pads (default 0; YOLO has 114)",
      [&image](Value value) { set_fill(image, value); });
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

void declare_audio_flags(Flags& flags, AudioOptions& audio) {
  flags.group("Recordings");
  const auto set_channel = [&audio](const std::string& value) {
    uint16_t number = 0;
    const auto [end, error] = std::from_chars(value.data(), value.data() + value.size(), number);
    require_argument(value == "mean" || (error == std::errc() && *end == '\0'), Quoted{value},
                     " is neither a channel's number nor mean");
    audio.channel = value == "mean" ? AudioOptions::kMean : number;
  };
  flags.value("--channel", "N|mean", "Takes one channel, counted from 0, or the mean of all",
              set_channel, Count::optional);
  flags.toggle("--fit-length", "Cuts the end, or pads it with silence, to the input's length",
               audio.fit_length);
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
  if (!found && equals != std::string::npos && !exists(argument)) {
    return find_input(session, argument.substr(0, equals));
  }
  return found;
}

// The input's own name may hold '='; a signature's name for it ends at the first.
size_t start_of_path(const Session& session, size_t index, const std::string& argument) {
  const std::string& name = session.declared_input(index).name;
  return argument.find('=', argument.starts_with(name + '=') ? name.size() : 0) + 1;
}

// By input. Those that a .npz file feeds share it.
using Files = std::vector<std::shared_ptr<InputFile>>;

void give(Files& files, const Session& session, size_t index, std::shared_ptr<InputFile> file) {
  require_argument(!files[index], "input ", Quoted{session.declared_input(index).name},
                   " is given twice");
  files[index] = std::move(file);
}

void give_arrays(Files& files, const Session& session, const std::shared_ptr<InputFile>& archive) {
  for (size_t index = 0; index < files.size(); ++index) {
    if (archive->array_for(session, index)) give(files, session, index, archive);
  }
}

// A .npz file of one unnamed array is as a .npy file.
bool names_its_inputs(const InputFile& file, const Session& session) {
  if (file.arrays() != std::vector<std::string>{"arr_0"}) return !file.arrays().empty();
  for (size_t index = 0; index < session.input_count(); ++index) {
    if (session.declared_input(index).name == "arr_0") return true;
  }
  return false;
}

void note_other_name(const InputFile& file, const Session& session, size_t index) {
  if (file.arrays().size() == 1 && names_its_inputs(file, session) &&
      !file.array_for(session, index) && file.spare_arrays(session).empty()) {
    print_note("array ", file.listed_arrays(), " of ", Quoted{file.path()},
               " is named for another input, but is given to ",
               Quoted{session.declared_input(index).name});
  }
}

// The state is passed over, unless there is a file for every input.
void give_in_order(Files& files, const Session& session, const Files& unnamed) {
  const size_t count = files.size() -
                       static_cast<size_t>(std::count(files.begin(), files.end(), nullptr)) +
                       unnamed.size();
  const auto is_taken = [&](size_t index) {
    return files[index] || (session.is_state(index) && count < files.size());
  };
  size_t vacant = 0;
  for (const std::shared_ptr<InputFile>& file : unnamed) {
    while (vacant < files.size() && is_taken(vacant)) ++vacant;
    require_argument(vacant < files.size(), count, " inputs are given, but the model has ",
                     files.size(), count < files.size() ? ", its state included" : "");
    files[vacant] = file;
  }
}

Files files_by_input(const Session& session, const std::vector<std::string>& arguments,
                     const std::map<std::string, std::shared_ptr<InputFile>>& kept) {
  const auto open = [&](const std::string& path) {
    return kept.contains(path) ? kept.at(path) : std::make_shared<InputFile>(path);
  };
  Files files(session.input_count()), unnamed;
  std::vector<std::string> spare_arrays;
  for (const std::string& argument : arguments) {
    if (const std::optional<size_t> index = named_input(session, argument)) {
      give(files, session, *index, open(argument.substr(start_of_path(session, *index, argument))));
      note_other_name(*files[*index], session, *index);
    } else if (auto file = open(argument); !names_its_inputs(*file, session)) {
      unnamed.push_back(std::move(file));
    } else {
      give_arrays(files, session, file);
      for (const std::string& name : file->spare_arrays(session)) {
        spare_arrays.push_back(text("array ", Quoted{name}, " of ", Quoted{argument}));
      }
    }
  }
  give_in_order(files, session, unnamed);
  // While an input has no value, a spare array may be a misspelling of it.
  const auto missing =
      static_cast<size_t>(std::find(files.begin(), files.end(), nullptr) - files.begin());
  for (const std::string& array : spare_arrays) {
    if (missing < files.size()) {
      fail(Status::invalid_argument, array, " is no input of the model, and input ",
           Quoted{session.declared_input(missing).name},
           " is not given; name the arrays as the inputs");
    }
    print_note(array, " is no input of the model, and is not read");
  }
  return files;
}

}  // namespace

void ModelArguments::declare(Flags& flags, std::vector<ShapeRange>* ranges) {
  flags.group("Model");
  flags.text("MODEL", "FILE", "A .ms, .onnx or .tflite file", path, Count::required);
  const auto add_shape = [this, ranges](const std::string& value) {
    const ShapeRange range = parse_shape_range(value);
    require_argument(ranges != nullptr || !range.changes(), Quoted{value},
                     " has a range, which only bench takes");
    if (!range.changes()) shapes.emplace_back(range.name, range.largest());
    if (ranges != nullptr) ranges->push_back(range);
  };
  flags.value("--shape", ranges != nullptr ? "NAME=1x5..60" : "NAME=1x3x224x224",
              ranges != nullptr ? "An input's shape; each run draws from LOW..HIGH[:STEP]"
                                : "An input's shape, where the model leaves it open",
              add_shape, Count::repeated);
  const auto set_isa = [this](const std::string& value) { isa = parse_isa(value); };
  flags.value("--isa", "NAME",
              "At most portable, avx2, avxvnni, avx512, avx512vnni, neon, neondot or neoni8mm",
              set_isa, Count::optional);
  for (const NamedOption& option : named_options()) {
    std::string name = text("--", option.name);
    if (name == "--time_steps") continue;  // bench has --profile
    std::replace(name.begin(), name.end(), '_', '-');
    const bool repeats = option.repeats != NamedOption::Repeats::no;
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
    session.set_input_shape(input_of_shape(session, name), shape);
  }
}

size_t input_of_shape(const Session& session, const std::string& name) {
  require_argument(!name.empty() || session.input_count() == 1,
                   "the model has several inputs, so --shape needs a name: NAME=1x3x224x224");
  return name.empty() ? 0 : find_input(session, name);
}

void InputArguments::declare(Flags& flags) {
  flags.list("-i,--input", "[NAME=]FILE",
             "A .npy, .npz or raw .bin file, a picture or a WAV, or for run a folder of them; "
             "without names in the model's order",
             files);
  declare_image_flags(flags, options.image);
  declare_audio_flags(flags, options.audio);
  flags.footer(kInputHelp);
}

void InputArguments::check() const {
  const ImageOptions& image = options.image;
  require_argument(image.letterbox || image.fill.empty(), "--fill needs --letterbox");
  require_argument(image.letterbox || !image.top_left, "--top-left needs --letterbox");
  require_argument(
      !image.letterbox || !(image.crop || image.shorter_side != 0 || image.width != 0),
      "--letterbox keeps the whole picture, so it does not go with --crop or --resize; "
      "--shape gives the size where the model leaves it open");
}

std::vector<std::optional<OwnedTensor>> InputArguments::read(const Session& session) const {
  return InputReader(session, *this).read(files);
}

std::vector<bool> InputArguments::apply(Session& session, Letterboxes& letterboxes) const {
  InputReader reader(session, *this);
  const std::vector<std::optional<OwnedTensor>> tensors = reader.read(files);
  letterboxes = reader.letterboxes();
  return set_inputs(session, tensors);
}

InputReader::InputReader(const Session& session, const InputArguments& arguments)
    : session_(session), options_(arguments.options) {
  arguments.check();
  for (size_t index = 0; index < session.input_count(); ++index) {
    Tensor input = session.declared_input(index);
    const Shape* shape = session.input_shape(index);
    const bool chosen = shape != nullptr && !(input.has_shape && input.shape == *shape);
    if (chosen) {
      input.shape = *shape;
      input.has_shape = true;
    }
    // A largest shape is only a bound, which the session checks.
    const bool is_binding = chosen && session.largest_input_shape(index) != input.shape;
    guides_.push_back({std::move(input), is_binding});
  }
}

size_t InputReader::path_start(const std::string& argument) const {
  const std::optional<size_t> index = named_input(session_, argument);
  return index ? start_of_path(session_, *index, argument) : 0;
}

void InputReader::keep_open(const std::string& path) {
  if (!kept_.contains(path)) kept_.emplace(path, std::make_shared<InputFile>(path));
}

std::vector<std::optional<OwnedTensor>> InputReader::read(const std::vector<std::string>& files) {
  const Files sources = files_by_input(session_, files, kept_);
  const auto note_once = [&](const auto&... parts) {
    if (notes_.insert(text(parts...)).second) print_note(parts...);
  };
  letterboxes_.clear();
  std::vector<std::optional<OwnedTensor>> tensors(sources.size());
  for (size_t index = 0; index < sources.size(); ++index) {
    if (!sources[index]) continue;
    const Tensor& input = guides_[index].input;
    InputFile& file = *sources[index];
    tensors[index] = file.read(session_, index, input, options_);
    if (file.unchecked_sample_rate() != 0) {
      note_once(Quoted{file.path()}, " is given at its own ", file.unchecked_sample_rate(),
                " Hz; the model does not state its sample rate");
    }
    if (!file.normalization_note().empty())
      note_once("input ", Quoted{input.name}, " ", file.normalization_note());
    if (file.letterbox()) letterboxes_.push_back({input.name, *file.letterbox()});
    require_argument(!guides_[index].is_binding || tensors[index]->shape == input.shape, "input ",
                     Quoted{input.name}, " is ", tensors[index]->shape, ", but --shape says ",
                     input.shape);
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
  return made_up_input(session, index, shape);
}

OwnedTensor made_up_input(const Session& session, size_t index, const Shape& shape) {
  const Tensor& declared = session.declared_input(index);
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
