#include "converter/quantize/tokens.h"

#include <algorithm>

#include "converter/inputs/folder.h"
#include "converter/inputs/npy.h"
#include "converter/inputs/npz.h"
#include "platform/file.h"
#include "platform/paths.h"

namespace skiff {
namespace {

constexpr size_t kHeldOutSequences = 8, kLeastTokens = 32;

void append(Tokens& tokens, const TensorView& ids, const TensorView* mask, int64_t vocabulary) {
  require_argument(!is_float(ids.type) && ids.type != DType::boolean, "it holds ", ids.type,
                   ", but a decoder is calibrated on token ids, which are integers");
  // A longer one covers a past as well.
  if (mask != nullptr && mask->elements() > ids.elements()) mask = nullptr;
  require_argument(mask == nullptr || mask->shape == ids.shape,
                   "its attention_mask has another shape than its input_ids");
  for (int64_t i = 0, count = ids.elements(); i < count; ++i) {
    if (mask != nullptr && mask->real(i) == 0) continue;
    const int64_t token = ids.integer(i);
    require_argument(token >= 0 && token < vocabulary, "token ", token,
                     " is out of range: the vocabulary has ", vocabulary);
    tokens.push_back(static_cast<Token>(token));
  }
}

void append_file(Tokens& tokens, const Blob& bytes, int64_t vocabulary) {
  if (is_npy(bytes)) return append(tokens, read_npy(bytes), nullptr, vocabulary);
  require_argument(std::string_view(bytes.as<char>(), bytes.size).starts_with("PK"),
                   "a decoder is calibrated on token ids in .npy or .npz files; tokenize the text, "
                   "or leave --calibration out");
  const std::vector<std::string> names = npz_names(bytes);
  const auto find = [&](std::string_view name) {
    return static_cast<size_t>(std::find(names.begin(), names.end(), name) - names.begin());
  };
  const size_t ids = find("input_ids"), mask = find("attention_mask");
  for (size_t index = 0; index < names.size(); ++index) {
    if (index == mask || (ids != names.size() && index != ids)) continue;
    const OwnedTensor array = read_npz(bytes, index);
    const OwnedTensor shown = mask != names.size() ? read_npz(bytes, mask) : OwnedTensor();
    append(tokens, array, mask != names.size() ? &shown : nullptr, vocabulary);
  }
}

// A folder with input_ids.npy is a tokenizer's result, with a file for each of its arrays.
void append_listed(Tokens& tokens, const std::string& file, const std::vector<std::string>& files,
                   int64_t vocabulary) {
  const auto beside = [&](const char* name) {
    return to_name(to_path(file).replace_filename(name));
  };
  const auto is_listed = [&](const std::string& path) {
    return std::binary_search(files.begin(), files.end(), path);
  };
  const std::string ids = beside("input_ids.npy"), mask = beside("attention_mask.npy");
  if (file == ids && is_listed(mask)) {
    const OwnedTensor shown = read_npy(map_file(mask));
    append(tokens, read_npy(map_file(ids)), &shown, vocabulary);
  } else if (file == ids || !is_listed(ids)) {
    append_file(tokens, map_file(file), vocabulary);
  }
}

TokenSet split(std::vector<Tokens> sequences, size_t held_out) {
  const auto first_held = sequences.end() - static_cast<ptrdiff_t>(held_out);
  return {{sequences.begin(), first_held}, {first_held, sequences.end()}};
}

}  // namespace

TokenSet read_tokens(const std::string& path, const DecoderFeeds& feeds, const Session& session,
                     size_t most) {
  Tokens tokens;
  const std::string own = subfolder_of_input(path, session, feeds.ports().find(Role::ids));
  const std::vector<std::string> files = files_below(own.empty() ? path : own);
  for (const std::string& file : files) {
    try {
      append_listed(tokens, file, files, feeds.vocabulary());
    } catch (const Error& error) {
      fail(error.status(), file, ": ", error.what());
    }
  }
  require_argument(tokens.size() >= kLeastTokens, path, " holds ", tokens.size(),
                   " tokens, but calibration takes at least ", kLeastTokens,
                   ", and is best with thousands; without --calibration the model writes its own");
  const size_t length = std::min(feeds.length(), tokens.size() / 2);
  const size_t available = tokens.size() / length;
  const size_t held_out = std::clamp<size_t>(available / 8, 1, kHeldOutSequences);
  const size_t count = std::min(available, (most + length - 1) / length + held_out);
  std::vector<Tokens> sequences;
  for (size_t i = 0; i < count; ++i) {
    const Token* const first = &tokens[i * available / count * length];
    sequences.emplace_back(first, first + length);
  }
  return split(std::move(sequences), held_out);
}

TokenSet write_tokens(const DecoderFeeds& feeds, size_t calibrating, const Progress& progress) {
  const size_t count = (calibrating + feeds.length() - 1) / feeds.length();
  return split(feeds.write(count + kHeldOutSequences, progress), kHeldOutSequences);
}

}  // namespace skiff
