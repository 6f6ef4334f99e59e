// Times a .ms model on a device, or checks it against expected results. It takes the flags and the
// files of the benchmark that came with the format; docs/command-line.md describes them.
#include <getopt.h>

#include <algorithm>
#include <charconv>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <optional>
#include <skiff.hpp>
#include <string>
#include <vector>

namespace {

constexpr int kBadFlags = 255;
constexpr char kUsage[] =
    "usage: skiff_benchmark --modelPath=MODEL.ms [--inDataPath=INPUT.bin[,INPUT.bin...]]\n"
    "         [--calibDataPath=EXPECTED.txt] [--loopCount=10] [--warmUpLoopCount=3]\n"
    "         [--numThreads=2] [--option=NAME=VALUE]...\n"
    "Input files hold raw elements. Without them, byte i of each input is i mod 256.\n"
    "--option sets any session option. --tensorDataType is accepted and ignored.\n";

struct Settings {
  std::string model_path;
  std::vector<std::string> input_paths;
  std::string expected_path;
  int loops = 10;
  int warm_up_loops = 3;
  skiff::Options options;
};

void require(bool condition, const std::string& message) {
  if (!condition) throw std::runtime_error(message);
}

std::vector<std::string> split(const std::string& text, const char* separators) {
  std::vector<std::string> words;
  for (size_t end = 0, start; (start = text.find_first_not_of(separators, end)) != text.npos;) {
    end = text.find_first_of(separators, start);
    words.push_back(text.substr(start, end - start));
  }
  return words;
}

int parse_count(const std::string& text, int least) {
  int count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  require(error == std::errc() && *end == '\0' && count >= least,
          '"' + text + "\" is not a whole number of at least " + std::to_string(least));
  return count;
}

// Nothing after --help.
std::optional<Settings> parse_flags(int argc, char** argv) {
  const option flags[] = {{"modelPath", required_argument, nullptr, 'm'},
                          {"inDataPath", required_argument, nullptr, 'i'},
                          {"calibDataPath", required_argument, nullptr, 'c'},
                          {"loopCount", required_argument, nullptr, 'l'},
                          {"warmUpLoopCount", required_argument, nullptr, 'w'},
                          {"numThreads", required_argument, nullptr, 'n'},
                          {"tensorDataType", required_argument, nullptr, 't'},
                          {"option", required_argument, nullptr, 'o'},
                          {"help", no_argument, nullptr, 'h'},
                          {}};
  Settings settings;
  settings.options.set("threads", 2);
  for (int flag; (flag = getopt_long(argc, argv, "", flags, nullptr)) != -1;) {
    const std::string value = optarg != nullptr ? optarg : "";
    const size_t equals = value.find('=');
    switch (flag) {
      case 'm': settings.model_path = value; break;
      case 'i': settings.input_paths = split(value, ","); break;
      case 'c': settings.expected_path = value; break;
      case 'l': settings.loops = parse_count(value, 1); break;
      case 'w': settings.warm_up_loops = parse_count(value, 0); break;
      case 'n': settings.options.set("threads", value); break;
      case 'o': settings.options.set(value.substr(0, equals), value.substr(equals + 1)); break;
      case 't': break;  // it never had an effect
      case 'h': return {};
      default: require(false, "a flag is unknown or has no value");
    }
  }
  require(optind == argc, "every argument must be of the form --name=value");
  require(!settings.model_path.empty(), "--modelPath is required");
  return settings;
}

std::string read_file(const std::string& path) {
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "rb"), &std::fclose);
  require(file != nullptr, "cannot open " + path);
  std::string content;
  char chunk[4096];
  while (const size_t count = std::fread(chunk, 1, sizeof chunk, file.get())) {
    content.append(chunk, count);
  }
  require(std::ferror(file.get()) == 0, "cannot read " + path);
  return content;
}

void set_inputs(skiff::Session& session, const std::vector<std::string>& paths) {
  require(paths.empty() || paths.size() == session.input_count(),
          "--inDataPath needs a file for each of the " + std::to_string(session.input_count()) +
              " inputs");
  for (size_t index = 0; index < session.input_count(); ++index) {
    const skiff_tensor_info& input = session.input_info(index);
    std::string bytes = paths.empty() ? std::string(input.bytes, '\0') : read_file(paths[index]);
    for (size_t i = 0; paths.empty() && i < bytes.size(); ++i)
      bytes[i] = static_cast<char>(i % 256);
    session.set_input(index, input.type, bytes.data(), bytes.size());
  }
}

