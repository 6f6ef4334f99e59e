// The native half of the Python package: the C API, the converter and the command. skiff/ gives
// them their public form, and has one thread at a time use a session.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <filesystem>

#include "bindings/python/gil.h"
#include "bindings/python/onnx_header.h"
#include "bindings/python/operators.h"
#include "bindings/python/status.h"
#include "bindings/python/tflite_file.h"
#include "converter/convert.h"
#include "converter/open_model.h"
#include "platform/file.h"
#include "platform/paths.h"
#include "runtime/api/c_api.h"
#include "runtime/api/lookup.h"
#include "runtime/api/named_options.h"
#include "runtime/generate/generator.h"
#include "runtime/session/blame.h"
#include "tools/commands/command_line.h"
#include "tools/commands/model_folder.h"

namespace nb = nanobind;

namespace skiff {
namespace {

using Strings = std::vector<std::string>;
using InputArray = nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>;
using Inputs = std::vector<std::optional<InputArray>>;
using OutputArray = nb::ndarray<nb::c_contig, nb::device::cpu>;
using Destinations = std::vector<std::optional<OutputArray>>;

using WithoutGil = nb::call_guard<GilReleased>;

// A name from a model may be any bytes.
nb::object lenient_str(std::string_view value) {
  return nb::steal(PyUnicode_DecodeUTF8(value.data(), std::ssize(value), "backslashreplace"));
}

void raise_error(const std::exception_ptr& thrown, void*) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    if (error.status() == Status::cancelled && raise_interruption()) return;
    const char* status = skiff_status_name(static_cast<skiff_status>(error.status()));
    const nb::module_ errors = nb::module_::import_("skiff._errors");
    nb::object type = errors.attr("BY_STATUS")[status];
    if (dynamic_cast<const InputMismatch*>(&error) != nullptr) type = errors.attr("InputMismatch");
    PyErr_SetObject(type.ptr(), lenient_str(error.what()).ptr());
  }
}

struct PythonModel {
  std::shared_ptr<const Model> model;
  OnnxHeader header;
};

PythonModel load_file(const nb::bytes& path, const OptionValues& settings,
                      const PythonOperators& operators) {
  const char* name = path.c_str();
  const GilReleased unlocked;
  PythonModel loaded{open_model(name, with_operators(model_options(settings), operators)), {}};
  // A pipe cannot be read twice.
  std::error_code ignored;
  if (std::filesystem::is_regular_file(to_path(name), ignored))
    loaded.header = read_onnx_header(map_file(name));
  return loaded;
}

// `folder` has an ONNX model's external data and ends in a slash, or is empty.
PythonModel load_bytes(const InputArray& bytes, const nb::bytes& folder,
                       const OptionValues& settings, const PythonOperators& operators) {
  const char* folder_name = folder.c_str();
  const GilReleased unlocked;
  const Options options = with_operators(model_options(settings), operators);
  const Blob copy = Blob::copy_of(bytes.data(), bytes.nbytes());
  const auto model = std::make_shared<Model>(
      import_model(copy, folder_name, options.limits, {}, options.operators), options);
  return {model, read_onnx_header(copy)};
}

nb::tuple header_of(const PythonModel& model) {
  const OnnxHeader& header = model.header;
  return nb::make_tuple(lenient_str(header.producer_name), lenient_str(header.domain),
                        lenient_str(header.description), lenient_str(header.graph_description),
                        header.version);
}

nb::list entries_of(const PythonModel& model) {
  nb::list names;
  for (const Graph& entry : model.model->module().entries) names.append(lenient_str(entry.name));
  return names;
}

nb::dict metadata_of(const PythonModel& model) {
  nb::dict metadata;
  for (const auto& [key, value] : model.model->module().metadata) {
    metadata[lenient_str(key)] = lenient_str(value);
  }
  return metadata;
}

