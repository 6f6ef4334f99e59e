#include <algorithm>
#include <cstdio>
#include <filesystem>

#include "converter/inputs/npy.h"
#include "converter/text_lists.h"
#include "platform/clock.h"
#include "platform/directory.h"
#include "platform/file.h"
#include "tools/commands/input_folders.h"
#include "tools/commands/labels.h"
#include "tools/commands/model_arguments.h"
#include "tools/commands/picture_output.h"
#include "tools/commands/printing.h"

namespace skiff {
namespace {

constexpr char kHelp[] = R"(
Folders:
  With --input [NAME=]FOLDER the model runs on every file in and below the folder, in the order of
  their names. Links are followed. Hidden files, Thumbs.db, desktop.ini and an output folder within
  it are passed over. Each file starts from a fresh state, and may have its own size. Folders for
  several inputs are paired in that order, and a plain file beside them serves every run. If a file
  fails, the others still run, and the exit status is 1.

Output files:
  In a file's name, _ replaces slashes and control characters, and on Windows also : * ? " < > |.
  An output is a picture if it has at least 5 pixels a side, and 1, 3 or 4 channels, first or last,
  or no axis for them. It is written in 8 bits, and --bgr holds for it too. Without --output-range,
  black and white are the first of these that fits, which can differ between a folder's files:
  - The ends of the type, for uint8 or int8 that is not quantized.
  - 0 and 1, -1 and 1, or 0 and 255, if the values lie within them, give or take a quarter of that
    span. For the last, they must also reach 32.
  - The least and the greatest finite value.

Label files:
  --labels names the best classes of the first output that has a score for each label, in at most
  16 rows. Quantized scores are shown as real values, and scores outside [0, 1] with their softmax.
  Without the flag, labels in the model's metadata are used. The file is UTF-8, and holds one of:
  - A name on each line, perhaps in quotes or behind its number: cat, "bear, brown" or 7 cat.
  - CSV with a column of class numbers, parted by commas, semicolons or tabs, perhaps below a title.
    A heading such as name, label or display_name picks the names. Else all other columns do.
  - CSV with such a heading and no numbers, in the order of the classes, or all names in one row.
  - A JSON list, an object keyed by number, or a config.json with id2label.
  Of several columns of numbers, class_id, class or label goes before id or index, and those before
  any other. Two of equal standing that order the classes differently are an error. An id column
  without numbers is passed over, as is a category, class or label column in which over 1% of the
  names repeat. A name cannot span lines. A file that could be a table or a list is a table if that
  fits an output. A list keeps its lines as they are, unless a line is one quoted name, or the list
  fits only without the commas that fill a spreadsheet's rows.
  A leading "background" that the model lacks is skipped, as is a heading, and 1000 names serve 1001
  classes. Any other count is an error.
)";

// A tensor's name, as part of a file's name in one folder.
std::string file_name_part(std::string name) {
  constexpr size_t kLongest = 200;
  size_t length = std::min(name.size(), kLongest);
  while (length > 0 && (name[length] & 0xc0) == 0x80) --length;  // cut between characters
  name.resize(length);
  // Windows forbids more, and would take the "0" of "output:0" for a hidden stream of a file.
  constexpr bool kIsWindows = std::filesystem::path::preferred_separator == '\\';
  constexpr std::string_view kForbidden = kIsWindows ? "/\\:*?\"<>|" : "/\\";
  for (size_t at = 0; at < name.size(); ++at) {
    const auto byte = static_cast<unsigned char>(name[at]);
    if (byte == 0xc2 && (name[at + 1] & 0xe0) == 0x80) {  // the controls U+0080 to U+009F
      name.replace(at, 2, 1, '_');
    } else if (byte < ' ' || byte == 127 || kForbidden.find(name[at]) != std::string_view::npos) {
      name[at] = '_';
    }
  }
  return name;
}

std::string first_elements(const TensorView& view) {
  constexpr int64_t kShown = 10;
  std::string shown;
  for (int64_t i = 0; i < std::min(view.elements(), kShown); ++i) {
    if (view.type == DType::u64) {
      shown += text(" ", static_cast<uint64_t>(view.integer(i)));
    } else {
      shown += is_float(view.type) ? text(" ", view.real(i)) : text(" ", view.integer(i));
    }
  }
  return view.elements() > kShown ? shown + " ..." : shown;
}

ValueRange parse_range(const std::string& value) {
  const std::vector<double> ends = parse_numbers(value);
  require_argument(ends.size() == 2 && ends[0] != ends[1], Quoted{value},
                   " is not two different numbers, such as 0,1");
  return {ends[0], ends[1]};
}

// Without its extension.
std::string output_path(const std::string& folder, const Session& session, size_t index) {
  return text(folder, "/", index, "-", file_name_part(session.declared_output(index).name));
}

class RunCommand : public Subcommand {
 public:
  void declare(Flags& flags) override {
    flags.text("-o,--output-dir", "DIR",
               "Writes each output as DIR/<index>-<name>.npy; for a folder, in DIR/<file>/",
               folder_);
    flags.toggle("--output-pictures", "Also writes each output of a picture's shape there, as .png",
                 writes_pictures_);
    flags.value(
        "--output-range", "BLACK,WHITE", "Of such a picture's values; by default found from them",
        [this](const std::string& value) { range_ = parse_range(value); }, Flags::Count::optional);
    flags.text("--labels", "FILE", "Prints the best classes by these names", labels_path_);
    flags.number("--top", "How many classes (default 5)", top_, 1, INT32_MAX);
    flags.footer(kHelp);
    inputs_.declare(flags);
    model_.declare(flags);
  }

