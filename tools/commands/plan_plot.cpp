#include "tools/commands/plan_plot.h"

#include <algorithm>

#include "tools/commands/printing.h"

namespace skiff {
namespace {

constexpr double kWidth = 960, kHeight = 500;
constexpr double kLeft = 84, kRight = kWidth - 24, kTop = 78, kBottom = kHeight - 46;

enum Role { activation, scratch, input, output };
constexpr const char* kRoles[] = {"activation", "scratch", "input", "output"};
constexpr const char* kColours[] = {"#7fb2dc", "#c4c4c4", "#7cc08a", "#f0a860"};

// ASCII alone, since a name from a model need not be valid UTF-8.
std::string escaped(std::string_view words) {
  std::string result;
  for (const char letter : words) {
    if (letter == '<' || letter == '>' || letter == '&') {
      result += text("&#", static_cast<int>(letter), ";");
    } else {
      result += letter >= ' ' && letter <= '~' ? letter : '?';
    }
  }
  return result;
}

class Plot {
 public:
  explicit Plot(const Plan& plan)
      : graph_(plan.graph()),
        memory_(plan.memory()),
        nodes_(static_cast<int>(graph_.nodes.size()) + 1),
        roles_(memory_.blocks.size(), activation),
        labels_(memory_.blocks.size()) {
    describe_blocks();
  }

  std::string draw() {
    svg_ = text(R"(<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 )", kWidth, " ", kHeight,
                R"(" width=")", kWidth, R"(" height=")", kHeight,
                R"(" font-family="sans-serif" font-size="12">)", "\n");
    box(0, 0, kWidth, kHeight, "white", "");
    draw_axes();
    for (size_t index = 0; index < memory_.blocks.size(); ++index) draw_block(index);
    draw_marks();
    return svg_ + "</svg>\n";
  }

 private:
  void describe_blocks() {
    for (size_t id = 0; id < memory_.tensors.size(); ++id) {
      const int block = memory_.tensors[id].block;
      const Tensor& tensor = graph_.tensors[id];
      if (block == kNoBlock || !labels_[block].empty()) continue;
      labels_[block] = text(tensor.name.empty() ? "" : text(Quoted{tensor.name}, " "), tensor.type,
                            " ", graph_.symbols->value(tensor.shape));
    }
    for (const int block : memory_.scratch) {
      if (block != kNoBlock) roles_[block] = scratch;
    }
    for (const Role role : {input, output}) {
      for (const TensorId id : role == input ? graph_.inputs : graph_.outputs) {
        if (memory_.tensors[id].block != kNoBlock) roles_[memory_.tensors[id].block] = role;
      }
    }
  }

  double x(double node) const { return kLeft + (kRight - kLeft) * node / nodes_; }
  double y(size_t bytes) const {
    return kBottom -
           (kBottom - kTop) * static_cast<double>(bytes) / static_cast<double>(memory_.arena_bytes);
  }
  static std::string field(const char* name, double value) {
    return text(" ", name, "=\"", with_decimals(value, 2), "\"");
  }
  std::string node_name(int index) const {
    if (index + 1 >= nodes_) return "the end";
    return describe(graph_.nodes[index].name, graph_.nodes[index].op);
  }

  void box(double left, double top, double right, double bottom, const char* colour,
           const std::string& title) {
    svg_ += text("<rect", field("x", left), field("y", top), field("width", right - left),
                 field("height", bottom - top), " fill=\"", colour, "\"",
                 title.empty() ? "/>\n"
                               : text(R"( stroke="#333" stroke-width="0.3"><title>)",
                                      escaped(title), "</title></rect>\n"));
  }
  void line(double x1, double y1, double x2, double y2, const char* style) {
    svg_ += text("<line", field("x1", x1), field("y1", y1), field("x2", x2), field("y2", y2), " ",
                 style, "/>\n");
  }
  void label(double left, double base, const char* anchor, const std::string& words,
             const char* style = "") {
    svg_ += text("<text", field("x", left), field("y", base), " text-anchor=\"", anchor, "\" ",
                 style, ">", escaped(words), "</text>\n");
  }

  void draw_axes() {
    constexpr char kGrid[] = R"(stroke="#ddd")";
    size_t step = 1;
    while (memory_.arena_bytes / step >= 10) step *= 2;
    for (size_t tick = 0; tick <= memory_.arena_bytes / step; ++tick) {
      line(kLeft - 4, y(tick * step), kRight, y(tick * step), kGrid);
      label(kLeft - 8, y(tick * step) + 4, "end", readable_bytes(tick * step));
    }
    int stride = 1;
    for (bool by_five = true; nodes_ / stride > 20; by_five = !by_five) stride *= by_five ? 5 : 2;
    for (int node = 0; node < nodes_; node += stride) {
      label(x(node + 0.5), kBottom + 16, "middle", text(node));
    }
    label((kLeft + kRight) / 2, kBottom + 36, "middle", "nodes, in the order in which they run");
    for (const Role role : {activation, scratch, input, output}) {
      const double left = kRight - 90.0 * (4 - role);
      box(left, 16, left + 12, 28, kColours[role], "");
      label(left + 16, 26, "start", kRoles[role]);
    }
  }

  void draw_block(size_t index) {
    const Block& block = memory_.blocks[index];
    if (block.size == 0) return;
    const std::string title =
        text(kRoles[roles_[index]], " ", labels_[index], ": ", block.size, " bytes at offset ",
             block.offset, ", from ", node_name(block.first));
    for (const Span span : busy_spans(block)) {
      box(x(span.first), y(block.offset + block.size), x(span.last + 1), y(block.offset),
          kColours[roles_[index]], title);
    }
  }

  void draw_marks() {
    constexpr char kDashed[] = R"(stroke="#c0282d" stroke-dasharray="6 4")";
    constexpr char kRed[] = R"(fill="#c0282d")";
    const Peak peak = find_peak(memory_.blocks);
    label(
        kLeft, 27, "start",
        text("Arena: ", memory_.arena_bytes, " bytes (", readable_bytes(memory_.arena_bytes), ")"),
        R"(font-size="16" font-weight="bold")");
    const double at = x(peak.node + 0.5);
    const bool is_left = at < (kLeft + kRight) / 2;
    line(kLeft, y(peak.bytes), kRight, y(peak.bytes), kDashed);
    label(is_left ? kRight : kLeft, y(peak.bytes) - 5, is_left ? "end" : "start",
          text("lower bound: ", peak.bytes, " bytes"), kRed);
    line(at, kTop - 22, at, kBottom, kDashed);
    constexpr size_t kLettersInALine = 130;
    label(kLeft, kTop - 27, "start", ("peak at " + node_name(peak.node)).substr(0, kLettersInALine),
          kRed);
  }

  const Graph& graph_;
  const MemoryPlan& memory_;
  int nodes_;  // outputs live one node beyond the last
  std::vector<Role> roles_;
  std::vector<std::string> labels_;
  std::string svg_;
};

}  // namespace

std::string plot_plan(const Plan& plan) { return Plot(plan).draw(); }

}  // namespace skiff