template <class T>
std::vector<double> widened(skiff::Session& session, size_t index) {
  const skiff::View<T> elements = session.output<T>(index);
  return {elements.begin(), elements.end()};
}

std::vector<double> output_values(skiff::Session& session, size_t index) {
  switch (session.output_info(index).type) {
    case SKIFF_INT8: return widened<int8_t>(session, index);
    case SKIFF_UINT8: return widened<uint8_t>(session, index);
    case SKIFF_INT32: return widened<int32_t>(session, index);
    case SKIFF_INT64: return widened<int64_t>(session, index);
    default: return widened<float>(session, index);
  }
}

// The mean relative error, to which elements that should be 0 add nothing.
double mean_error(const std::vector<double>& values, const std::vector<std::string>& expected) {
  double sum = 0;
  for (size_t i = 0; i < values.size(); ++i) {
    char* end = nullptr;
    const double wanted = std::strtod(expected[i].c_str(), &end);
    require(*end == '\0' && std::isfinite(wanted), "an expected value is not a number");
    if (std::abs(wanted) > 1e-7) sum += std::abs((values[i] - wanted) / wanted);
  }
  return values.empty() ? 0 : sum / static_cast<double>(values.size());
}

// The file has two lines for each output: its name, rank and extents, then its values.
void check_accuracy(skiff::Session& session, const std::string& path) {
  std::string content = read_file(path);
  require(content.find('\0') == content.npos, path + " is not UTF-8 text; save it as UTF-8");
  if (content.compare(0, 3, "\xef\xbb\xbf") == 0) content.erase(0, 3);  // a byte-order mark
  const std::vector<std::string> lines = split(content, "\r\n");
  session.run();
  std::vector<bool> checked(session.output_count());
  double total = 0;
  for (size_t line = 0; line < lines.size(); ++line) {
    std::vector<std::string> heading = split(lines[line], " \t");
    if (heading.empty()) continue;
    const size_t index = session.find_output(heading[0]);
    const skiff_tensor_info& output = session.output_info(index);
    std::vector<std::string> actual{heading[0], std::to_string(output.rank)};
    for (int axis = 0; axis < output.rank; ++axis)
      actual.push_back(std::to_string(output.dims[axis]));
    require(heading == actual, "the shape of " + heading[0] + " is not the expected one");
    require(!checked[index], heading[0] + " is expected twice");

    const std::vector<double> values = output_values(session, index);
    const auto expected = split(++line < lines.size() ? lines[line] : "", " \t");
    require(expected.size() == values.size(),
            "the values of " + heading[0] + " do not fill its shape");
    const double error = mean_error(values, expected);
    std::printf("%s: mean relative error %.6f%%\n", output.name, 100 * error);
    total += error;
    checked[index] = true;
  }
  for (size_t index = 0; index < checked.size(); ++index) {
    require(checked[index], path + " has no values for " + session.output_info(index).name);
  }
  require(total / static_cast<double>(checked.size()) <= 0.01, "the mean error is above 1%");
  std::puts("passed");
}

void time_runs(skiff::Session& session, const Settings& settings) {
  using Clock = std::chrono::steady_clock;
  session.prepare();
  for (int loop = 0; loop < settings.warm_up_loops; ++loop) session.run();
  double least = HUGE_VAL;
  double most = 0;
  double total = 0;
  for (int loop = 0; loop < settings.loops; ++loop) {
    const Clock::time_point start = Clock::now();
    session.run();
    const double ms = std::chrono::duration<double, std::milli>(Clock::now() - start).count();
    least = std::min(least, ms);
    most = std::max(most, ms);
    total += ms;
  }
  std::printf("%d runs on %s: min %.3f ms, max %.3f ms, mean %.3f ms; arena %zu bytes\n",
              settings.loops, skiff_isa(), least, most, total / settings.loops,
              session.memory_info().arena_bytes);
}

}  // namespace

int main(int argc, char** argv) {
  std::optional<Settings> settings;
  try {
    settings = parse_flags(argc, argv);
    if (!settings) return std::fputs(kUsage, stdout) < 0 ? 1 : 0;
    skiff::Session session(skiff::Model(settings->model_path, settings->options));
    set_inputs(session, settings->input_paths);
    if (settings->expected_path.empty()) {
      time_runs(session, *settings);
    } else {
      check_accuracy(session, settings->expected_path);
    }
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n%s", error.what(), settings ? "" : kUsage);
    return settings ? 1 : kBadFlags;
  }
}
