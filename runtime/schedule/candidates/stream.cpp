// Runs a chain of members depth first. Each thread takes a share of the last member's rows, and has
// a ring for every tensor within the chain. The order of the bands is worked out in reshape().
//
// A share is a few pieces, so that a thread that is done can take some from a slow one. It must
// then fill its rings anew, so each piece has two lists of bands.
#include <algorithm>
#include <numeric>

#include "kernels/tiling.h"
#include "platform/clock.h"
#include "platform/float_mode.h"
#include "platform/interruption.h"
#include "runtime/schedule/chain_kernel.h"

namespace skiff {
namespace {

constexpr int kUnread = -1;
constexpr int64_t kMostPieces = 4;  // of a share

// An input is the output of an earlier member, or one of the chain's own inputs.
struct Source {
  int member = kUnread;
  int chain_input = kUnread;
};

struct Link {
  std::unique_ptr<ChainMember> member;
  std::vector<Source> sources;
  std::vector<std::pair<int, size_t>> readers;  // of its output: a link, and which of its inputs
  uint64_t version = 0;                         // of the member, when the rest was worked out
  int64_t band = 1;
  int64_t capacity = 1;  // of the ring that holds its output
  int64_t multiple = 1;  // of rows, of which the capacity is one
  size_t ring_offset = 0, row_bytes = 0;
  RowRange todo;  // while a share is being ordered
  // The most extreme so far.
  int64_t least_band = INT64_MAX, most_rows = 0;
  size_t most_row_bytes = 0;
};

struct Task {
  int link;
  RowRange rows;
};

struct Piece {
  struct Tasks {
    size_t first, last;
  };
  Tasks continued;  // by the thread that has done all of the share before it
  Tasks afresh;
};

// Orders the bands for one share of the output, and makes the rings large enough for that order.
class Scheduler {
 public:
  Scheduler(std::vector<Link>& links, std::vector<Task>& tasks, RowRange share)
      : links_(links), tasks_(tasks) {
    for (Link& link : links_) link.todo = {INT64_MAX, 0};
    links_.back().todo = share;
    for (auto index = static_cast<int>(links_.size()) - 1; index >= 0; --index) {
      Link& link = links_[index];
      if (is_empty(link.todo)) continue;
      link.todo = link.member->aligned(link.todo);
      for_each_read(link, link.todo, [&](int source, RowRange rows) {
        RowRange& todo = links_[source].todo;
        todo = {std::min(todo.first, rows.first), std::max(todo.last, rows.last)};
      });
    }
  }

  // Adds the bands that are missing for the output up to this row.
  Piece::Tasks add_until(int64_t row) {
    const size_t first = tasks_.size();
    compute(static_cast<int>(links_.size()) - 1, row);
    return {first, tasks_.size()};
  }

 private:
  static bool is_empty(RowRange rows) { return rows.first >= rows.last; }

  static void for_each_read(const Link& link, RowRange band,
                            FunctionRef<void(int, RowRange)> visit) {
    for (size_t input = 0; input < link.sources.size(); ++input) {
      if (link.sources[input].member == kUnread) continue;
      const RowRange rows = link.member->kernel().rows_read(input, band);
      if (!is_empty(rows)) visit(link.sources[input].member, rows);
    }
  }

  void compute(int index, int64_t until) {
    Link& link = links_[index];
    RowRange& todo = link.todo;
    while (todo.first < until) {
      const RowRange band{todo.first,
                          std::min((todo.first / link.band + 1) * link.band, todo.last)};
      for_each_read(link, band, [&](int source, RowRange rows) { compute(source, rows.last); });
      int64_t oldest = band.first;
      for (const auto& [reader, input] : link.readers) {
        if (is_empty(links_[reader].todo)) continue;
        const RowRange rows = links_[reader].member->kernel().rows_read(input, links_[reader].todo);
        if (!is_empty(rows)) oldest = std::min(oldest, rows.first);
      }
      link.capacity = std::max(link.capacity, band.last - oldest);
      tasks_.push_back({index, band});
      todo.first = band.last;
    }
  }

  std::vector<Link>& links_;
  std::vector<Task>& tasks_;
};

class StreamKernel final : public ChainKernel {
 public:
  explicit StreamKernel(const KernelRequest& request)
      : tight_(request.node.attributes.flag("tight")), dynamic_(request.dynamic) {
    const PlanContext context{request.options, request.policy, request.weights, *request.call.pool,
                              *request.call.control};
    for (const Node& node : request.node.attributes.graph("nodes").nodes) {
      Link link{ChainMember::create(request.graph, node, context, request.held)};
      if (!link.member) fail(Status::internal, describe(node.name, node.op), " no longer streams");
      for (size_t input = 0; input < node.inputs.size(); ++input) {
        const Source source =
            link.member->reads(input) ? source_of(request.node, node.inputs[input]) : Source{};
        link.sources.push_back(source);
        if (source.member != kUnread)
          links_[source.member].readers.emplace_back(static_cast<int>(links_.size()), input);
      }
      links_.push_back(std::move(link));
    }
    const auto threads = static_cast<size_t>(request.call.pool->threads());
    most_pieces_ = threads > 1 && !tight_ ? kMostPieces : 1;
    pieces_.reserve(threads * static_cast<size_t>(most_pieces_));
    continues_at_.resize(threads);
  }

