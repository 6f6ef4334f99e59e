#include <algorithm>
#include <cstdio>

#include "converter/inputs/npy.h"
#include "platform/clock.h"
#include "platform/directory.h"
#include "tools/commands/labels.h"
#include "tools/commands/model_arguments.h"
#include "tools/commands/printing.h"

namespace skiff {
namespace {

// A tensor's name, as part of a file's name in one folder.
std::string file_name_part(std::string name) {
  constexpr size_t kLongest = 200;
  size_t length = std::min(name.size(), kLongest);
  while (length > 0 && (name[length] & 0xc0) == 0x80) --length;  // cut between characters
  name.resize(length);
  const auto is_unsafe = [](unsigned char c) {
    return c == '/' || c == '\\' || c < ' ' || c == 127;
  };
  std::replace_if(name.begin(), name.end(), is_unsafe, '_');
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

class RunCommand : public Subcommand {
 public:
  void declare(Flags& flags) override {
    flags.text("-o,--output-dir", "DIR", "Writes each output as DIR/<index>-<name>.npy", folder_);
    flags.text("--labels", "FILE", "Prints the best classes by these names", labels_);
    flags.number("--top", "How many classes (default 5)", top_, 1, INT32_MAX);
    inputs_.declare(flags);
    model_.declare(flags);
  }

  void run() override {
    const LabelFile labels = labels_.empty() ? LabelFile() : read_labels(labels_);
    Session session(model_.open(), model_.options);
    model_.apply_shapes(session);
    const std::vector<bool> given = inputs_.apply(session);
    for (size_t index = 0; index < given.size(); ++index) {
      const Tensor& input = session.declared_input(index);
      require_argument(given[index] || session.is_state(index), "input ", Quoted{input.name}, " (",
                       input.type, input.has_shape ? text(" ", input.shape) : "",
                       ") is missing; give it with --input");
    }
    session.prepare();
    const double start = monotonic_seconds();
    session.run();
    const double milliseconds = (monotonic_seconds() - start) * 1e3;

    std::string report;
    session.plan()->report(report);
    write_out(report);
    if (!folder_.empty()) save_outputs(session);
    if (labels_.empty()) {
      print_outputs(session);
    } else {
      print_top_classes(session, labels, top_);
    }
    print_line("ran in ", with_decimals(milliseconds, 3), " ms with an arena of ",
               readable_bytes(session.plan()->memory().arena_bytes));
  }

 private:
  static void print_outputs(const Session& session) {
    for (size_t index = 0; index < session.output_count(); ++index) {
      const TensorView output = session.output(index);
      print_line("output ", index, " ", Quoted{session.declared_output(index).name}, ": ",
                 session.was_produced(index)
                     ? text(output.type, " ", output.shape, first_elements(output))
                     : "not produced");
    }
  }

  void save_outputs(const Session& session) const {
    make_directories(folder_);
    for (size_t index = 0; index < session.output_count(); ++index) {
      const std::string path = text(folder_, "/", index, "-",
                                    file_name_part(session.declared_output(index).name), ".npy");
      if (session.was_produced(index)) {
        write_npy(path, session.output(index));
      } else {
        std::remove(path.c_str());  // an earlier run's would pass for this one's
      }
    }
  }

  ModelArguments model_;
  InputArguments inputs_;
  std::string folder_;
  std::string labels_;
  int64_t top_ = 5;
};

}  // namespace

SubcommandDef run_subcommand() {
  return {"run", "Runs a model once", &make_subcommand<RunCommand>};
}

}  // namespace skiff
