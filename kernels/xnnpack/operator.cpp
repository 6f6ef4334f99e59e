#include "kernels/xnnpack/operator.h"

#include <xnnpack.h>

#include <cstring>
#include <new>

#include "platform/error.h"
#include "platform/fork.h"

namespace skiff::xnnpack {
namespace {

thread_local ptrdiff_t thread_bytes = 0;

// Each block starts with its size, in a header as wide as the widest alignment.
void* allocate(void*, size_t size) {
  if (size > PTRDIFF_MAX - kAlignment) return nullptr;
  auto* block = static_cast<std::byte*>(
      ::operator new (size + kAlignment, std::align_val_t{kAlignment}, std::nothrow));
  if (block == nullptr) return nullptr;
  std::memcpy(block, &size, sizeof size);
  thread_bytes += static_cast<ptrdiff_t>(size);
  return block + kAlignment;
}

size_t size_of(const void* pointer) {
  size_t size = 0;
  std::memcpy(&size, static_cast<const std::byte*>(pointer) - kAlignment, sizeof size);
  return size;
}

void deallocate(void*, void* pointer) {
  if (pointer == nullptr) return;
  thread_bytes -= static_cast<ptrdiff_t>(size_of(pointer));
  ::operator delete (static_cast<std::byte*>(pointer) - kAlignment, std::align_val_t{kAlignment});
}

// A block never shrinks, so that reshaping to smaller extents allocates nothing.
void* reallocate(void* context, void* pointer, size_t size) {
  if (pointer != nullptr && size <= size_of(pointer)) return pointer;
  void* moved = allocate(context, size);
  if (moved != nullptr && pointer != nullptr) {
    std::memcpy(moved, pointer, size_of(pointer));
    deallocate(context, pointer);
  }
  return moved;
}

void initialize() {
  static constexpr xnn_allocator kAllocator{
      nullptr,
      allocate,
      reallocate,
      deallocate,
      [](void* context, size_t, size_t size) { return allocate(context, size); },
      deallocate};
  check(xnn_initialize(&kAllocator));
}

}  // namespace

// A weights cache with room for one operator. XNNPACK's own never finds what it holds.
struct OperatorHandle::State {
  static State& of(void* context) { return *static_cast<State*>(context); }

  State() = default;
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() {
    if (op != nullptr) xnn_delete_operator(op);
  }

  void* reserve(size_t size) {
    try {
      fresh = Buffer::zeroed(size);
      return fresh.data();
    } catch (const std::bad_alloc&) {
      return nullptr;
    }
  }

  Blob packed;
  Buffer fresh;
  xnn_operator_t op = nullptr;
  xnn_weights_cache_provider cache{
      this,
      [](void* context, const xnn_weights_cache_look_up_key*) {
        return of(context).packed.data != nullptr ? 0 : SIZE_MAX;
      },
      [](void* context, size_t size) { return of(context).reserve(size); },
      [](void* context, const xnn_weights_cache_look_up_key*, void*, size_t) {
        if (of(context).packed.data == nullptr) of(context).packed = of(context).fresh;
        return size_t{0};
      },
      [](void*) { return true; },
      [](void* context, size_t offset) -> void* {
        return const_cast<std::byte*>(of(context).packed.data) + offset;
      },
      [](void*) { return xnn_status_success; }};
};

OperatorHandle::OperatorHandle(ShareWeights share, Create create) : state_(new State) {
  const NoFork no_fork;  // XNNPACK sets up each kind of operator under a lock
  initialize();
  State& state = *state_;
  const auto create_operator = [&] {
    check(create(&state.cache, &state.op));
    // A convolution that gets no memory for its zero padding is deleted, yet reports success.
    if (state.op == nullptr) throw std::bad_alloc();
  };
  state.packed = share([&] {
    create_operator();
    return state.packed;
  });
  if (state.op == nullptr) create_operator();
  state.fresh = {};
}

OperatorHandle::~OperatorHandle() = default;

xnn_operator* OperatorHandle::get() const { return state_->op; }

void OperatorHandle::run(const ThreadPool& pool) const {
  check(xnn_run_operator(state_->op, pool.handle()));
}

ptrdiff_t allocated_bytes() { return thread_bytes; }

void check(int status) {
  if (status == xnn_status_out_of_memory) throw std::bad_alloc();
  require_supported(status == xnn_status_success, "XNNPACK failed with status ", status);
}

}  // namespace skiff::xnnpack
