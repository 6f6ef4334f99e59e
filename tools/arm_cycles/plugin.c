// A QEMU plugin that records the last interval between two calls of a marker system call: how often
// each block of instructions ran, and windows of the instruction stream, spread over the interval.
//
//   -plugin plugin.so,out=FILE,marker=SYSCALL,window=INSTRUCTIONS
//
// The file has these lines:
//   block ID RUNS SYMBOL WORD...   the instructions as hexadecimal words
//   window ID...                   blocks in the order in which they ran
//   elsewhere INSTRUCTIONS         what threads other than the first ran
#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// Version 4 of QEMU's plugin interface. conda-forge's package comes without its header.
typedef uint64_t PluginId;
struct qemu_plugin_tb;
struct qemu_plugin_insn;
void qemu_plugin_register_vcpu_tb_trans_cb(PluginId, void (*)(PluginId, struct qemu_plugin_tb*));
void qemu_plugin_register_vcpu_tb_exec_cb(struct qemu_plugin_tb*, void (*)(unsigned, void*),
                                          int flags, void* data);
void qemu_plugin_register_vcpu_syscall_cb(PluginId, void (*)(PluginId, unsigned, int64_t));
void qemu_plugin_register_atexit_cb(PluginId, void (*)(PluginId, void*), void* data);
size_t qemu_plugin_tb_n_insns(const struct qemu_plugin_tb*);
struct qemu_plugin_insn* qemu_plugin_tb_get_insn(const struct qemu_plugin_tb*, size_t index);
size_t qemu_plugin_insn_data(const struct qemu_plugin_insn*, void* bytes, size_t size);
const char* qemu_plugin_insn_symbol(const struct qemu_plugin_insn*);
int qemu_plugin_version = 4;

enum { kMostWindows = 2048 };

typedef struct Block {
  struct Block* next;
  const char* symbol;
  uint64_t runs[2];  // by interval
  uint32_t id;
  uint32_t size;
  uint32_t words[];
} Block;

typedef struct {
  uint32_t* ids;
  size_t size;
} Window;

typedef struct {
  Window windows[kMostWindows];
  size_t window_count;
  atomic_uint_fast64_t elsewhere;
} Interval;

static const char* out_path;
static int64_t marker = -1;
static int64_t window_length;

static _Atomic(Block*) blocks;
static atomic_uint block_count;
// One interval is being recorded, and the other is the last complete one.
static Interval intervals[2];
static int current;
static int64_t markers_seen;

// All in instructions.
static int64_t period;
static int64_t until_window;
static int64_t left_in_window;
static unsigned seed;

static void* allocate(size_t bytes) {
  void* memory = calloc(1, bytes);
  if (memory == NULL) abort();
  return memory;
}

// The interval's length is not known ahead, so the sampling slows down as it goes.
static void keep_every_other_window(Interval* interval) {
  for (size_t i = 1; i < kMostWindows / 2; ++i) {
    const Window dropped = interval->windows[i];
    interval->windows[i] = interval->windows[2 * i];
    interval->windows[2 * i] = dropped;
  }
  interval->window_count = kMostWindows / 2;
  period *= 2;
}

static void open_window(Interval* interval) {
  if (interval->window_count == kMostWindows) keep_every_other_window(interval);
  Window* window = &interval->windows[interval->window_count++];
  if (window->ids == NULL) window->ids = allocate(sizeof(uint32_t) * (size_t)window_length);
  window->size = 0;
  left_in_window = window_length;
  // A fixed distance could fall into step with a loop.
  until_window += period * 3 / 4 + rand_r(&seed) % (period / 2);
}

static void on_block(unsigned thread, void* data) {
  Block* block = data;
  Interval* interval = &intervals[current];
  if (thread != 0) {
    interval->elsewhere += block->size;
    return;
  }
  ++block->runs[current];
  until_window -= block->size;
  if (until_window < 0 && left_in_window <= 0) open_window(interval);
  if (left_in_window > 0) {
    Window* window = &interval->windows[interval->window_count - 1];
    window->ids[window->size++] = block->id;
    left_in_window -= block->size;
  }
}

