// The arguments that the subcommands share, and the session that they describe.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "converter/convert.h"
#include "converter/inputs/input_file.h"
#include "platform/isa.h"
#include "runtime/passes/options.h"
#include "runtime/session/session.h"
#include "tools/commands/letterbox_report.h"
#include "tools/commands/shape_ranges.h"
#include "tools/support/flags.h"

namespace skiff {

struct ModelArguments {
  std::string path;
  Options options;
  NamedShapes shapes;
  std::optional<Isa> isa;

  // MODEL, --shape, --isa and a flag for every named option. A command that takes ranges in
  // --shape gives `ranges`, which gets every --shape; `shapes` gets those without a range.
  void declare(Flags& flags, std::vector<ShapeRange>* ranges = nullptr);

  // Has --isa take effect. open() does it too.
  void apply_isa() const;
  std::shared_ptr<const Model> open() const;
  // Gives the session the shapes of --shape.
  void apply_shapes(Session& session) const;
};

// The input that a --shape is for. The name may be empty where there is only one.
size_t input_of_shape(const Session& session, const std::string& name);

// Copies the tensors that there are into the session, and returns which those are.
std::vector<bool> set_inputs(Session& session,
                             const std::vector<std::optional<OwnedTensor>>& tensors);

struct InputArguments {
  std::vector<std::string> files;  // "[NAME=]FILE"
  InputOptions options;

  // --input and the flags for pictures and recordings.
  void declare(Flags& flags);

  // Fails on flags that do not go together.
  void check() const;

  // For a single run; see InputReader.
  std::vector<std::optional<OwnedTensor>> read(const Session& session) const;
  // Returns which inputs were given.
  std::vector<bool> apply(Session& session, Letterboxes& letterboxes) const;
};

// Reads the files of one run after another. The shapes that the session has at the start guide
// pictures, recordings and raw files; those of earlier runs do not.
class InputReader {
 public:
  InputReader(const Session& session, const InputArguments& arguments);

  // Where the FILE of "[NAME=]FILE" begins.
  size_t path_start(const std::string& argument) const;
  // Opens a file now, for all runs.
  void keep_open(const std::string& path);

  // A tensor for each of the session's inputs that a file is given for.
  std::vector<std::optional<OwnedTensor>> read(const std::vector<std::string>& files);
  // Of the last read().
  const Letterboxes& letterboxes() const { return letterboxes_; }

 private:
  struct Guide {
    Tensor input;
    bool is_binding;  // the shape is that of --shape
  };

  const Session& session_;
  const InputOptions& options_;
  std::vector<Guide> guides_;
  std::map<std::string, std::shared_ptr<InputFile>> kept_;
  std::set<std::string> notes_;  // that have been printed
  Letterboxes letterboxes_;
};

// A seeded stand-in for an input that was not given: floats in [0, 1), any 8-bit values, and ones
// for wider integers, which are usually indices or masks. An open batch is 1; any other open extent
// is an error.
OwnedTensor made_up_input(const Session& session, size_t index);
OwnedTensor made_up_input(const Session& session, size_t index, const Shape& shape);

}  // namespace skiff