  // Only a member that has been reshaped can tell, so this reshapes them.
  bool takes(const Call& call) const override {
    for (const Link& link : links_) {
      ChainMember& member = *link.member;
      for (size_t input = 0; input < link.sources.size(); ++input) {
        const Source& source = link.sources[input];
        if (source.member != kUnread)
          member.set_shape(input, links_[source.member].member->output().shape);
        if (source.chain_input != kUnread)
          member.set_shape(input, call.in(source.chain_input).shape);
      }
      if (!member.follow() || member.output().shape[0] != call.out().shape[0]) return false;
      for (size_t input = 0; input < link.sources.size(); ++input) {
        if (link.sources[input].member != kUnread && member.kernel().rows_of(input) == nullptr)
          return false;
      }
    }
    return links_.back().member->output().shape == call.out().shape;
  }

  void reshape(const Call& call) override {
    if (!takes(call)) fail(Status::internal, "a chain was given extents that it cannot stream");
    const auto is_current = [](const Link& link) { return link.version == link.member->version(); };
    if (std::all_of(links_.begin(), links_.end(), is_current)) return;

    bool grew = false;
    size_t most_tasks = 0;
    work_ = 0;
    for (Link& link : links_) {
      const ChainMember& member = *link.member;
      const auto outputs = static_cast<double>(member.output().elements());
      work_ += std::max(member.multiply_adds() + 8 * outputs, member.kernel().work());
      link.band = member.band_rows(tight_);
      grew = grew || member.height() > link.most_rows || member.row_bytes() > link.most_row_bytes;
      link.least_band = std::min(link.least_band, link.band);
      link.most_rows = std::max(link.most_rows, member.height());
      link.most_row_bytes = std::max(link.most_row_bytes, member.row_bytes());
      most_tasks += static_cast<size_t>(link.most_rows / link.least_band + 2);
    }
    if (dynamic_) tasks_.reserve(most_tasks * pieces_.capacity());
    schedule(*call.pool);
    if (!grew && part_bytes_ > most_part_bytes_) {
      // Narrower images get higher bands, and those can take more bytes than the widest did.
      for (Link& link : links_) link.band = link.least_band;
      schedule(*call.pool);
    }
    most_part_bytes_ = std::max(most_part_bytes_, part_bytes_ + (dynamic_ && grew ? spare() : 0));
    most_parts_ = std::max(most_parts_, shares_);
    for (Link& link : links_) link.version = link.member->version();
  }

  size_t scratch_bytes(const Call&) const override {
    return checked_size(checked_multiply(static_cast<int64_t>(most_part_bytes_),
                                         static_cast<int64_t>(most_parts_)));
  }

  void run(const Call& call) override {
    const size_t each = pieces_.size() / shares_,
                 in_share = each * static_cast<size_t>(call.out().shape[0]);
    std::fill(continues_at_.begin(), continues_at_.end(), 0);
    const auto run_pieces = [&](size_t begin, size_t end, size_t slot) {
      for (size_t index = begin; index < end; ++index) {
        const Piece& piece = pieces_[index / in_share * each + index % each];
        const bool continues = index % each == 0 || continues_at_[slot] == index;
        continues_at_[slot] = continues ? index + 1 : 0;
        const Piece::Tasks tasks = continues ? piece.continued : piece.afresh;
        for (size_t task = tasks.first; task < tasks.last; ++task) {
          if (work_ > kWorkPerSlice) check_interruption();
          const double start = member_seconds_ != nullptr ? monotonic_seconds() : 0;
          run_task(call, static_cast<int64_t>(index % in_share / each), tasks_[task],
                   call.scratch + slot * part_bytes_);
          if (member_seconds_ != nullptr)
            member_seconds_[slot * links_.size() + tasks_[task].link] +=
                monotonic_seconds() - start;
        }
      }
    };
    call.pool->for_ranges(shares_ * in_share, work_, run_pieces, 1, shares_);
  }

  size_t member_count() const override { return links_.size(); }
  const ChainMember& member(size_t index) const override { return *links_[index].member; }

 private:
  Source source_of(const Node& chain, TensorId id) const {
    for (size_t index = 0; index < links_.size(); ++index) {
      if (links_[index].member->node().output() == id) return {.member = static_cast<int>(index)};
    }
    const auto found = std::find(chain.inputs.begin(), chain.inputs.end(), id);
    return {.chain_input = static_cast<int>(found - chain.inputs.begin())};
  }

