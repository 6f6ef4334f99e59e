# Compiler settings for Skiff's own targets. They stay inside this directory's scope, so a parent
# project keeps its flags.
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_C_EXTENSIONS ON) # or else the C library hides POSIX
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

# What a parent project has chosen for its own code must not break Skiff's, which needs IEEE
# arithmetic, exceptions, and machine code in its objects to merge them.
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF)
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION_RELEASE OFF)
set(CMAKE_UNITY_BUILD OFF)
if(NOT PROJECT_IS_TOP_LEVEL)
  add_compile_options(-fno-fast-math -fno-lto -Wno-error
                      "$<$<COMPILE_LANGUAGE:CXX>:-fexceptions;-frtti>")
endif()
if(ANDROID)
  add_link_options(LINKER:-z,max-page-size=16384)
endif()
if(MINGW)
  # The DLL and the programs then need only what Windows has.
  add_link_options(-static)
  add_compile_definitions(NOMINMAX WIN32_LEAN_AND_MEAN _USE_MATH_DEFINES SKIFF_BUILDING_DLL)
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    # On Windows, GCC spills AVX registers to a stack that it has not aligned (its bug 54412).
    set(SKIFF_TARGET_FLAGS -Wa,-muse-unaligned-vector-move)
    add_compile_options(${SKIFF_TARGET_FLAGS})
  endif()
endif()

# Every fused multiply-add is written out, so that results do not depend on the compiler.
add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers -Wno-psabi
                    -ffp-contract=off -ffunction-sections -fdata-sections)
add_compile_definitions(_FILE_OFFSET_BITS=64)
if(SKIFF_WERROR)
  add_compile_options(-Werror)
endif()
if(SKIFF_SANITIZE)
  add_compile_options(-fsanitize=${SKIFF_SANITIZE} -fno-sanitize-recover=all -g1)
  add_link_options(-fsanitize=${SKIFF_SANITIZE})
  # The C examples link a library of C++.
  add_link_options("$<$<LINK_LANG_AND_ID:C,Clang>:-fsanitize-link-c++-runtime;-lc++abi>")
  # The standard libraries then check the indices of their containers too.
  add_compile_definitions(SKIFF_SANITIZED _GLIBCXX_ASSERTIONS _LIBCPP_DEBUG=0)
endif()
include_directories("${PROJECT_SOURCE_DIR}")

# Adds the .cpp files of the given folders. Outside Debug builds, `level` replaces the optimization
# level: code that runs once is built for size and for a quick build. Parsing the standard headers
# is over half of most compiles, so they are precompiled.
function(skiff_add_sources target level)
  list(TRANSFORM ARGN APPEND "/*.cpp" OUTPUT_VARIABLE patterns)
  file(GLOB sources CONFIGURE_DEPENDS ${patterns})
  target_sources(${target} PRIVATE ${sources})
  target_compile_options(${target} PRIVATE "$<$<NOT:$<CONFIG:Debug>>:${level}>")
  target_precompile_headers(${target} PRIVATE <algorithm> <array> <atomic> <cmath> <functional> <map>
                            <memory> <mutex> <optional> <span> <string> <vector>)
  # ccache needs these to keep what is compiled with a precompiled header.
  target_compile_options(${target} PRIVATE "$<$<CXX_COMPILER_ID:GNU>:-fpch-preprocess>"
                         "$<$<CXX_COMPILER_ID:Clang>:SHELL:-Xclang -fno-pch-timestamp>")
endfunction()

# Compiles some of a target's sources at another optimization level, and keeps them out of
# link-time optimization.
function(skiff_optimize_sources level)
  set_property(SOURCE ${ARGN} APPEND PROPERTY COMPILE_OPTIONS "$<$<NOT:$<CONFIG:Debug>>:${level}>"
               -fno-lto)
  set_property(SOURCE ${ARGN} PROPERTY SKIP_PRECOMPILE_HEADERS ON)
endfunction()

# On Windows, gives a program the manifest under which its arguments and file names are UTF-8.
function(skiff_use_utf8 target)
  if(WIN32)
    set(folder "${PROJECT_SOURCE_DIR}/toolchains/package")
    target_sources(${target} PRIVATE "${folder}/program.rc")
    target_include_directories(${target} PRIVATE "$<$<COMPILE_LANGUAGE:RC>:${folder}>")
  endif()
endfunction()

# Makes one file to copy to a board or a phone, whose C library may be older or another one.
function(skiff_link_statically_for_boards target)
  if(CMAKE_CROSSCOMPILING AND CMAKE_SYSTEM_NAME STREQUAL Linux AND NOT SKIFF_SANITIZE)
    target_link_options(${target} PRIVATE -static LINKER:--gc-sections)
  endif()
endfunction()
