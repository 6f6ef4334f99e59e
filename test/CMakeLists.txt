skiff_use_googletest()

add_library(skiff_test_support OBJECT)
skiff_add_sources(skiff_test_support -O1 support)
target_link_libraries(skiff_test_support PUBLIC skiff_internal GTest::gtest)
target_compile_definitions(skiff_test_support PRIVATE SKIFF_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

# One program for each folder: test/NAME/*.cpp becomes skiff_NAME_test.
function(skiff_add_test_program name)
  add_executable(skiff_${name}_test)
  skiff_add_sources(skiff_${name}_test -O0 ${name})
  target_precompile_headers(skiff_${name}_test PRIVATE <random> <gtest/gtest.h>)
  target_link_libraries(skiff_${name}_test PRIVATE skiff_test_support ${ARGN})
  skiff_use_utf8(skiff_${name}_test)
endfunction()

skiff_add_test_program(runtime skiff_schema)
add_test(NAME runtime COMMAND skiff_runtime_test)

# It replaces glibc's allocator, as the sanitizers do too.
if(CMAKE_SYSTEM_NAME STREQUAL "Linux" AND NOT CMAKE_CROSSCOMPILING AND NOT SKIFF_SANITIZE)
  skiff_add_test_program(faults)
  target_link_options(skiff_faults_test PRIVATE
                      "LINKER:--wrap=mmap64,--wrap=munmap,--wrap=pthread_create,--wrap=pthread_join")
  add_test(NAME faults COMMAND skiff_faults_test)
endif()

if(SKIFF_BUILD_TOOLS)
  skiff_add_test_program(converter skiff_converter)
  add_test(NAME converter COMMAND skiff_converter_test)
  if(UNIX) # they fork
    add_subdirectory(fuzz)
  endif()
endif()

# An instruction set that this CPU lacks is reported as skipped.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64)$")
  set(isas portable avx2 avxvnni avx512 avx512vnni)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  set(isas neon neondot neoni8mm)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^arm")
  set(isas portable neon)
else()
  set(isas portable)
endif()
skiff_add_test_program(kernels)
foreach(isa IN LISTS isas)
  add_test(NAME kernels_${isa} COMMAND skiff_kernels_test)
  set_tests_properties(kernels_${isa} PROPERTIES ENVIRONMENT SKIFF_TEST_ISA=${isa} SKIP_RETURN_CODE 77)
endforeach()

find_package(benchmark QUIET)
if(benchmark_FOUND AND NOT TARGET skiff_gtest)
  add_executable(skiff_kernels_benchmark support/guard_pages.cpp support/harness.cpp
                 support/quantized_graph.cpp)
  skiff_add_sources(skiff_kernels_benchmark -O0 benchmarks)
  target_link_libraries(skiff_kernels_benchmark PRIVATE skiff_internal GTest::gtest benchmark::benchmark)
  target_compile_definitions(skiff_kernels_benchmark PRIVATE SKIFF_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
endif()

add_executable(skiff_int4_product benchmarks/peers/int4_product.cpp)
target_link_libraries(skiff_int4_product PRIVATE skiff_platform ${SKIFF_KERNEL_TARGETS} skiff_xnnpack)

add_executable(skiff_describe_runs selection/describe_runs.c)
target_link_libraries(skiff_describe_runs PRIVATE skiff::skiff)

# A selective build for the demo's model, which the Python tests run.
if(SKIFF_BUILD_TOOLS AND NOT CMAKE_CROSSCOMPILING)
  skiff_select_objects(skiff_demo_selection "${PROJECT_SOURCE_DIR}/examples/demo/shapes.onnx" objects
                       --minimal)
  skiff_add_shared_library(skiff_demo_library ${objects})
  set_target_properties(skiff_demo_library PROPERTIES
                        LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/selected")
endif()
