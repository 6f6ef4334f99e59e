#include "tools/commands/progress.h"

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <system_error>

#include "platform/clock.h"
#include "platform/error.h"
#include "platform/process.h"

namespace skiff {
namespace {

void draw(const std::string& line) {
  std::fputs(line.c_str(), stderr);
  std::fflush(stderr);
}

}  // namespace

void draw_progress(std::string_view stage, size_t done, size_t total) {
  constexpr size_t kWidth = 30;
  const bool redraws = standard_error_is_terminal();
  if (!redraws && done != total) return;
  std::string bar(done * kWidth / total, '#');
  bar.resize(kWidth, '.');
  draw(text(redraws ? "\r" : "", "[", bar, "] ", done * 100 / total, "% ", stage,
            done == total ? "\n" : ""));
}

StatusLine::StatusLine() {
  try {
    if (standard_error_is_terminal()) thread_ = std::thread([this] { draw_until_done(); });
  } catch (const std::system_error&) {
    // The work needs no thread, so it goes on unseen.
  }
}

StatusLine::~StatusLine() {
  {
    const std::lock_guard lock(mutex_);
    is_done_ = true;
  }
  ended_.notify_one();
  if (thread_.joinable()) thread_.join();
}

void StatusLine::show(std::string_view stage) {
  const std::lock_guard lock(mutex_);
  stage_ = stage;
}

// Allocates nothing, since an exception here would end the process.
void StatusLine::draw_until_done() {
  constexpr std::chrono::milliseconds kFirstDelay{1000}, kInterval{200};
  const double start = monotonic_seconds();
  int width = 0;
  std::unique_lock lock(mutex_);
  for (auto delay = kFirstDelay; !ended_.wait_for(lock, delay, [this] { return is_done_; });
       delay = kInterval) {
    char line[72];
    std::snprintf(line, sizeof line, "%.50s, %.0f s", stage_.c_str(), monotonic_seconds() - start);
    width = std::max(width, static_cast<int>(std::string_view(line).size()));
    std::fprintf(stderr, "\r%-*s", width, line);
    std::fflush(stderr);
  }
  if (width != 0) std::fprintf(stderr, "\r%*s\r", width, "");
}

}  // namespace skiff