// As the model declares it, whatever shape the session has at present.
nb::tuple describe_tensor(const Tensor& tensor, DType type, const Shape* fixed) {
  const Shape& shape = fixed != nullptr ? *fixed : tensor.shape;
  nb::list extents;
  for (size_t axis = 0; axis < static_cast<size_t>(shape.rank()); ++axis) {
    const int64_t extent = shape[static_cast<int>(axis)];
    if (extent != kUnknownExtent) {
      extents.append(extent);
    } else if (axis < tensor.extent_names.size() && !tensor.extent_names[axis].empty()) {
      extents.append(lenient_str(tensor.extent_names[axis]));
    } else {
      extents.append(nb::none());
    }
  }
  const bool has_shape = fixed != nullptr || tensor.has_shape;
  return nb::make_tuple(lenient_str(tensor.name), type_name(type),
                        has_shape ? nb::object(extents) : nb::none(), tensor.quantization.scales,
                        tensor.quantization.zero_points, tensor.quantization.axis);
}

// NumPy has no bfloat16 of its own, so that travels as its bits.
nb::dlpack::dtype array_type(DType type) {
  using Code = nb::dlpack::dtype_code;
  Code code = is_unsigned(type) || type == DType::bf16 ? Code::UInt : Code::Int;
  if (is_float(type) && type != DType::bf16) code = Code::Float;
  if (type == DType::boolean) code = Code::Bool;
  return {static_cast<uint8_t>(code), static_cast<uint8_t>(8 * element_size(type)), 1};
}

nb::object to_array(const TensorView& view, const Buffer& storage) {
  const nb::capsule owner(new Buffer(storage),
                          [](void* buffer) noexcept { delete static_cast<Buffer*>(buffer); });
  const std::vector<size_t> extents(view.shape.begin(), view.shape.end());
  return nb::ndarray<nb::numpy>(storage.data(), extents.size(), extents.data(), owner, nullptr,
                                array_type(view.type))
      .cast();
}

class PythonSession {
 public:
  PythonSession(const PythonModel& model, const OptionValues& settings,
                const PythonOperators& operators)
      : handle_(model.model, with_operators(session_options(*model.model, settings), operators)) {}

  // Meant to be called before the first run, while any plan is one for fixed shapes.
  nb::tuple interface() const {
    const Session& session = handle_.session;
    nb::list inputs;
    nb::list outputs;
    bool fixed = session.plan() != nullptr;
    for (size_t index = 0; index < session.input_count(); ++index) {
      const Tensor& input = session.declared_input(index);
      const Shape* shape = session.input_shape(index);
      fixed = fixed && shape != nullptr && *shape == input.shape;
      inputs.append(describe_tensor(input, input.type, nullptr));
    }
    for (size_t index = 0; index < session.output_count(); ++index) {
      const Tensor& output = session.declared_output(index);
      const TensorView planned =
          fixed ? session.output_layout(index) : TensorView{nullptr, output.type};
      const bool known = fixed && !output.has_shape && !session.plan()->symbols().failure;
      outputs.append(describe_tensor(output, planned.type, known ? &planned.shape : nullptr));
    }
    return nb::make_tuple(inputs, outputs);
  }

  // These three read only the model, so they need not wait for a run.
  nb::object entry() const { return lenient_str(handle_.session.entry().name); }
  size_t input_index(const std::string& name) const { return find_input(handle_.session, name); }
  size_t output_index(const std::string& name) const { return find_output(handle_.session, name); }

  // Plans for the arrays' shapes. Returns each output's, or None where only a run can tell it.
  std::vector<std::optional<std::vector<int64_t>>> prepare(const Inputs& inputs) {
    const GilReleased unlocked;
    const Session& session = handle_.session;
    std::vector<std::optional<std::vector<int64_t>>> shapes(session.output_count());
    bind_inputs(inputs);
    unbind_outputs();
    const skiff_status status = skiff_session_prepare(&handle_);
    // The arrays do not hold their values yet, so what follows from those means nothing.
    for (size_t index = 0; index < session.input_count(); ++index) {
      if (session.decides_shapes(index)) return shapes;
    }
    check(status);
    const Plan& plan = *session.plan();
    for (size_t index = 0; index < shapes.size() && !plan.symbols().failure; ++index) {
      const Shape shape = session.output_layout(index).shape;
      if (plan.has_final_size(plan.graph().outputs[index]))
        shapes[index].emplace(shape.begin(), shape.end());
    }
    return shapes;
  }