  void run() override {
    require_argument(!writes_pictures_ || !folder_.empty(), "--output-pictures needs --output-dir");
    require_argument(writes_pictures_ || !range_, "--output-range needs --output-pictures");
    if (!labels_path_.empty()) labels_ = read_labels(labels_path_);
    Session session(model_.open(), model_.options);
    model_.apply_shapes(session);
    InputReader reader(session, inputs_);
    const std::vector<FolderRun> runs = runs_of_folders(reader, inputs_.files, folder_);
    if (!runs.empty()) return run_each(session, reader, runs);
    const double milliseconds = run_on(session, reader.read(inputs_.files));
    give_results(session, reader.letterboxes(), folder_, milliseconds);
  }

 private:
  // Returns the milliseconds.
  static double run_on(Session& session, const std::vector<std::optional<OwnedTensor>>& tensors) {
    const std::vector<bool> given = set_inputs(session, tensors);
    for (size_t index = 0; index < given.size(); ++index) {
      const Tensor& input = session.declared_input(index);
      require_argument(given[index] || session.is_state(index), "input ", Quoted{input.name}, " (",
                       input.type, input.has_shape ? text(" ", input.shape) : "",
                       ") is missing; give it with --input");
    }
    session.prepare();
    const double start = monotonic_seconds();
    session.run();
    return (monotonic_seconds() - start) * 1e3;
  }

  // A stray file does not cost the results of the others. A failure to write does end the command.
  void run_each(Session& session, InputReader& reader, const std::vector<FolderRun>& runs) const {
    size_t failures = 0;
    for (const FolderRun& run : runs) {
      print_line("file ", Quoted{run.name});
      std::fflush(stdout);  // so that notes and errors come behind it
      const std::string folder = folder_.empty() ? "" : text(folder_, "/", run.name);
      double milliseconds = 0;
      try {
        if (&run != &runs.front()) session.reset_state();
        milliseconds = run_on(session, reader.read(run.arguments));
      } catch (const Error& error) {
        std::fputs(text("error: ", Quoted{run.name}, ": ", error.what(), "\n").c_str(), stderr);
        ++failures;
        if (!folder.empty()) remove_results(session, folder);
        continue;
      }
      give_results(session, reader.letterboxes(), folder, milliseconds);
    }
    require_argument(failures == 0, failures, " of ", runs.size(), " files failed");
  }

  void give_results(const Session& session, const Letterboxes& letterboxes,
                    const std::string& folder, double milliseconds) const {
    std::string report;
    session.plan()->report(report);
    write_out(report);
    print_letterboxes(letterboxes);
    if (!folder.empty()) {
      save_outputs(session, folder);
      save_letterboxes(letterboxes, folder);
    }
    if (writes_pictures_) save_pictures(session, folder);
    if (labels_path_.empty()) {
      print_outputs(session);
    } else {
      print_top_classes(session, labels_, top_);
    }
    print_line("ran in ", with_decimals(milliseconds, 3), " ms with an arena of ",
               readable_bytes(session.plan()->memory().arena_bytes));
  }

  void print_outputs(const Session& session) const {
    for (size_t index = 0; index < session.output_count(); ++index) {
      const TensorView output = session.output(index);
      print_line("output ", index, " ", Quoted{session.declared_output(index).name}, ": ",
                 session.was_produced(index)
                     ? text(output.type, " ", output.shape, first_elements(output))
                     : "not produced");
      if (session.was_produced(index)) print_stated_labels(session, index, top_);
    }
  }

  // An earlier run's would pass for this one's.
  void remove_output(const std::string& path) const {
    remove_file(path + ".npy");
    if (writes_pictures_) remove_file(path + ".png");
  }

  void remove_results(const Session& session, const std::string& folder) const {
    for (size_t index = 0; index < session.output_count(); ++index)
      remove_output(output_path(folder, session, index));
    save_letterboxes({}, folder);
  }

  void save_outputs(const Session& session, const std::string& folder) const {
    make_directories(folder);
    for (size_t index = 0; index < session.output_count(); ++index) {
      const std::string path = output_path(folder, session, index);
      if (session.was_produced(index)) {
        write_npy(path + ".npy", session.output(index));
      } else {
        remove_output(path);
      }
    }
  }

  static void save_letterboxes(const Letterboxes& letterboxes, const std::string& folder) {
    const std::string path = folder + "/letterbox.json";
    if (letterboxes.empty()) {
      remove_file(path);  // an earlier run's would misplace this one's boxes
      return;
    }
    Json report = Json::object();
    add_letterboxes(report, letterboxes);
    const std::string json = report.dump();
    write_file(path, Blob{reinterpret_cast<const std::byte*>(json.data()), json.size()});
  }

  void save_pictures(const Session& session, const std::string& folder) const {
    bool has_any = false;
    for (size_t index = 0; index < session.output_count(); ++index) {
      const std::string path = output_path(folder, session, index) + ".png";
      const TensorView output = session.output(index);
      if (!session.was_produced(index) || !is_picture_shape(output.shape)) {
        remove_file(path);
        continue;
      }
      const ValueRange range =
          write_picture(path, output, session.declared_output(index).quantization, range_,
                        inputs_.options.image.bgr);
      print_line("wrote ", Quoted{path}, " with black at ", range.black, " and white at ",
                 range.white);
      has_any = true;
    }
    if (!has_any) print_warning("no output has the shape of one picture with 1, 3 or 4 channels");
  }

  ModelArguments model_;
  InputArguments inputs_;
  std::string folder_;
  bool writes_pictures_ = false;
  std::optional<ValueRange> range_;
  std::string labels_path_;
  LabelFile labels_;
  int64_t top_ = 5;
};

}  // namespace

SubcommandDef run_subcommand() {
  return {"run", "Runs a model once, or on each file of a folder", &make_subcommand<RunCommand>};
}

}  // namespace skiff
