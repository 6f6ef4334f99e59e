// Every truncation and every flipped bit of small .npz, WAV and EXIF files.
#include <string_view>

#include "test/fuzz/targets/targets.h"
#include "test/support/harness.h"

namespace skiff::testing {
namespace {

using namespace std::string_view_literals;

// Nine float32 zeros, deflated, with a ZIP64 header as NumPy writes it.
constexpr std::string_view kNpz =
    "\x50\x4b\x03\x04\x2d\x00\x00\x00\x08\x00\x00\x00\x21\x00\x6c\xf0\x43\x68\xff\xff\xff\xff"
    "\xff\xff\xff\xff\x05\x00\x14\x00\x78\x2e\x6e\x70\x79\x01\x00\x10\x00\x60\x00\x00\x00\x00"
    "\x00\x00\x00\x40\x00\x00\x00\x00\x00\x00\x00\x9b\xec\x17\xea\x1b\x10\xc9\xc8\x60\xc4\x50"
    "\xad\x9e\x92\x5a\x9c\x5c\xa4\x6e\xa5\x6e\x93\x66\xa2\xae\xa3\x9e\x96\x5f\x54\x52\x94\x98"
    "\x17\x9f\x5f\x94\x92\x0a\x14\x75\x4b\xcc\x29\x4e\xd5\x51\x2f\xce\x48\x2c\x48\x55\xb7\xd2"
    "\xb0\xd4\xd1\xac\x65\x20\x02\x00\x00\x50\x4b\x01\x02\x2d\x03\x2d\x00\x00\x00\x08\x00\x00"
    "\x00\x21\x00\x6c\xf0\x43\x68\x40\x00\x00\x00\x60\x00\x00\x00\x05\x00\x00\x00\x00\x00\x00"
    "\x00\x00\x00\x00\x00\x80\x01\x00\x00\x00\x00\x78\x2e\x6e\x70\x79\x50\x4b\x05\x06\x00\x00"
    "\x00\x00\x01\x00\x01\x00\x33\x00\x00\x00\x77\x00\x00\x00\x00\x00"sv;
// Two frames of 16-bit stereo.
constexpr std::string_view kWav =
    "RIFF\x2c\0\0\0WAVEfmt \x10\0\0\0\1\0\2\0\x40\x1f\0\0\0\x7d\0\0\4\0\x10\0"
    "data\x08\0\0\0\1\2\3\4\5\6\7\x08"sv;
// Orientation 6, and no pixels.
constexpr std::string_view kJpeg =
    "\xff\xd8\xff\xe1\0\x1e"
    "Exif\0\0MM\0*\0\0\0\x08\0\1\1\x12\0\3\0\0\0\1\0\6\0\0"sv;
constexpr std::string_view kPng =
    "\x89PNG\r\n\x1a\n\0\0\0\x16"
    "eXIfMM\0*\0\0\0\x08\0\1\1\x12\0\3\0\0\0\1\0\6\0\0\0\0\0\0"sv;

bool is_read(std::string_view file) {
  const Blob bytes = Blob::copy_of(file.data(), file.size());
  return fuzz::find_target("npy")(bytes, {});
}

TEST(Fuzz, DamagedInputFilesAreReadOrRefused) {
  for (const std::string_view file : {kNpz, kWav, kJpeg, kPng}) {
    ASSERT_TRUE(is_read(file));
    size_t refused = 0;
    for (size_t place = 0; place < file.size(); ++place) {
      refused += is_read(file.substr(0, place)) ? 0 : 1;
      for (int bit = 0; bit < 8; ++bit) {
        std::string damaged(file);
        damaged[place] = static_cast<char>(damaged[place] ^ 1 << bit);
        refused += is_read(damaged) ? 0 : 1;
      }
    }
    EXPECT_GT(refused, 2 * file.size());
  }
}

}  // namespace
}  // namespace skiff::testing
