// The generator. A selective build has it only if one of its models is a decoder.
#include "kernels/selection.h"
#include "runtime/api/c_api.h"
#include "runtime/generate/generator.h"
#include "skiff_generator.h"

#if SKIFF_WITH_GENERATOR

using namespace skiff;
using namespace skiff::c_api;

struct skiff_generator {
  Generator generator;
  std::atomic<bool> busy{false};
  skiff_generator_info info{};
};

namespace {

skiff_status with_generator(skiff_generator* handle, FunctionRef<void(Generator&)> action) {
  return guard([&] {
    const Turn turn(&required(handle, "generator")->busy);
    action(handle->generator);
  });
}

int64_t as_count(size_t value) {
  return static_cast<int64_t>(std::min<uint64_t>(value, INT64_MAX));
}

template <class T>
std::span<const T> span_of(const T* elements, size_t count, const char* name) {
  require_argument(count <= kMaxExtent, "the argument \"", name, "\" cannot have ", count,
                   " elements");
  return {count != 0 ? required(elements, name) : nullptr, count};
}

}  // namespace

skiff_status skiff_generator_create(const skiff_model* decoder, const skiff_model* encoder,
                                    size_t context, const skiff_options* options,
                                    skiff_generator** generator) {
  return guard([&] {
    skiff_generator*& created = result(generator, "generator");
    const std::shared_ptr<const Model>& model = required(decoder, "decoder")->model;
    created = new skiff_generator{
        {model, encoder != nullptr ? required(encoder, "encoder")->model : nullptr,
         options_of(options, *model), as_count(context)}};
  });
}

skiff_status skiff_generator_destroy(skiff_generator* generator) {
  if (generator == nullptr) return SKIFF_OK;
  const skiff_status status = with_generator(generator, [](Generator&) {});
  if (status == SKIFF_OK) delete generator;
  return status;
}

skiff_status skiff_generator_get_info(skiff_generator* generator,
                                      const skiff_generator_info** info) {
  return with_generator(generator, [&](Generator& self) {
    const skiff_generator_info*& found = result(info, "info");
    const Tensor* const input = self.encoder_input();
    generator->info = {static_cast<size_t>(self.decoder().vocabulary()),
                       static_cast<size_t>(self.decoder().context()),
                       self.tokens().size(),
                       self.tokens().data(),
                       static_cast<uint64_t>(self.compiles()),
                       static_cast<skiff_type>(input != nullptr ? input->type : DType::unknown)};
    found = &generator->info;
  });
}

skiff_status skiff_generator_encode(skiff_generator* generator, skiff_type type,
                                    const int64_t* dims, size_t rank, const void* data,
                                    size_t bytes) {
  return with_generator(generator, [&](Generator& self) {
    require_argument(self.encoder_input() != nullptr, "the generator has no encoder");
    require_argument(rank <= kMaxRank, "the encoder's input cannot have rank ", rank);
    const TensorView input{const_cast<void*>(bytes != 0 ? required(data, "data") : data),
                           static_cast<DType>(type), Shape(span_of(dims, rank, "dims"))};
    const auto is_extent = [](int64_t extent) { return extent >= 0 && extent <= kMaxExtent; };
    require_argument(
        std::all_of(input.shape.begin(), input.shape.end(), is_extent) &&
            element_size(input.type) != 0 && checked_bytes(input.type, input.shape) == bytes,
        "the encoder's input has ", bytes, " bytes, which is not ", input.type, " ", input.shape);
    self.encode(input);
  });
}

skiff_status skiff_generator_feed(skiff_generator* generator, const int32_t* tokens, size_t count,
                                  const float** logits) {
  return with_generator(generator, [&](Generator& self) {
    const float* unused = nullptr;
    const float*& found = logits != nullptr ? result(logits, "logits") : unused;
    found = self.feed(span_of(tokens, count, "tokens")).data();
  });
}

skiff_status skiff_generator_truncate(skiff_generator* generator, size_t length) {
  return with_generator(generator, [&](Generator& self) { self.truncate(as_count(length)); });
}

skiff_status skiff_generator_start(skiff_generator* generator, const int32_t* prompt, size_t count,
                                   const skiff_sampling* sampling) {
  return with_generator(generator, [&](Generator& self) {
    require_argument(
        sampling == nullptr || required(sampling, "sampling")->struct_size == sizeof *sampling,
        "the sampling's struct_size is not ", sizeof *sampling);
    const skiff_sampling given = sampling != nullptr ? *sampling : skiff_sampling{};
    const auto or_one = [](float value) { return value != 0 ? value : 1; };
    std::optional<std::span<const Token>> tokens;
    if (prompt != nullptr || count != 0) tokens = span_of(prompt, count, "prompt");
    self.start(tokens,
               {given.temperature, given.top_k, or_one(given.top_p),
                or_one(given.repetition_penalty), given.seed},
               span_of(given.stop_tokens, given.stop_count, "stop_tokens"),
               given.max_tokens != 0 ? as_count(given.max_tokens) : INT64_MAX);
  });
}

skiff_status skiff_generator_next(skiff_generator* generator, int32_t* token) {
  const skiff_status status = guard([&] { *required(token, "token") = SKIFF_NO_TOKEN; });
  if (status != SKIFF_OK) return status;
  return with_generator(generator,
                        [&](Generator& self) { *token = self.next().value_or(SKIFF_NO_TOKEN); });
}

skiff_status skiff_generator_cancel(skiff_generator* generator) {
  return guard([&] { required(generator, "generator")->generator.cancel(); });
}

skiff_status skiff_generator_save_state(skiff_generator* generator, void* data, size_t capacity,
                                        size_t* bytes) {
  return with_generator(generator, [&](Generator& self) {
    const size_t size = result(bytes, "bytes") = self.save(nullptr);
    if (data == nullptr) return;
    require_argument(size <= capacity, "the state has ", size, " bytes, but the buffer has ",
                     capacity);
    self.save(static_cast<std::byte*>(data));
  });
}

skiff_status skiff_generator_restore_state(skiff_generator* generator, const void* data,
                                           size_t bytes) {
  return with_generator(generator, [&](Generator& self) {
    self.restore({static_cast<const std::byte*>(required(data, "data")), bytes});
  });
}

#endif