static void on_translation(PluginId plugin, struct qemu_plugin_tb* translated) {
  (void)plugin;
  const size_t size = qemu_plugin_tb_n_insns(translated);
  Block* block = allocate(sizeof(Block) + size * sizeof(uint32_t));
  block->id = block_count++;
  block->size = (uint32_t)size;
  block->symbol = qemu_plugin_insn_symbol(qemu_plugin_tb_get_insn(translated, 0));
  for (size_t i = 0; i < size; ++i) {
    qemu_plugin_insn_data(qemu_plugin_tb_get_insn(translated, i), &block->words[i],
                          sizeof(uint32_t));
  }
  block->next = blocks;
  while (!atomic_compare_exchange_weak(&blocks, &block->next, block)) {
  }
  qemu_plugin_register_vcpu_tb_exec_cb(translated, on_block, 0, block);
}

static void begin_interval(void) {
  current = !current;
  for (Block* block = blocks; block != NULL; block = block->next) block->runs[current] = 0;
  intervals[current].window_count = 0;
  intervals[current].elsewhere = 0;
  period = 2 * window_length;
  until_window = left_in_window = 0;
  seed = 1;
}

static void on_system_call(PluginId plugin, unsigned thread, int64_t number) {
  (void)plugin;
  if (thread != 0 || number != marker) return;
  ++markers_seen;
  begin_interval();
}

static void write_interval(FILE* file, int which) {
  for (const Block* block = blocks; block != NULL; block = block->next) {
    if (block->runs[which] == 0) continue;
    const char* symbol = block->symbol != NULL && *block->symbol != '\0' ? block->symbol : "?";
    fprintf(file, "block %" PRIu32 " %" PRIu64 " %s", block->id, block->runs[which], symbol);
    for (uint32_t i = 0; i < block->size; ++i) fprintf(file, " %08" PRIx32, block->words[i]);
    fputc('\n', file);
  }
  const Interval* interval = &intervals[which];
  for (size_t i = 0; i < interval->window_count; ++i) {
    const Window* window = &interval->windows[i];
    fputs("window", file);
    for (size_t k = 0; k < window->size; ++k) fprintf(file, " %" PRIu32, window->ids[k]);
    fputc('\n', file);
  }
  fprintf(file, "elsewhere %" PRIu64 "\n", (uint64_t)interval->elsewhere);
}

static void on_program_end(PluginId plugin, void* data) {
  (void)plugin;
  (void)data;
  if (markers_seen < 2) return;
  FILE* file = fopen(out_path, "w");
  if (file == NULL) {
    perror(out_path);
    return;
  }
  write_interval(file, !current);
  fclose(file);
}

int qemu_plugin_install(PluginId plugin, const void* info, int argc, char** argv) {
  (void)info;
  for (int i = 0; i < argc; ++i) {
    if (strncmp(argv[i], "out=", 4) == 0) out_path = strdup(argv[i] + 4);
    if (strncmp(argv[i], "marker=", 7) == 0) marker = atoll(argv[i] + 7);
    if (strncmp(argv[i], "window=", 7) == 0) window_length = atoll(argv[i] + 7);
  }
  if (out_path == NULL || marker < 0 || window_length <= 0) {
    fputs("the plugin needs out=FILE,marker=SYSCALL,window=INSTRUCTIONS\n", stderr);
    return 1;
  }
  begin_interval();
  qemu_plugin_register_vcpu_tb_trans_cb(plugin, on_translation);
  qemu_plugin_register_vcpu_syscall_cb(plugin, on_system_call);
  qemu_plugin_register_atexit_cb(plugin, on_program_end, NULL);
  return 0;
}
