# What makes libskiff.so smaller without touching the kernels' code.
include(CheckLinkerFlag)
include(CheckSourceCompiles)

# GCC's "fat" objects hold machine code beside the input for link-time optimization (LTO). So one
# compile serves both libskiff.so, which LTO shrinks by 0.1 MB, and the programs, which link fast.
set(SKIFF_FAT_OBJECTS OFF)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND PROJECT_IS_TOP_LEVEL AND NOT APPLE AND NOT WIN32
   AND NOT SKIFF_SANITIZE AND NOT CMAKE_BUILD_TYPE STREQUAL Debug)
  block() # LLD, for one, cannot load GCC's plugin.
    set(CMAKE_REQUIRED_FLAGS -flto)
    check_source_compiles(CXX "int main() {}" SKIFF_LTO_WORKS)
  endblock()
  set(SKIFF_FAT_OBJECTS ${SKIFF_LTO_WORKS})
endif()
if(SKIFF_FAT_OBJECTS)
  # GCC optimizes such objects in every link that does not say otherwise.
  add_link_options("$<$<NOT:$<BOOL:$<TARGET_PROPERTY:SKIFF_USES_LTO>>>:-fno-lto>")
endif()

# For a target that is compiled with -Os.
function(skiff_compile_for_size target)
  # GCC overrates tiny functions, such as string_view's constructor: their calls are larger.
  target_compile_options(${target} PRIVATE "$<$<CXX_COMPILER_ID:GNU>:--param=max-inline-insns-size=2>")
  if(SKIFF_FAT_OBJECTS)
    target_compile_options(${target} PRIVATE -flto -ffat-lto-objects)
  endif()
endfunction()

function(skiff_optimize_at_link_time target)
  if(SKIFF_FAT_OBJECTS AND SKIFF_LTO)
    set_target_properties(${target} PROPERTIES SKIFF_USES_LTO ON)
    # Each function keeps the level that it was compiled with. The sections are for the linker to
    # drop and fold, and its -O2 lets strings share their ends.
    target_link_options(${target} PRIVATE -flto -flto-partition=one -Os -ffunction-sections
                        -fdata-sections LINKER:-O2)
    # After LTO, gold misses what __builtin_cpu_supports needs of libgcc. Fail here, not at load.
    target_link_options(${target} PRIVATE LINKER:--no-undefined)
  endif()
endfunction()

# Templates leave many functions with the same code, and folding them saves 2%. LLD and gold can.
function(skiff_fold_identical_code target)
  check_linker_flag(CXX LINKER:--icf=safe SKIFF_LINKER_FOLDS)
  if(SKIFF_LINKER_FOLDS)
    target_link_options(${target} PRIVATE LINKER:--icf=safe)
  elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64)$")
    check_linker_flag(CXX "-fuse-ld=gold;LINKER:--icf=safe" SKIFF_GOLD_FOLDS)
    target_link_options(${target} PRIVATE "$<$<BOOL:${SKIFF_GOLD_FOLDS}>:-fuse-ld=gold;LINKER:--icf=safe>")
  endif()
endfunction()
