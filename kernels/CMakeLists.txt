add_library(skiff_kernels OBJECT)
skiff_add_sources(skiff_kernels -O2 . reference xnnpack)
# These run once for each step of a plan.
skiff_optimize_sources(-Os elementwise_lowering.cpp selection.cpp)
target_link_libraries(skiff_kernels PRIVATE skiff_xnnpack)
set(kernel_targets skiff_kernels)

file(GLOB_RECURSE versioned CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/kernels/*" "${PROJECT_SOURCE_DIR}/runtime/*")
add_custom_command(
  OUTPUT kernel_version.cpp DEPENDS ${versioned} VERBATIM
  COMMAND ${CMAKE_COMMAND} "-DROOT=${PROJECT_SOURCE_DIR}"
          "-DOUTPUT=${CMAKE_CURRENT_BINARY_DIR}/kernel_version.cpp"
          -P "${PROJECT_SOURCE_DIR}/toolchains/kernel_version.cmake")
target_sources(skiff_kernels PRIVATE "${CMAKE_CURRENT_BINARY_DIR}/kernel_version.cpp")

file(GLOB vector_sources CONFIGURE_DEPENDS simd/*.cpp)
set(dot_sources simd/integer_depthwise.cpp)
set(float_tile simd/tiles/broadcast_floats.cpp)
set(integer_tile simd/tiles/broadcast_integers.cpp)

# Compiles SOURCES for one instruction set, and the files in x86/ and arm/ whose names end in _SUFFIX.
# They are optimized in every build, since a function that is not inlined could be shared with code
# for a narrower one.
macro(skiff_add_isa isa)
  cmake_parse_arguments(isa "" SUFFIX "SOURCES;FLAGS" ${ARGN})
  if(NOT isa_SUFFIX)
    set(isa_SUFFIX ${isa})
  endif()
  file(GLOB handwritten CONFIGURE_DEPENDS x86/*_${isa_SUFFIX}.cpp arm/*_${isa_SUFFIX}.cpp)
  add_library(skiff_kernels_${isa} OBJECT ${isa_SOURCES} ${handwritten})
  string(TOUPPER ${isa} upper)
  target_compile_definitions(skiff_kernels_${isa} PRIVATE SKIFF_ISA=${isa} SKIFF_ISA_${upper})
  target_compile_options(skiff_kernels_${isa} PRIVATE -O2 -fno-math-errno ${isa_FLAGS})
  if(SKIFF_SANITIZE AND "${isa}" MATCHES "avx512|portable|f16")
    # Unrolled, these would take minutes to instrument.
    target_compile_definitions(skiff_kernels_${isa} PRIVATE SKIFF_UNROLL=)
  endif()
  if(SKIFF_SANITIZE MATCHES fuzzer)
    # Counting their branches would slow a fuzzer down and teach it little.
    target_compile_options(skiff_kernels_${isa} PRIVATE -fno-sanitize=fuzzer-no-link)
  endif()
  list(APPEND kernel_targets skiff_kernels_${isa})
endmacro()

# Compiles the files that are written over simd/stored.h for tensors of TYPE, with the vectors of BASE.
set(stored_sources convolution copy_runs depthwise elementwise narrow/unary pooling resize winograd)
set(summing_sources narrow/conversion normalization reduction)
list(TRANSFORM stored_sources REPLACE ".+" "simd/\\0.cpp")
list(TRANSFORM summing_sources REPLACE ".+" "simd/\\0.cpp")
macro(skiff_add_storage features type base)
  cmake_parse_arguments(storage "" "" "SOURCES;FLAGS" ${ARGN})
  string(TOUPPER "-DSKIFF_ISA_${features};-DSKIFF_ISA_${base}" vectors)
  list(REMOVE_DUPLICATES vectors)
  skiff_add_isa(${features}_${type} SOURCES ${stored_sources} ${storage_SOURCES}
                FLAGS ${storage_FLAGS} ${vectors} -DSKIFF_FEATURES=${features} -DSKIFF_STORAGE=${type})
endmacro()

macro(skiff_add_16_bits isa)
  skiff_add_storage(${isa} f16 ${isa} SOURCES ${summing_sources} simd/tiles/rounded_sums.cpp FLAGS ${ARGN})
  skiff_add_storage(${isa} bf16 ${isa} SOURCES ${summing_sources} FLAGS ${ARGN})
endmacro()

# For kernels that few CPUs need.
set(small -Os -DSKIFF_UNROLL=)
set(default_sources ${vector_sources} ${float_tile} ${integer_tile})
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64)$")
  set(block_tile x86/broadcast_blocks.cpp)
  set(avx2 -mavx2 -mfma -mf16c)
  set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
  set(avxvnni ${avx2}) # its two instructions are in assembly
  set(vnni ${avx512} -mavx512vnni)
  set(bf16 ${avx512} -mavx512bf16)
  if(SKIFF_EMULATE_AVX512)
    set(avx512 ${avx2} -O1 -include "${PROJECT_SOURCE_DIR}/test/support/avx512_emulation.h")
    set(avxvnni ${avx512})
    set(vnni ${avx512})
    set(bf16 ${avx512})
  endif()
  skiff_add_isa(portable SOURCES ${default_sources})
  skiff_add_isa(avx2 SOURCES ${default_sources} ${block_tile} FLAGS ${avx2})
  skiff_add_isa(avxvnni SOURCES ${dot_sources} ${integer_tile} ${block_tile} FLAGS ${avxvnni})
  skiff_add_isa(avx512 SOURCES ${default_sources} ${block_tile} FLAGS ${avx512})
  skiff_add_isa(avx512vnni SOURCES ${dot_sources} ${integer_tile} ${block_tile} FLAGS ${vnni})
  skiff_add_isa(avx512bf16 SOURCES ${float_tile} FLAGS ${bf16} -DSKIFF_ISA_AVX512)
  skiff_add_16_bits(portable ${small})
  skiff_add_16_bits(avx2 ${avx2})
  skiff_add_storage(avx512bf16 bf16 avx512 SOURCES ${summing_sources} FLAGS ${bf16})
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  skiff_add_isa(neon SUFFIX aarch64 SOURCES ${vector_sources})
  skiff_add_isa(neondot SOURCES ${dot_sources} FLAGS -march=armv8.2-a+dotprod)
  skiff_add_isa(neoni8mm FLAGS -march=armv8.2-a+dotprod+i8mm)
  skiff_add_16_bits(neon)
  skiff_add_storage(neonfp16 f16 neon SOURCES arm/lane_floats_aarch64.cpp FLAGS -march=armv8.2-a+fp16)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^arm")
  skiff_add_isa(portable SOURCES ${default_sources})
  skiff_add_isa(neon SUFFIX armv7 SOURCES ${vector_sources} FLAGS -mfpu=neon)
  skiff_add_16_bits(portable ${small})
  skiff_add_16_bits(neon -mfpu=neon)
else()
  skiff_add_isa(portable SOURCES ${default_sources})
  skiff_add_16_bits(portable ${small})
endif()
set(SKIFF_KERNEL_TARGETS ${kernel_targets} PARENT_SCOPE)
