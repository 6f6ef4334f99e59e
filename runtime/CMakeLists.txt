skiff_use_headers(xxhash HEADER xxhash.h PACKAGE libxxhash-dev FOLDER .)

add_library(skiff_runtime OBJECT)
skiff_add_sources(skiff_runtime -Os graph format ops passes memory schedule schedule/candidates control custom
                  session generate api)
# With a cache, hashing the weights is most of a load.
skiff_optimize_sources(-O2 graph/key.cpp graph/key_avx2.cpp)
# These run for every new shape.
skiff_optimize_sources(-O2 schedule/plan_binding.cpp graph/symbol_values.cpp)
# And this over the whole vocabulary for every token.
skiff_optimize_sources(-O2 generate/sampler.cpp)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64)$")
  set_property(SOURCE graph/key_avx2.cpp APPEND PROPERTY COMPILE_OPTIONS -mavx2)
endif()
target_link_libraries(skiff_runtime PRIVATE skiff_schema)
target_include_directories(skiff_runtime PRIVATE include)
skiff_compile_for_size(skiff_runtime)

set(objects skiff_platform ${SKIFF_KERNEL_TARGETS} skiff_runtime)
list(TRANSFORM objects REPLACE ".+" "$<TARGET_OBJECTS:\\0>")

# The runtime with its C++ symbols in reach, for the converter and the tests.
add_library(skiff_internal STATIC ${objects})
target_link_libraries(skiff_internal PUBLIC skiff_xnnpack)
target_include_directories(skiff_internal PUBLIC include)

include("${PROJECT_SOURCE_DIR}/toolchains/libraries.cmake")
skiff_add_libraries(${objects})
