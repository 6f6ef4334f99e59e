// Runs a chain of stages depth first. Each thread takes a share of the last stage's rows, and has
// a ring for every tensor within the chain. The order of the bands is worked out once.
#include <algorithm>
#include <numeric>

#include "platform/float_mode.h"
#include "platform/interruption.h"
#include "runtime/schedule/stage.h"

namespace skiff {
namespace {

constexpr int kUnread = -1;

// An input is the output of an earlier stage, or one of the chain's own inputs.
struct Source {
  int stage = kUnread;
  int chain_input = kUnread;
};

struct Link {
  std::unique_ptr<Stage> stage;
  std::vector<Source> sources;
  int64_t band = 1;
  int64_t capacity = 1;  // of the ring that holds its output
  size_t ring_offset = 0;
};

struct Task {
  int link;
  RowRange rows;
};

// Orders the bands for one share of the output, and makes the rings large enough for that order.
class Scheduler {
 public:
  Scheduler(std::vector<Link>& links, RowRange share)
      : links_(links), todo_(links.size(), {INT64_MAX, 0}), readers_(links.size()) {
    todo_.back() = share;
    for (auto index = static_cast<int>(links.size()) - 1; index >= 0; --index) {
      if (is_done(index)) continue;
      todo_[index] = links[index].stage->aligned(todo_[index]);
      for_each_read(index, todo_[index], [&](int source, size_t input, RowRange rows) {
        todo_[source] = {std::min(todo_[source].first, rows.first),
                         std::max(todo_[source].last, rows.last)};
        readers_[source].emplace_back(index, input);
      });
    }
    compute(static_cast<int>(links.size()) - 1, share.last);
  }

  std::vector<Task> tasks;

 private:
  bool is_done(int index) const { return todo_[index].first >= todo_[index].last; }

  void for_each_read(int index, RowRange band,
                     FunctionRef<void(int, size_t, RowRange)> visit) const {
    const Link& link = links_[index];
    for (size_t input = 0; input < link.sources.size(); ++input) {
      if (link.sources[input].stage == kUnread) continue;
      const RowRange rows = link.stage->kernel().rows_read(input, band);
      if (rows.first < rows.last) visit(link.sources[input].stage, input, rows);
    }
  }

  void compute(int index, int64_t until) {
    Link& link = links_[index];
    RowRange& todo = todo_[index];
    while (todo.first < until) {
      const RowRange band{todo.first,
                          std::min((todo.first / link.band + 1) * link.band, todo.last)};
      for_each_read(index, band,
                    [&](int source, size_t, RowRange rows) { compute(source, rows.last); });
      int64_t oldest = band.first;
      for (const auto& [reader, input] : readers_[index]) {
        if (is_done(reader)) continue;
        oldest =
            std::min(oldest, links_[reader].stage->kernel().rows_read(input, todo_[reader]).first);
      }
      link.capacity = std::max(link.capacity, band.last - oldest);
      tasks.push_back({index, band});
      todo.first = band.last;
    }
  }

  std::vector<Link>& links_;
  std::vector<RowRange> todo_;
  std::vector<std::vector<std::pair<int, size_t>>> readers_;
};

class StreamKernel final : public Kernel {
 public:
  explicit StreamKernel(const KernelRequest& request) {
    const PlanContext context{request.options, request.policy, request.weights, *request.call.pool,
                              *request.call.control};
    for (const Node& node : request.node.attributes.graph("nodes").nodes) {
      Link link{Stage::create(request.graph, node, context, request.held)};
      if (!link.stage) fail(Status::internal, describe(node.name, node.op), " no longer streams");
      link.band = link.stage->band_rows(request.node.attributes.flag("tight"));
      for (size_t input = 0; input < node.inputs.size(); ++input) {
        link.sources.push_back(
            link.stage->reads(input) ? source_of(request.node, node.inputs[input]) : Source{});
      }
      const auto outputs = static_cast<double>(link.stage->output().elements());
      work_ += std::max(link.stage->multiply_adds() + 8 * outputs, link.stage->kernel().work());
      links_.push_back(std::move(link));
    }
    const Stage& last = *links_.back().stage;
    const int64_t granule = last.kernel().row_granule();
    const int64_t granules = (last.height() + granule - 1) / granule;
    const int64_t parts = std::min<int64_t>(request.call.pool->threads_for(work_), granules);
    for (int64_t part = 0; part < parts; ++part) {
      const RowRange share{granules * part / parts * granule,
                           std::min(granules * (part + 1) / parts * granule, last.height())};
      tasks_.push_back(Scheduler(links_, share).tasks);
    }
    lay_out_rings();
  }

