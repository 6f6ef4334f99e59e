// Files that change under a model, and writes that cannot finish.
#ifndef _WIN32
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>
#endif

#include <fstream>
#include <thread>

#include "platform/directory.h"
#include "platform/file.h"
#include "platform/paths.h"
#include "platform/system_files.h"
#include "test/support/client.h"

namespace skiff::testing {
namespace {

namespace fs = std::filesystem;
using Names = std::vector<std::string>;

Blob bytes_of(const std::string& content) { return Blob::copy_of(content.data(), content.size()); }

std::string content_of(const std::string& path) {
  const Blob bytes = map_file(path);
  return {bytes.as<char>(), bytes.size};
}

class ChangingFile : public ::testing::Test {
 protected:
  void open(std::string_view name) {
    small = small_model(name);
    write_file(path, small.file);
    model = client.load(path, small.settings);
    session = client.open(model);
    expected = client.play(session.get(), small);
  }

  const TemporaryFolder folder;
  const std::string path = folder.path + "/model.ms";
  const Client client{};
  SmallModel small;
  Handle<skiff_model> model;
  Handle<skiff_session> session;
  std::string expected;
};

TEST_F(ChangingFile, MayBeTouchedReplacedByARenameOrDeleted) {
  open("large");
  fs::last_write_time(path, fs::file_time_type::clock::now());
  EXPECT_TRUE(client.play(session.get(), small) == expected);
  write_file(path, bytes_of("another"));
  EXPECT_TRUE(client.play(session.get(), small) == expected);
  EXPECT_EQ(content_of(path), "another");
  ASSERT_TRUE(fs::remove(path));
  EXPECT_TRUE(client.play(client.open(model).get(), small) == expected);
}

TEST_F(ChangingFile, GrowthIsReported) {
  open("large");
  std::ofstream(path, std::ios::app | std::ios::binary) << "more";
  EXPECT_TRUE(refused(skiff_session_run(session.get()), "overwritten", SKIFF_IO_ERROR));
}

#ifndef _WIN32  // which lets no one shorten a mapped file
TEST_F(ChangingFile, AnotherSizeIsReported) {
  open("large");
  const int64_t other_shape[] = {1, 70'000};
  for (const size_t size : {small.file.size + 1, small.file.size - 1, size_t{0}}) {
    ASSERT_EQ(truncate(path.c_str(), static_cast<off_t>(size)), 0);
    skiff_session* other = nullptr;
    EXPECT_TRUE(refused(skiff_session_run(session.get()), "truncated", SKIFF_IO_ERROR));
    EXPECT_EQ(skiff_session_create(model.get(), nullptr, &other), SKIFF_IO_ERROR);
  }
  EXPECT_EQ(skiff_session_set_input_shape(session.get(), 0, other_shape, 2), SKIFF_OK);
  EXPECT_EQ(skiff_session_prepare(session.get()), SKIFF_IO_ERROR);
}

TEST_F(ChangingFile, AnArchiveMayGrowButNotShrink) {
  small = small_model("large");
  const Blob parts[] = {bytes_of("head"), small.file, bytes_of("tail")};
  write_file(path, parts);
  const int descriptor = ::open(path.c_str(), O_RDONLY);
  skiff_model* loaded = nullptr;
  ASSERT_EQ(skiff_model_load_descriptor(descriptor, 4, small.file.size, nullptr, &loaded),
            SKIFF_OK);
  close(descriptor);
  session = client.open(Handle<skiff_model>(loaded));
  ASSERT_EQ(truncate(path.c_str(), 1 << 20), 0);
  client.play(session.get(), small);
  ASSERT_EQ(truncate(path.c_str(), 4096), 0);
  EXPECT_EQ(skiff_session_run(session.get()), SKIFF_IO_ERROR);
}
#endif

TEST_F(ChangingFile, ASmallOneIsNotNeededAgain) {
  open("floats");
  fs::resize_file(path, 0);
  EXPECT_TRUE(client.play(client.open(model).get(), small) == expected);
}

TEST(FileNames, KeepBothSlashesOfANetworkShare) {
  EXPECT_EQ(to_name(to_path("//server/share") / "a.ms"), "//server/share/a.ms");
}

TEST(FileNames, MayBeLongAndInAnyScript) {
  const TemporaryFolder top;
  const std::string name = "модель 模型 🚤.ms";
  const std::string folder = top.path + "/données";
  make_directories(folder);
  const SmallModel small = small_model("floats");
  const Client client{};
  const std::string expected = client.play(client.open(client.load(small.file, {})).get(), small);
  for (const std::string& path :
       {text(folder, "/", name), text(folder, "/", std::string(220, 'x'), name)}) {
    write_file(path, small.file);
    const Handle<skiff_model> model = client.load(path, {{"cache", folder + "/キャッシュ"}});
    EXPECT_TRUE(client.play(client.open(model).get(), small) == expected);
  }
  EXPECT_TRUE(fs::exists(to_path(top.path) / u8"données" / u8"модель 模型 🚤.ms"));
  EXPECT_FALSE(fs::is_empty(to_path(top.path) / u8"données" / u8"キャッシュ"));
  EXPECT_TRUE(fails_with("données\": Is a directory", [&] { map_file(folder); }));
  EXPECT_TRUE(fails_with("é\": No such file", [&] { map_file(folder + "/é"); }));
  EXPECT_TRUE(fails_with("No such file", [&] { write_file(folder + "/é/a", small.file); }));
}

#ifndef _WIN32
// SIGXFSZ would end this program.
TEST(Writing, BeyondTheSizeLimitFailsAndACacheDoesWithout) {
  const TemporaryFolder folder;
  const std::string path = folder.path + "/file";
  write_file(path, bytes_of("old"));
  const SmallModel small = small_model("floats");
  const Client client{};
  rlimit usual{};
  ASSERT_EQ(getrlimit(RLIMIT_FSIZE, &usual), 0);
  const rlimit low{100, usual.rlim_max};
  ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &low), 0);
  const bool failed = fails_with("too large", [&] { write_file(path, small.file); });
  EXPECT_NO_THROW(
      client.play(client.open(client.load(small.file, {{"cache", folder.path}})).get(), small));
  ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &usual), 0);
  EXPECT_TRUE(failed);
  EXPECT_EQ(folder.names(), Names{"file"});
  EXPECT_EQ(content_of(path), "old");
}