  void schedule(const ThreadPool& pool) {
    const ChainMember& last = *links_.back().member;
    const int64_t granule = last.kernel().row_granule();
    const int64_t granules = (last.height() + granule - 1) / granule;
    const int64_t shares = std::min<int64_t>(pool.threads_for(work_), granules);
    for (Link& link : links_) link.capacity = 1;
    tasks_.clear();
    pieces_.clear();
    shares_ = static_cast<size_t>(shares);
    const int64_t band = links_.back().band;
    const int64_t pieces =
        std::clamp<int64_t>(last.height() / shares / band, 1, shares > 1 ? most_pieces_ : 1);
    for (int64_t index = 0; index < shares; ++index) {
      const RowRange share{granules * index / shares * granule,
                           std::min(granules * (index + 1) / shares * granule, last.height())};
      const auto start_of = [&](int64_t piece) {
        const int64_t row = share.first + (share.last - share.first) * piece / pieces;
        return piece == 0 ? row : std::min((row + band - 1) / band * band, share.last);
      };
      Scheduler whole(links_, tasks_, share);
      for (int64_t piece = 0; piece < pieces; ++piece)
        pieces_.push_back({whole.add_until(start_of(piece + 1))});
      for (int64_t piece = 1; piece < pieces; ++piece) {
        const RowRange rows{start_of(piece), start_of(piece + 1)};
        pieces_[static_cast<size_t>(index * pieces + piece)].afresh =
            Scheduler(links_, tasks_, rows).add_until(rows.last);
      }
    }
    lay_out_rings();
  }

  // At smaller extents, pads and the edges of shares fall otherwise, and a ring may need one more
  // band, or the rows under one more granule of its reader.
  size_t spare() const {
    size_t bytes = 0;
    for (const Link& link : std::span(links_).first(links_.size() - 1)) {
      const int64_t height = link.member->height();
      int64_t more = 1;
      for (const auto& [reader, input] : link.readers) {
        const ChainMember& next = *links_[reader].member;
        const int64_t stride = ceil_div(height, next.height());
        more = std::max(more, next.kernel().row_granule() * stride);
      }
      const int64_t rows =
          std::min(ceil_div(more, link.multiple) * link.multiple, height - link.capacity);
      bytes += align_up(static_cast<size_t>(rows) * link.member->row_bytes());
    }
    return bytes;
  }

  static bool reads_in_one_piece(const Link& link, size_t input) {
    return link.sources[input].member != kUnread &&
           link.member->kernel().rows_of(input)->is_pointwise();
  }

  // A band is cut where a ring wraps, so rings hold whole granules of all that must not be cut.
  // The members' own scratch comes first, and is shared.
  void lay_out_rings() {
    part_bytes_ = 0;
    for (Link& link : links_) {
      const RowKernel& kernel = link.member->kernel();
      link.multiple = link.band;
      part_bytes_ = std::max(part_bytes_, align_up(kernel.row_scratch_bytes(link.band)));
      for (size_t input = 0; input < link.sources.size(); ++input) {
        if (!reads_in_one_piece(link, input)) continue;
        int64_t& multiple = links_[link.sources[input].member].multiple;
        multiple = std::lcm(multiple, kernel.row_granule());
      }
    }
    for (size_t index = 0; index + 1 < links_.size(); ++index) {
      Link& link = links_[index];
      const int64_t rounded = (link.capacity + link.multiple - 1) / link.multiple * link.multiple;
      link.capacity = std::min(rounded, link.member->height());
      link.ring_offset = part_bytes_;
      link.row_bytes = link.member->row_bytes();
      const size_t ring = align_up(static_cast<size_t>(link.capacity) * link.row_bytes);
      part_bytes_ = checked_size(static_cast<int64_t>(part_bytes_) + static_cast<int64_t>(ring));
    }
  }

  static Rows ring_of(const Link& link, std::byte* scratch) {
    return {scratch + link.ring_offset, link.row_bytes, link.capacity};
  }

  void run_task(const Call& call, int64_t image, const Task& task, std::byte* scratch) const {
    const Link& link = links_[task.link];
    const RowKernel& kernel = link.member->kernel();
    Rows inputs[RowKernel::kMostInputs];
    for (size_t input = 0; input < link.sources.size(); ++input) {
      const Source& source = link.sources[input];
      if (source.member != kUnread) inputs[input] = ring_of(links_[source.member], scratch);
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
      const FloatMode mode(link.member->flushes());
      kernel.run_rows({inputs, output, first, last, scratch});
    }
  }

  bool tight_, dynamic_;
  std::vector<Link> links_;
  std::vector<Task> tasks_;
  std::vector<Piece> pieces_;         // of each share in turn
  std::vector<size_t> continues_at_;  // for each slot, the piece that its rings are ready for
  size_t shares_ = 0;
  int64_t most_pieces_ = 1;
  size_t part_bytes_ = 0;
  size_t most_part_bytes_ = 0, most_parts_ = 0;  // so far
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