  size_t scratch_bytes(const Call&) const override {
    return checked_size(checked_multiply(static_cast<int64_t>(part_bytes_), std::ssize(tasks_)));
  }

  void run(const Call& call) override {
    call.pool->for_each(tasks_.size(), work_, [&](size_t part, size_t) {
      for (int64_t image = 0; image < call.out().shape[0]; ++image) {
        for (const Task& task : tasks_[part]) {
          if (work_ > kWorkPerSlice) check_interruption();
          run_task(call, image, task, call.scratch + part * part_bytes_);
        }
      }
    });
  }

 private:
  Source source_of(const Node& chain, TensorId id) const {
    for (size_t index = 0; index < links_.size(); ++index) {
      if (links_[index].stage->node().output() == id) return {.stage = static_cast<int>(index)};
    }
    const auto found = std::find(chain.inputs.begin(), chain.inputs.end(), id);
    return {.chain_input = static_cast<int>(found - chain.inputs.begin())};
  }

  static bool reads_in_one_piece(const Link& link, size_t input) {
    return link.sources[input].stage != kUnread &&
           link.stage->kernel().rows_of(input)->is_pointwise();
  }

  // A band is cut where a ring wraps, so rings hold whole granules of all that must not be cut.
  // The stages' own scratch comes first, and is shared.
  void lay_out_rings() {
    std::vector<int64_t> multiples;
    for (const Link& link : links_) {
      const RowKernel& kernel = link.stage->kernel();
      multiples.push_back(link.band);
      part_bytes_ = std::max(part_bytes_, align_up(kernel.row_scratch_bytes(link.band)));
      for (size_t input = 0; input < link.sources.size(); ++input) {
        if (!reads_in_one_piece(link, input)) continue;
        int64_t& multiple = multiples[link.sources[input].stage];
        multiple = std::lcm(multiple, kernel.row_granule());
      }
    }
    for (size_t index = 0; index + 1 < links_.size(); ++index) {
      Link& link = links_[index];
      const int64_t rounded =
          (link.capacity + multiples[index] - 1) / multiples[index] * multiples[index];
      link.capacity = std::min(rounded, link.stage->height());
      link.ring_offset = part_bytes_;
      const size_t ring = align_up(static_cast<size_t>(link.capacity) * link.stage->row_bytes());
      part_bytes_ = checked_size(static_cast<int64_t>(part_bytes_) + static_cast<int64_t>(ring));
    }
  }

  static Rows ring_of(const Link& link, std::byte* scratch) {
    return {scratch + link.ring_offset, link.stage->row_bytes(), link.capacity};
  }

  void run_task(const Call& call, int64_t image, const Task& task, std::byte* scratch) const {
    const Link& link = links_[task.link];
    const RowKernel& kernel = link.stage->kernel();
    Rows inputs[RowKernel::kMostInputs];
    for (size_t input = 0; input < link.sources.size(); ++input) {
      const Source& source = link.sources[input];
      if (source.stage != kUnread) inputs[input] = ring_of(links_[source.stage], scratch);
      if (source.chain_input == kUnread) continue;
      inputs[input] = kernel.image_rows(call.in(source.chain_input), input, call.out(), image);
    }
    const Rows output =
        &link == &links_.back() ? rows_of_image(call.out(), image) : ring_of(link, scratch);
    for (int64_t first = task.rows.first, last = 0; first < task.rows.last; first = last) {
      last = task.rows.last;
      for (size_t input = 0; last > first + 1 && input < link.sources.size(); ++input) {
        if (!reads_in_one_piece(link, input)) continue;
        last = std::min(last, (first / inputs[input].capacity + 1) * inputs[input].capacity);
      }
      const FloatMode mode(link.stage->flushes());
      kernel.run_rows({inputs, output, first, last, scratch});
    }
  }

  std::vector<Link> links_;
  std::vector<std::vector<Task>> tasks_;  // for each thread
  size_t part_bytes_ = 0;
  double work_ = 0;
};

constexpr Candidate kCandidates[] = {
    {.op = "Stream",
     .name = "stream",
     .fit = [](const KernelRequest&) { return Fit::best; },
     .create = make_kernel<StreamKernel>},
};

}  // namespace

std::span<const Candidate> stream_candidates() { return kCandidates; }

}  // namespace skiff
