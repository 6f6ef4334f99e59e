#include "runtime/session/declarations.h"

namespace skiff {

std::array<const Declarations*, 2> declared_in(const Module& module, const Options& options) {
  const auto own =
      module.declared_for.find(options.entry.empty() ? module.entries[0].name : options.entry);
  return {own != module.declared_for.end() ? &own->second : &module.declared, &module.declared};
}

std::optional<Shape> largest_shape(const Module& module, const Options& options,
                                   const std::string& input) {
  const auto [own, shared] = declared_in(module, options);
  for (const auto* shapes :
       {&options.largest_shapes, &own->largest_shapes, &shared->largest_shapes}) {
    if (const auto found = shapes->find(input); found != shapes->end()) return found->second;
  }
  return {};
}

DType cache_type_named(std::string_view name) {
  for (const DType type : {DType::f32, DType::f16, DType::i8}) {
    if (name == type_name(type)) return type;
  }
  return DType::unknown;
}

DType cache_type(const Module& module, const Options& options) {
  if (options.cache_type != DType::unknown) return options.cache_type;
  const auto stored = module.metadata.find("skiff.cache_type");
  if (stored == module.metadata.end()) return DType::f32;
  const DType type = cache_type_named(stored->second);
  require_supported(type != DType::unknown, "the model's skiff.cache_type is ",
                    Quoted{stored->second},
                    "; set the option cache_type to float32, float16 or int8");
  return type;
}

void add_stored_extents(const Module& module, Options& options) {
  for (const Declarations* stored : declared_in(module, options)) {
    for (const auto& [name, extent] : stored->largest_extents)
      options.largest_extents.emplace(name, extent);
  }
}

void store_state(Module& module, const Options& options) {
  const bool is_for_one = !options.entry.empty() && module.entries.size() > 1;
  const auto store = [&](auto table, const auto& given, bool is_own) {
    if (is_own) {
      (module.declared_for[options.entry].*table)[given.first] = given.second;
      return;
    }
    (module.declared.*table)[given.first] = given.second;
    for (auto& [entry, own] : module.declared_for) {
      if (!is_for_one || entry == options.entry) (own.*table).erase(given.first);
    }
  };
  for (const auto& tie : options.state) {
    // Entries that have the same ends share a tie, unless the file already ties that output.
    const auto known = module.declared.ties.find(tie.first);
    const bool differs = known != module.declared.ties.end() && known->second != tie.second;
    store(&Declarations::ties, tie, is_for_one && differs);
  }
  for (const auto& bound : options.largest_shapes)
    store(&Declarations::largest_shapes, bound, is_for_one);
  for (const auto& bound : options.largest_extents)
    store(&Declarations::largest_extents, bound, is_for_one);
}

}  // namespace skiff
