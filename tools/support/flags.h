// The command line. CLI11 compiles slowly, so only flags.cpp sees it.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace skiff {

// What a subcommand declares its flags to. Names are written as "-o,--output", or without a dash
// for a positional argument; `form` stands for the value in the help.
class Flags {
 public:
  // Called with each value. An Error from it is wrong usage.
  using Take = std::function<void(const std::string&)>;
  enum class Count { optional, required, repeated };

  virtual ~Flags() = default;
  // The heading of the flags declared from here on.
  virtual void group(const char* heading) = 0;
  virtual void value(const std::string& names, const char* form, const char* help, Take take,
                     Count count) = 0;
  virtual void toggle(const char* names, const char* help, bool& target) = 0;
  // Adds paragraphs to the end of the help. They are printed as they are, so wrap them.
  virtual void footer(const char* paragraphs) = 0;

  void text(const char* names, const char* form, const char* help, std::string& target,
            Count count = Count::optional);
  void list(const char* names, const char* form, const char* help,
            std::vector<std::string>& target);
  void number(const char* names, const char* help, int64_t& target, int64_t low, int64_t high);
};

class Subcommand {
 public:
  virtual ~Subcommand() = default;
  virtual void declare(Flags& flags) = 0;
  // An Error from it is printed, and gives exit status 1.
  virtual void run() = 0;
};

struct SubcommandDef {
  const char* name;
  const char* summary;
  std::unique_ptr<Subcommand> (*create)();
};

template <class T>
std::unique_ptr<Subcommand> make_subcommand() {
  return std::make_unique<T>();
}

// Runs the subcommand that the arguments name. Returns 0, or 2 after explaining wrong usage.
int dispatch(std::span<const SubcommandDef> subcommands, int argc, const char* const* argv);

}  // namespace skiff
