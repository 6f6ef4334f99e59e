// How far a long command has come, on the standard error.
#pragma once

#include <condition_variable>
#include <mutex>
#include <string>
#include <string_view>
#include <thread>

namespace skiff {

// For work that can be counted. A log gets only the finished bar.
void draw_progress(std::string_view stage, size_t done, size_t total);

// For work that cannot: one line with the stage and the time so far. It shows only on a terminal,
// and only after a moment, and is erased when this ends. Nothing else may be printed until then.
class StatusLine {
 public:
  StatusLine();
  ~StatusLine();

  void show(std::string_view stage);

 private:
  void draw_until_done();

  std::mutex mutex_;
  std::condition_variable ended_;
  std::string stage_;
  bool is_done_ = false;
  std::thread thread_;
};

}  // namespace skiff
