#include "test/support/client.h"

#include <cstdlib>
#include <filesystem>
#include <random>

#include <stdexcept>
#include "platform/paths.h"

namespace skiff::testing {

void call_once(ApiCall call) {
  if (call() != SKIFF_OK) throw std::runtime_error(skiff_last_error());
}

Handle<skiff_options> Client::options(const Settings& settings) const {
  skiff_options* created = nullptr;
  call([&] { return skiff_options_create(&created); });
  Handle<skiff_options> result(created);
  for (const auto& setting : settings) {
    call([&] { return skiff_options_set(created, setting.first.c_str(), setting.second.c_str()); });
  }
  return result;
}

Handle<skiff_model> Client::load(const Blob& file, const Settings& settings) const {
  const Handle<skiff_options> given = options(settings);
  skiff_model* model = nullptr;
  call([&] { return skiff_model_load_memory(file.data, file.size, given.get(), &model); });
  return Handle<skiff_model>(model);
}

Handle<skiff_model> Client::load(const std::string& path, const Settings& settings) const {
  const Handle<skiff_options> given = options(settings);
  skiff_model* model = nullptr;
  call([&] { return skiff_model_load_file(path.c_str(), given.get(), &model); });
  return Handle<skiff_model>(model);
}

Handle<skiff_session> Client::open(const Handle<skiff_model>& model) const {
  skiff_session* session = nullptr;
  call([&] { return skiff_session_create(model.get(), nullptr, &session); });
  return Handle<skiff_session>(session);
}

void Client::feed(skiff_session* session, const std::vector<Array>& inputs) const {
  for (size_t index = 0; index < inputs.size(); ++index) {
    const Array& input = inputs[index];
    const auto rank = static_cast<size_t>(input.rank());
    const auto type = static_cast<skiff_type>(input.type);
    call([&] { return skiff_session_set_input_shape(session, index, input.shape.begin(), rank); });
    call([&] { return skiff_session_set_input(session, index, type, input.data, input.bytes()); });
  }
}

std::string Client::run(skiff_session* session) const {
  call([&] { return skiff_session_run(session); });
  std::string outputs;
  for (size_t index = 0; index < skiff_session_output_count(session); ++index) {
    const void* data = nullptr;
    size_t bytes = 0;
    call([&] { return skiff_session_output_data(session, index, &data, &bytes); });
    outputs.append(static_cast<const char*>(data), bytes);
  }
  return outputs;
}

std::string Client::play(skiff_session* session, const SmallModel& model) const {
  std::string outputs;
  for (const std::vector<Array>& inputs : model.rounds) {
    feed(session, inputs);
    if (outputs.empty()) call([&] { return skiff_session_prepare(session); });
    outputs += run(session);
  }
  return outputs;
}

std::string Client::saved_state(skiff_session* session) const {
  size_t bytes = 0;
  call([&] { return skiff_session_save_state(session, nullptr, 0, &bytes); });
  std::string saved(bytes, '\0');
  call([&] { return skiff_session_save_state(session, saved.data(), saved.size(), &bytes); });
  return saved;
}

std::string Client::kernels(skiff_session* session) const {
  size_t count = 0;
  call([&] { return skiff_session_step_count(session, &count); });
  std::string names;
  for (size_t index = 0; index < count; ++index) {
    const skiff_step_info* step = nullptr;
    call([&] { return skiff_session_step_info(session, index, &step); });
    names += text(step->kernel, " ");
  }
  return names;
}

::testing::AssertionResult refused(skiff_status status, std::string_view words,
                                   skiff_status expected) {
  const std::string_view message = skiff_last_error();
  if (status == expected && message.find(words) != message.npos) {
    return ::testing::AssertionSuccess();
  }
  return ::testing::AssertionFailure() << skiff_status_name(status) << ": " << message;
}

TemporaryFolder::TemporaryFolder() {
  std::random_device random;
  do path = to_name(to_path(text(::testing::TempDir(), "skiff-", random())));
  while (!std::filesystem::create_directory(to_path(path)));
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(to_path(path), ignored);
}

std::vector<std::string> TemporaryFolder::names() const {
  std::vector<std::string> found;
  for (const auto& entry : std::filesystem::directory_iterator(to_path(path))) {
    found.push_back(to_name(entry.path().filename()));
  }
  std::sort(found.begin(), found.end());
  return found;
}

}  // namespace skiff::testing
