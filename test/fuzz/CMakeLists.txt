add_library(skiff_fuzz_targets STATIC)
skiff_add_sources(skiff_fuzz_targets -O1 targets)
target_link_libraries(skiff_fuzz_targets PUBLIC skiff_converter GTest::gtest)

add_executable(skiff_fuzz_test)
skiff_add_sources(skiff_fuzz_test -O0 .)
target_link_libraries(skiff_fuzz_test PRIVATE skiff_test_support skiff_fuzz_targets)
# Its time limits mean nothing under an emulator.
if(NOT CMAKE_CROSSCOMPILING)
  add_test(NAME fuzz COMMAND skiff_fuzz_test)
endif()

if(NOT SKIFF_SANITIZE MATCHES fuzzer-no-link)
  return()
endif()

set(schemas "${PROJECT_SOURCE_DIR}/schema/ms.fbs" "${PROJECT_SOURCE_DIR}/converter/tflite/tflite.fbs")
add_custom_command(OUTPUT ms.bfbs tflite.bfbs COMMAND "${SKIFF_FLATC}" --binary --schema --no-warnings ${schemas}
                   DEPENDS ${schemas} "${PROJECT_SOURCE_DIR}/schema/op.fbs" VERBATIM)

add_library(skiff_libfuzzer OBJECT ../support/guard_pages.cpp ../support/harness.cpp ms.bfbs tflite.bfbs)
skiff_add_sources(skiff_libfuzzer -O1 libfuzzer)
target_compile_definitions(skiff_libfuzzer PRIVATE SKIFF_SOURCE_DIR="${PROJECT_SOURCE_DIR}"
                                                   SKIFF_SCHEMA_DIR="${CMAKE_CURRENT_BINARY_DIR}")
target_compile_options(skiff_libfuzzer PRIVATE -fno-sanitize=fuzzer-no-link)
# Debian's libFuzzer is built against libstdc++.
target_link_libraries(skiff_libfuzzer PUBLIC skiff_fuzz_targets $<$<PLATFORM_ID:Linux>:-l:libstdc++.so.6>)
target_link_options(skiff_libfuzzer PUBLIC -fsanitize=fuzzer)

add_executable(skiff_fuzzers)
target_link_libraries(skiff_fuzzers PRIVATE skiff_libfuzzer)

# The same program with the loaders' lines counted. Its own objects displace those in the libraries.
add_executable(skiff_fuzz_coverage EXCLUDE_FROM_ALL ../../converter/inputs/npy.cpp
                                                    ../../runtime/schedule/cache_file.cpp)
skiff_add_sources(skiff_fuzz_coverage -O0 ../../runtime/format ../../converter/onnx ../../converter/tflite)
target_compile_options(skiff_fuzz_coverage PRIVATE -fno-sanitize=all -fprofile-instr-generate -fcoverage-mapping)
target_link_options(skiff_fuzz_coverage PRIVATE -fprofile-instr-generate)
target_link_libraries(skiff_fuzz_coverage PRIVATE skiff_libfuzzer)