  // The arrays have the inputs' types, and state may lack one. Results are written straight into
  // new arrays, or into those of `destinations`, by output, that are sure to suit them. The buffers
  // stay bound after they are gone, so every run first binds all anew.
  nb::list run(const Inputs& inputs, const std::vector<size_t>& wanted, Destinations destinations) {
    std::vector<Buffer> results(handle_.outputs.size());
    destinations.resize(results.size());
    std::vector<bool> in_place(results.size());
    {
      const GilReleased unlocked;
      bind_inputs(inputs);
      unbind_outputs();
      const bool prepares = !handle_.session.options().prepared_only || !has_run_;
      if (prepares) check(skiff_session_prepare(&handle_));
      for (const size_t index : wanted) {
        const std::optional<OutputArray>& destination = destinations.at(index);
        if (!prepares || !handle_.session.has_exact_layout(index)) continue;
        const size_t bytes = handle_.session.output_layout(index).bytes();
        in_place[index] = destination && suits(*destination, index);
        if (!in_place[index]) results[index] = Buffer(bytes);
        void* data = in_place[index] ? destination->data() : results[index].data();
        check(skiff_session_bind_output(&handle_, index, data, bytes));
      }
      check(skiff_session_run(&handle_));
      has_run_ = true;
      for (const size_t index : wanted) {
        if (in_place[index] || results[index].data() != nullptr ||
            !handle_.session.was_produced(index))
          continue;
        results[index] = Buffer(handle_.session.output_layout(index).bytes());
        check(skiff_session_copy_output(&handle_, index, results[index].data(),
                                        results[index].size()));
      }
    }
    nb::list arrays;
    for (const size_t index : wanted) {
      const Session& session = handle_.session;
      std::optional<OutputArray>& destination = destinations[index];
      if (!session.was_produced(index)) {
        arrays.append(nb::none());
      } else if (destination && in_place[index]) {
        arrays.append(destination->cast());
      } else {
        arrays.append(to_array(session.output_layout(index), results[index]));
      }
    }
    return arrays;
  }

  nb::list steps() {
    nb::list steps;
    size_t count = 0;
    check(skiff_session_step_count(&handle_, &count));
    for (size_t index = 0; index < count; ++index) {
      const skiff_step_info* step = nullptr;
      check(skiff_session_step_info(&handle_, index, &step));
      steps.append(nb::make_tuple(lenient_str(step->name), step->op, step->kernel,
                                  step->multiply_adds, step->seconds));
    }
    return steps;
  }

  std::pair<size_t, size_t> memory() {
    const skiff_memory_info* info = nullptr;
    check(skiff_session_memory_info(&handle_, &info));
    return {info->arena_bytes, info->weight_bytes};
  }

  std::pair<uint64_t, double> plans() {
    const skiff_plan_info* info = nullptr;
    check(skiff_session_plan_info(&handle_, &info));
    return {info->compiles, info->bind_seconds};
  }

  bool is_state(size_t index) const {
    int tied = 0;
    check(skiff_session_input_is_state(&handle_, index, &tied));
    return tied != 0;
  }

  void reset_state() { check(skiff_session_reset_state(&handle_)); }

  void truncate_caches(int64_t length) { check(skiff_session_truncate_caches(&handle_, length)); }

  nb::bytes save_state() {
    size_t size = 0;
    check(skiff_session_save_state(&handle_, nullptr, 0, &size));
    const Buffer saved(size);
    check(skiff_session_save_state(&handle_, saved.data(), size, &size));
    return nb::bytes(saved.data(), size);
  }

  void restore_state(const nb::bytes& saved) {
    check(skiff_session_restore_state(&handle_, saved.data(), saved.size()));
  }

  void share_state(PythonSession& other) {
    check(skiff_session_share_state(&handle_, &other.handle_));
  }

  nb::object report() {
    const char* lines = nullptr;
    check(skiff_session_report(&handle_, &lines));
    return lenient_str(lines);
  }

