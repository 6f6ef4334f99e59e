// The text on which a decoder is calibrated and judged, as sequences of one length.
#pragma once

#include "converter/quantize/decoder_feeds.h"

namespace skiff {

struct TokenSet {
  std::vector<Tokens> calibrating, held_out;
};

// The most tokens that calibrate, unless the user says otherwise. Writing them takes time.
inline constexpr size_t kUsualWrittenTokens = 8192, kUsualGivenTokens = 32768;

// From a .npy or .npz file of token ids, or a folder of such. A tokenizer's `input_ids` are taken
// without what its `attention_mask` hides; in a .npz file without that name every array counts.
// All rows are joined and cut up anew. `session` is the decoder's.
TokenSet read_tokens(const std::string& path, const DecoderFeeds& feeds, const Session& session,
                     size_t most);

TokenSet write_tokens(const DecoderFeeds& feeds, size_t calibrating, const Progress& progress);

}  // namespace skiff