TEST(Writing, KeepsThePermissionsOfTheOldFile) {
  const TemporaryFolder folder;
  const std::string path = folder.path + "/file";
  write_file(path, bytes_of("old"));
  ASSERT_EQ(chmod(path.c_str(), 0600), 0);
  write_file(path, bytes_of("new"));
  struct stat status {};
  ASSERT_EQ(stat(path.c_str(), &status), 0);
  EXPECT_EQ(status.st_mode & 0777, 0600U);
}
#endif

TEST(Writing, RemovesAnAbandonedTemporaryButNotOneInUse) {
  const TemporaryFolder folder;
  ASSERT_TRUE(os::replace_file(folder.path + "/outer", 0, false, [&](int /*descriptor*/) {
    std::ofstream(folder.path + "/.skiff-1.tmp") << "abandoned";
    write_file(folder.path + "/inner", bytes_of("first"));
    EXPECT_EQ(folder.names(), (Names{".skiff-0.tmp", "inner"}));
    return true;
  }));
  EXPECT_EQ(folder.names(), (Names{"inner", "outer"}));
}

TEST(Writing, ThatFailsKeepsTheOldFile) {
  const TemporaryFolder folder;
  const std::string path = folder.path + "/file";
  write_file(path, bytes_of("old"));
  EXPECT_FALSE(os::replace_file(
      path, 6, false, [](int descriptor) { return os::write_next(descriptor, "new", 3) == 6; }));
  EXPECT_EQ(folder.names(), Names{"file"});
  EXPECT_EQ(content_of(path), "old");
}

TEST(Writing, ManyAtOnceNeverMix) {
  const TemporaryFolder folder;
  std::vector<std::thread> writers;
  for (const char letter : {'a', 'b', 'c', 'd'}) {
    writers.emplace_back([&folder, letter] {
      const std::string path = folder.path + "/" + letter;
      for (size_t size = 1000; size < 1050; ++size) {
        const std::string content(size, letter);
        write_file(path, bytes_of(content));
        ASSERT_TRUE(content_of(path) == content);
      }
    });
  }
  for (std::thread& writer : writers) writer.join();
  EXPECT_EQ(folder.names(), (Names{"a", "b", "c", "d"}));
}

}  // namespace
}  // namespace skiff::testing
