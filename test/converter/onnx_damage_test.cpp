// Damaged ONNX files either load or are refused with an Error. Run under the sanitizers, this also
// shows that no damage leads the importer or a shape rule out of bounds.
#include <cstring>

#include "converter/model_format.h"
#include "converter/onnx/importer.h"
#include "platform/file.h"
#include "test/support/harness.h"

namespace skiff::testing {
namespace {

bool loads(const Array& bytes) {
  Options options = plain_options();
  options.limits.fold_work = options.limits.tensor_bytes = 1 << 22;
  try {
    const Blob file{bytes.as<std::byte>(), bytes.bytes(), bytes.storage};
    const Session session(std::make_shared<Model>(import_onnx(file, "", options.limits), options),
                          options);
    return true;
  } catch (const Error& error) {
    EXPECT_NE(error.status(), Status::internal) << error.what();
    return false;
  }
}

Array first_bytes(const Blob& file, size_t count) {
  Array bytes(DType::u8, {static_cast<int64_t>(count)});
  std::memcpy(bytes.data, file.data, count);
  return bytes;
}

TEST(OnnxDamage, TruncatedFilesAreRefused) {
  SKIFF_NEEDS_TEST_DATA();
  const Blob file = map_file(data_path("models/mnist_8.onnx"));
  ASSERT_TRUE(loads(first_bytes(file, file.size)));
  for (size_t size = 1; size < file.size; size += size < 64 || size + 64 > file.size ? 1 : 61) {
    EXPECT_FALSE(loads(first_bytes(file, size))) << size;
  }
}

// As a 32-bit number, this length leads back to the start of its own field.
TEST(OnnxDamage, ALengthThatWrapsAroundIsRefused) {
  constexpr uint8_t kBytes[] = {0x08, 0x07, 0x12, 0xFA, 0xFF, 0xFF, 0xFF, 0x0F, 0x00};
  const Blob file = Blob::copy_of(kBytes, sizeof kBytes);
  EXPECT_EQ(recognise_format(file), ModelFormat::onnx);
  EXPECT_FALSE(loads(first_bytes(file, file.size)));
}

TEST(OnnxDamage, FlippedBitsNeverCrash) {
  SKIFF_NEEDS_TEST_DATA();
  const Blob file = map_file(data_path("models/mnist_8.onnx"));
  const Array bytes = first_bytes(file, file.size);
  Random random(1);
  // The nodes lie before the weights and the declarations behind them.
  constexpr int64_t kStructure = 1400;
  constexpr int kTrials = 3000;
  int refused = 0;
  for (int trial = 0; trial < kTrials; ++trial) {
    const int64_t place = random.between(-kStructure, kStructure);
    uint8_t& byte = bytes.as<uint8_t>()[place < 0 ? place + bytes.elements() : place];
    const auto bit = static_cast<uint8_t>(1 << random.between(0, 7));
    byte ^= bit;
    refused += loads(bytes) ? 0 : 1;
    byte ^= bit;
  }
  EXPECT_GT(refused, kTrials / 4);
  EXPECT_LT(refused, kTrials);
}

}  // namespace
}  // namespace skiff::testing