  void cancel() { check(skiff_session_cancel(&handle_)); }

 private:
  void bind_inputs(const Inputs& inputs) {
    for (size_t index = 0; index < handle_.inputs.size(); ++index) {
      const std::optional<InputArray>& given = inputs.at(index);
      if (!given) continue;
      const InputArray& array = *given;
      const auto type = static_cast<skiff_type>(handle_.session.declared_input(index).type);
      check(skiff_session_set_input_shape(&handle_, index, array.shape_ptr(), array.ndim()));
      check(skiff_session_bind_input(&handle_, index, type, array.data(), array.nbytes()));
    }
  }

  // This drops the last results too, so that outputs show their capacities again.
  void unbind_outputs() {
    for (size_t index = 0; index < handle_.outputs.size(); ++index) {
      check(skiff_session_bind_output(&handle_, index, nullptr, 0));
    }
  }

  bool suits(const OutputArray& array, size_t index) const {
    const TensorView output = handle_.session.output_layout(index);
    return array.dtype() == array_type(output.type) &&
           std::equal(output.shape.begin(), output.shape.end(), array.shape_ptr(),
                      array.shape_ptr() + array.ndim());
  }

  skiff_session handle_;
  bool has_run_ = false;
};

class PythonGenerator {
 public:
  using Tokens = std::vector<Token>;

  PythonGenerator(const PythonModel& decoder, const PythonModel* encoder, int64_t context,
                  const OptionValues& settings)
      : generator_(decoder.model, encoder != nullptr ? encoder->model : nullptr,
                   session_options(*decoder.model, settings), context) {}

  nb::tuple info() const {
    return nb::make_tuple(generator_.decoder().vocabulary(), generator_.decoder().context(),
                          generator_.tokens().size(), generator_.compiles());
  }
  Tokens tokens() const { return {generator_.tokens().begin(), generator_.tokens().end()}; }

  nb::tuple encoder_input() const {
    const Tensor* const input = generator_.encoder_input();
    require_argument(input != nullptr, "the generator has no encoder");
    return nb::make_tuple(lenient_str(input->name), type_name(input->type), input->shape.rank());
  }

  // The array has the input's type.
  void encode(const InputArray& array) {
    const GilReleased unlocked;
    in_turn([&] {
      generator_.encode({const_cast<void*>(array.data()), generator_.encoder_input()->type,
                         Shape(std::span(array.shape_ptr(), array.ndim()))});
    });
  }

  nb::object feed(const Tokens& tokens) {
    const TensorView layout{nullptr, DType::f32, {generator_.decoder().vocabulary()}};
    const Buffer logits(layout.bytes());
    {
      const GilReleased unlocked;
      in_turn([&] {
        const std::span<const float> fed = generator_.feed(tokens);
        std::copy(fed.begin(), fed.end(), logits.as<float>());
      });
    }
    return to_array(layout, logits);
  }

  void start(const std::optional<Tokens>& prompt, int64_t most, const Tokens& stop, float penalty,
             float temperature, int64_t top_k, float top_p, uint64_t seed) {
    in_turn([&] {
      generator_.start(prompt, {temperature, top_k, top_p, penalty, seed}, stop, most);
    });
  }
  Token next() {
    Token token = -1;
    in_turn([&] { token = generator_.next().value_or(-1); });
    return token;
  }
  void truncate(int64_t length) {
    in_turn([&] { generator_.truncate(length); });
  }
  void cancel() { generator_.cancel(); }

  nb::bytes save_state() {
    Buffer saved;
    size_t size = 0;
    in_turn([&] {
      saved = Buffer(generator_.save(nullptr));
      size = generator_.save(saved.data());
    });
    return nb::bytes(saved.data(), size);
  }
  void restore_state(const nb::bytes& saved) {
    const std::span bytes(static_cast<const std::byte*>(saved.data()), saved.size());
    in_turn([&] { generator_.restore(bytes); });
  }

 private:
  // The package's lock is reentrant, so it does not keep out an operator's callback.
  void in_turn(FunctionRef<void()> action) {
    check(c_api::guard([&] {
      const c_api::Turn turn(&busy_);
      action();
    }));
  }

