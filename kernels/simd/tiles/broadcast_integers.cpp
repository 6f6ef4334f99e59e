// The default integer micro-kernels, which broadcast each step of A.
#include "kernels/simd/tiles/integer_strip.h"

namespace skiff::SKIFF_ISA {
namespace {

template <Operands kOperands>
struct Steps {
  using Short = Steps;
  // Only the row that does most of a CPU's products gets code to requantize in registers: the byte
  // row where the CPU has a four-way dot product, and otherwise the row with int16 weights.
  static constexpr bool kRequantizes =
      kOperands == (kHasQuads ? Operands::u8_i8 : Operands::i16_i16);
  static constexpr size_t tallest(size_t vectors) {
    return 2 * vectors <= kNarrowPanelVectors ? 8 : 6;
  }
  static constexpr size_t after(size_t rows) { return smaller<size_t>(rows - 1, 4); }

  template <size_t kRows, size_t kVectors>
  SKIFF_INLINE static void sum(const IntegerStrip& strip, const Words* starts,
                               Words (&sums)[kRows][kVectors]) {
    constexpr bool kWidens = kOperands == Operands::i16_i8;
    start_columns(starts, sums);
    const uint8_t* a = strip.a;
    const int8_t* b = strip.b;
    const size_t a_row = strip.a_row;
    const uint8_t* const end = a + 4 * strip.steps;
    do {
      Words columns[kVectors];
      SKIFF_UNROLL
      for (size_t v = 0; v < kVectors; ++v, b += (kWidens ? 2 : 4) * kLanes)
        columns[v] = kWidens ? widen_to_halves(b) : load_as<Words>(b);
      SKIFF_UNROLL
      for (size_t r = 0; r < kRows; ++r) {
        const Words repeated = splat_word(load_as<uint32_t>(a + r * a_row));
        SKIFF_UNROLL
        for (size_t v = 0; v < kVectors; ++v) {
          if constexpr (kOperands == Operands::u8_i8) {
            sums[r][v] = dot_quads(sums[r][v], repeated, columns[v]);
          } else {
            sums[r][v] = dot_pairs(sums[r][v], repeated, columns[v]);
          }
        }
      }
      a += 4;
    } while (a != end);
  }
};

template <class Tile>
constexpr MicroKernel row_of(const char* name, Operands operands, uint8_t group,
                             WeightLimit limit = WeightLimit::none) {
  return {.name = name,
          .operands = operands,
          .needs = Isa::SKIFF_ISA,
          .rows = Tile::tallest(kNarrowPanelVectors),
          .vectors = kNarrowPanelVectors,
          .lanes = kLanes,
          .group = group,
          .run = smaller<uint8_t>(group, 4),
          .limit = limit,
          .multiply_integers = multiply_integers<Tile>};
}

#ifdef SKIFF_HAS_OCTETS
struct OctetSteps {
  using Short = OctetSteps;
  static constexpr bool kRequantizes = true;
  static constexpr size_t tallest(size_t /*vectors*/) { return 4; }
  static constexpr size_t after(size_t rows) { return rows - 1; }

  template <size_t kRows, size_t kVectors>
  SKIFF_INLINE static void sum(const IntegerStrip& strip, const Words* starts,
                               Words (&sums)[kRows][kVectors]) {
    start_columns(starts, sums);
    const int8_t* b = strip.b;
    const size_t a_row = strip.a_row;
    const auto add_octet = [&](const uint8_t* a) __attribute__((always_inline)) {
      Words columns[kVectors][2];
      SKIFF_UNROLL
      for (size_t index = 0; index < 2 * kVectors; ++index, b += sizeof(Words))
        columns[index % kVectors][index / kVectors] = load_as<Words>(b);
      SKIFF_UNROLL
      for (size_t r = 0; r < kRows; ++r, a += a_row) {
        const Words repeated[2] = {splat_word(load_as<uint32_t>(a)),
                                   splat_word(load_as<uint32_t>(a + 4))};
        SKIFF_UNROLL
        for (size_t v = 0; v < kVectors; ++v)
          sums[r][v] = dot_octets(sums[r][v], repeated, columns[v]);
      }
    };
    for (const uint8_t *a = strip.a, *end = a + 4 * strip.steps; a != end; a += 8) add_octet(a);
    for (size_t extra = 0; extra < strip.extras; ++extra)
      add_octet(strip.a + strip.extra_positions[extra]);
  }
};
#endif

}  // namespace

extern const MicroKernel kBroadcastI16 =
    row_of<Steps<Operands::i16_i16>>("broadcast", Operands::i16_i16, 2);
#ifdef SKIFF_HAS_QUADS
extern const MicroKernel kBroadcastBytes =
    row_of<Steps<Operands::u8_i8>>("broadcast", Operands::u8_i8, 4);
#else
extern const MicroKernel kBroadcastI16I8 =
    row_of<Steps<Operands::i16_i8>>("broadcast", Operands::i16_i8, 2);
#endif
#ifdef SKIFF_HAS_OCTETS
extern const MicroKernel kBroadcastBytes =
    row_of<OctetSteps>("octets", Operands::u8_i8, 8, WeightLimit::octets);
#endif

}  // namespace skiff::SKIFF_ISA
