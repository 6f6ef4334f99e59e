#include "tools/support/flags.h"

#include <CLI/CLI.hpp>
#include <charconv>

#include "platform/error.h"
#include "skiff.h"

namespace skiff {
namespace {

constexpr int kWrongUsage = 2;

class AppFlags : public Flags {
 public:
  explicit AppFlags(CLI::App& app) : app_(app) {}

  void group(const char* heading) override { heading_ = heading; }

  void value(const std::string& names, const char* form, const char* help, Take take,
             Count count) override {
    const auto take_all = [names, take = std::move(take)](const CLI::results_t& values) {
      try {
        for (const std::string& one : values) take(one);
      } catch (const Error& error) {
        throw CLI::ValidationError(names, error.what());
      }
      return true;
    };
    CLI::Option* option = app_.add_option(names, CLI::callback_t(take_all), help);
    option->type_name(form)->group(heading_)->required(count == Count::required);
    if (count == Count::repeated) option->expected(1, -1)->allow_extra_args();
  }

  void toggle(const char* names, const char* help, bool& target) override {
    app_.add_flag_callback(
            names, [&target] { target = true; }, help)
        ->group(heading_);
  }

  void footer(const char* paragraphs) override { app_.footer(app_.get_footer() + paragraphs); }

 private:
  CLI::App& app_;
  std::string heading_ = "Options";
};

}  // namespace

void Flags::text(const char* names, const char* form, const char* help, std::string& target,
                 Count count) {
  value(
      names, form, help, [&target](const std::string& given) { target = given; }, count);
}

void Flags::list(const char* names, const char* form, const char* help,
                 std::vector<std::string>& target) {
  const auto take = [&target](const std::string& given) { target.push_back(given); };
  value(names, form, help, take, Count::repeated);
}

void Flags::number(const char* names, const char* help, int64_t& target, int64_t low,
                   int64_t high) {
  const auto take = [&target, low, high](const std::string& given) {
    const char* last = given.data() + given.size();
    const auto [end, error] = std::from_chars(given.data(), last, target);
    require_argument(error == std::errc() && end == last && target >= low && target <= high,
                     Quoted{given}, " is not a whole number from ", low, " to ", high);
  };
  value(names, "N", help, take, Count::optional);
}

int dispatch(std::span<const SubcommandDef> subcommands, int argc, const char* const* argv) {
  CLI::App app("Runs neural networks (.ms, .onnx, .tflite) on ARM and x86 CPUs.", "skiff");
  app.allow_windows_style_options(false);  // or a path could not begin with a slash
  app.set_version_flag("--version", std::string("skiff ") + skiff_version());
  app.require_subcommand(0, 1);
  app.failure_message([](const CLI::App*, const CLI::Error& error) {
    return std::string("error: ") + error.what() + "\nRun with --help for the usage.\n";
  });
  std::vector<std::unique_ptr<Subcommand>> commands;
  for (const SubcommandDef& def : subcommands) {
    AppFlags flags(*app.add_subcommand(def.name, def.summary));
    commands.emplace_back(def.create())->declare(flags);
  }
  try {
    app.parse(argc, argv);
  } catch (const CLI::Error& error) {
    return app.exit(error) == 0 ? 0 : kWrongUsage;
  }
  for (size_t index = 0; index < commands.size(); ++index) {
    if (!app.got_subcommand(subcommands[index].name)) continue;
    commands[index]->run();
    return 0;
  }
  std::cerr << app.help();
  return kWrongUsage;
}

}  // namespace skiff