  std::atomic<bool> busy_{false};
  Generator generator_;
};

std::vector<int32_t> list_of(const flatbuffers::Vector<int32_t>* values) {
  if (values == nullptr) return {};
  return {values->begin(), values->end()};
}

// As bytes, since the verifier does not promise that 64-bit numbers are aligned.
template <class T>
nb::bytes bytes_of(const flatbuffers::Vector<T>* values) {
  return values != nullptr ? nb::bytes(values->Data(), values->size() * sizeof(T)) : nb::bytes("");
}

nb::tuple tflite_subgraph(const TfliteFile& file, int64_t index) {
  const tflite::fb::SubGraph& graph = file.subgraph(index);
  const auto* tensors = graph.tensors();
  const bool has_variables =
      tensors != nullptr && std::any_of(tensors->begin(), tensors->end(),
                                        [](const auto* tensor) { return tensor->is_variable(); });
  return nb::make_tuple(list_of(graph.inputs()), list_of(graph.outputs()), tflite::size_of(tensors),
                        has_variables);
}

nb::tuple tflite_tensor(const TfliteFile& file, int64_t subgraph, int64_t index) {
  const tflite::fb::Tensor& tensor = file.tensor(subgraph, index);
  const tflite::fb::Quantization* given = tensor.quantization();
  const bool has = given != nullptr;
  const auto* blocks = has ? given->details_as_BlockwiseQuantization() : nullptr;
  return nb::make_tuple(lenient_str(tflite::view_of(tensor.name())),
                        tflite::fb::EnumNameTensorType(tensor.type()), list_of(tensor.shape()),
                        list_of(tensor.shape_signature()), bytes_of(has ? given->scale() : nullptr),
                        bytes_of(has ? given->zero_point() : nullptr), has ? given->axis() : 0,
                        blocks != nullptr ? blocks->block_size() : 0);
}

nb::bytes tflite_constant(const TfliteFile& file, int64_t subgraph, int64_t index) {
  const Blob data = file.constant(subgraph, index);
  return nb::bytes(data.data, data.size);
}

nb::list tflite_signatures(const TfliteFile& file) {
  const auto pairs = [](const auto* aliases) {
    nb::list list;
    for (flatbuffers::uoffset_t i = 0; i < tflite::size_of(aliases); ++i) {
      const tflite::fb::Alias& alias = *aliases->Get(i);
      list.append(nb::make_tuple(lenient_str(tflite::view_of(alias.name())), alias.tensor()));
    }
    return list;
  };
  nb::list signatures;
  const auto* stored = file.root().signatures();
  for (flatbuffers::uoffset_t i = 0; i < tflite::size_of(stored); ++i) {
    const tflite::fb::Signature& signature = *stored->Get(i);
    signatures.append(nb::make_tuple(lenient_str(tflite::view_of(signature.key())),
                                     signature.subgraph(), pairs(signature.inputs()),
                                     pairs(signature.outputs())));
  }
  return signatures;
}

PythonModel load_tflite(const TfliteFile& file, const OptionValues& settings,
                        const std::vector<TfliteFile::InputShapes>& resized,
                        const PythonOperators& operators) {
  const GilReleased unlocked;
  return {file.import(with_operators(model_options(settings), operators), resized), {}};
}

nb::tuple generator_files(const nb::bytes& path) {
  const GeneratorFiles files = find_generator_files(path.c_str());
  return nb::make_tuple(nb::bytes(files.decoder.c_str()), nb::bytes(files.encoder.c_str()));
}

void convert_file(const nb::bytes& source, const nb::bytes& target, const OptionValues& settings,
                  const Strings& shapes, const Strings& outputs, const PythonOperators& operators) {
  const char* from = source.c_str();
  const char* to = target.c_str();
  const GilReleased unlocked;
  NamedShapes parsed;
  for (const std::string& shape : shapes) parsed.push_back(parse_named_shape(shape));
  convert(from, to, with_operators(model_options(settings), operators), parsed, outputs);
}

int run_command(const std::vector<nb::bytes>& arguments) {
  std::vector<const char*> argv{"skiff"};
  for (const nb::bytes& argument : arguments) argv.push_back(argument.c_str());
  const GilReleased unlocked;
  return run_command_line(static_cast<int>(argv.size()), argv.data());
}

}  // namespace
}  // namespace skiff

NB_MODULE(_skiff, module) {
  using namespace skiff;
  // A daemon thread may well hold a session when the interpreter ends.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(&raise_error);
  define_operators(module);
  nb::class_<PythonModel>(module, "Model")
      .def("entries", &entries_of)
      .def("header", &header_of)
      .def("metadata", &metadata_of);
  nb::class_<PythonSession>(module, "Session")
      .def(nb::init<const PythonModel&, const OptionValues&, const PythonOperators&>(),
           WithoutGil())
      .def("interface", &PythonSession::interface)
      .def("entry", &PythonSession::entry)
      .def("find_input", &PythonSession::input_index)
      .def("find_output", &PythonSession::output_index)
      .def("prepare", &PythonSession::prepare)
      .def("run", &PythonSession::run)
      .def("steps", &PythonSession::steps)
      .def("memory", &PythonSession::memory)
      .def("plans", &PythonSession::plans)
      .def("is_state", &PythonSession::is_state)
      .def("reset_state", &PythonSession::reset_state)
      .def("truncate_caches", &PythonSession::truncate_caches)
      .def("save_state", &PythonSession::save_state)
      .def("restore_state", &PythonSession::restore_state)
      .def("share_state", &PythonSession::share_state, WithoutGil())
      .def("report", &PythonSession::report)
      .def("cancel", &PythonSession::cancel);
  nb::class_<PythonGenerator>(module, "Generator")
      .def(nb::init<const PythonModel&, const PythonModel*, int64_t, const OptionValues&>(),
           nb::arg(), nb::arg().none(), nb::arg(), nb::arg(), WithoutGil())
      .def("info", &PythonGenerator::info)
      .def("tokens", &PythonGenerator::tokens)
      .def("encoder_input", &PythonGenerator::encoder_input)
      .def("encode", &PythonGenerator::encode)
      .def("feed", &PythonGenerator::feed)
      .def("start", &PythonGenerator::start, nb::arg().none(), nb::arg(), nb::arg(), nb::arg(),
           nb::arg(), nb::arg(), nb::arg(), nb::arg(), WithoutGil())
      .def("next", &PythonGenerator::next, WithoutGil())
      .def("truncate", &PythonGenerator::truncate)
      .def("cancel", &PythonGenerator::cancel)
      .def("save_state", &PythonGenerator::save_state)
      .def("restore_state", &PythonGenerator::restore_state);
  nb::class_<TfliteFile>(module, "TfliteFile")
      .def("__init__",
           [](TfliteFile* self, const nb::bytes& path) {
             new (self) TfliteFile(map_file(path.c_str(), Guarded::yes));
           })
      .def_static("of_bytes",
                  [](const InputArray& bytes) {
                    return new TfliteFile(Blob::copy_of(bytes.data(), bytes.nbytes()));
                  })
      .def("subgraph_count",
           [](const TfliteFile& file) { return tflite::size_of(file.root().subgraphs()); })
      .def("subgraph", &tflite_subgraph)
      .def("tensor", &tflite_tensor)
      .def("constant", &tflite_constant)
      .def("signatures", &tflite_signatures)
      .def("has_resource_variables", &TfliteFile::has_resource_variables)
      .def("load", &load_tflite);
  module.def("generator_files", &generator_files);
  module.def("load_file", &load_file);
  module.def("load_bytes", &load_bytes);
  module.def("convert", &convert_file);
  module.def("run_command", &run_command);
  module.def("version", &skiff_version);
  module.def("option_takes_list", [](const std::string& name) {
    return std::any_of(
        named_options().begin(), named_options().end(), [&](const NamedOption& option) {
          return option.name == name && option.repeats == NamedOption::Repeats::as_list;
        });
  });
  module.def("isa", &skiff_isa);
  module.def("set_isa", [](const char* name) { check(skiff_set_isa(name)); });
}
