# The libraries that are taken from the system where it has them, and else fetched.

# A cross compiler may see these headers of the build machine, but not the rest of /usr/include. So
# they are copied into one folder.
set(SKIFF_BORROWED_HEADERS "${PROJECT_BINARY_DIR}/borrowed")
include_directories(SYSTEM "${SKIFF_BORROWED_HEADERS}")

# Sets `out` to the folder in which the system has `header`, or to a false value.
function(skiff_find_header out header)
  if(SKIFF_SYSTEM_LIBRARIES)
    find_path(skiff_found ${header} PATHS /usr/include /usr/local/include /opt/homebrew/include
              NO_CMAKE_FIND_ROOT_PATH NO_CACHE)
  endif()
  set(${out} "${skiff_found}" PARENT_SCOPE)
endfunction()

# Makes a library of headers available. HEADER is how one of them is included, PACKAGE is Debian's
# name, and FOLDER is where HEADER lies in the pinned sources. PINNED passes the system's copy over.
function(skiff_use_headers name)
  cmake_parse_arguments(PARSE_ARGV 1 ARG PINNED "HEADER;PACKAGE;FOLDER" "")
  cmake_path(GET ARG_HEADER PARENT_PATH prefix)
  skiff_find_header(include ${ARG_HEADER})
  if(include AND NOT ARG_PINNED)
    set(from "${include}/${prefix}")
    skiff_add_system_notice(${name} ${ARG_PACKAGE} "${include}" ${ARG_HEADER})
  else()
    skiff_fetch(${name})
    set(from "${SKIFF_SOURCE_${name}}/${ARG_FOLDER}")
    list(GET SKIFF_PIN_${name}_FILES 0 licence)
    skiff_add_notice(${name} "${SKIFF_SOURCE_${name}}/${licence}")
  endif()
  set(files ${ARG_HEADER})
  if(prefix)
    file(REAL_PATH "${from}" from)
    file(GLOB_RECURSE files RELATIVE "${from}" "${from}/*.h" "${from}/*.hpp")
  endif()
  # Copying through a link would overwrite the system's files.
  string(REGEX MATCH "^[^/]+" top ${ARG_HEADER})
  if(IS_SYMLINK "${SKIFF_BORROWED_HEADERS}/${top}")
    file(REMOVE "${SKIFF_BORROWED_HEADERS}/${top}")
  endif()
  foreach(file IN LISTS files)
    configure_file("${from}/${file}" "${SKIFF_BORROWED_HEADERS}/${prefix}/${file}" COPYONLY
                   NO_SOURCE_PERMISSIONS)
  endforeach()
endfunction()

# Sets SKIFF_FLATC. The code that it writes compiles only with the headers of its own version.
function(skiff_use_flatbuffers)
  skiff_find_header(include flatbuffers/base.h)
  find_program(SKIFF_FLATC flatc NO_CMAKE_FIND_ROOT_PATH NO_CACHE)
  set(origin PINNED)
  if(include AND SKIFF_FLATC)
    file(STRINGS "${include}/flatbuffers/base.h" version
         REGEX "^#define FLATBUFFERS_VERSION_(MAJOR|MINOR|REVISION) ")
    list(TRANSFORM version REPLACE ".* " "")
    list(JOIN version . version)
    execute_process(COMMAND "${SKIFF_FLATC}" --version OUTPUT_VARIABLE answer
                    OUTPUT_STRIP_TRAILING_WHITESPACE)
    if(version VERSION_GREATER_EQUAL 2.0.8 AND answer STREQUAL "flatc version ${version}")
      set(origin "")
    endif()
  endif()
  skiff_use_headers(flatbuffers HEADER flatbuffers/base.h PACKAGE libflatbuffers-dev
                    FOLDER include/flatbuffers ${origin})
  if(origin)
    skiff_fetch(flatbuffers)
    # Without optimization it builds in half the time, and its work takes no time either way.
    skiff_build_project(flatbuffers flatc LAUNCHER ${SKIFF_FOR_HOST}
                        KEY ${CMAKE_HOST_SYSTEM_NAME} ${CMAKE_HOST_SYSTEM_PROCESSOR}
                        OPTIONS -DCMAKE_BUILD_TYPE=None -DFLATBUFFERS_BUILD_TESTS=OFF
                                -DFLATBUFFERS_BUILD_FLATLIB=OFF -DFLATBUFFERS_INSTALL=OFF
                                -DFLATBUFFERS_LIBCXX_WITH_CLANG=OFF)
    set(SKIFF_FLATC "${SKIFF_BINARY_flatbuffers}/flatc${SKIFF_HOST_SUFFIX}")
  endif()
  set(SKIFF_FLATC "${SKIFF_FLATC}" PARENT_SCOPE)
  set(SKIFF_FLATC_FOR_TESTS "${SKIFF_FLATC}" CACHE INTERNAL "")
endfunction()

# Defines skiff_minizip, which reads .npz files.
function(skiff_use_minizip)
  if(SKIFF_SYSTEM_LIBRARIES AND NOT CMAKE_CROSSCOMPILING)
    find_path(skiff_include minizip/unzip.h NO_CACHE)
    find_library(skiff_library minizip NO_CACHE)
    find_package(ZLIB QUIET)
  endif()
  # minizip-ng, which has an mz.h, takes the same name on some systems.
  if(skiff_include AND skiff_library AND ZLIB_FOUND AND NOT EXISTS "${skiff_include}/minizip/mz.h")
    add_library(skiff_minizip INTERFACE)
    target_include_directories(skiff_minizip SYSTEM INTERFACE "${skiff_include}")
    target_link_libraries(skiff_minizip INTERFACE "${skiff_library}" ZLIB::ZLIB)
    skiff_add_header_notice(minizip "${skiff_include}/minizip/unzip.h")
    return()
  endif()
  skiff_fetch(zlib)
  set(zlib "${SKIFF_SOURCE_zlib}")
  skiff_add_notice(zlib "${zlib}/LICENSE")
  skiff_add_header_notice(minizip "${zlib}/contrib/minizip/unzip.h")
  set(sources ${SKIFF_PIN_zlib_FILES})
  list(FILTER sources INCLUDE REGEX "[.]c$")
  list(TRANSFORM sources PREPEND "${zlib}/")
  add_library(skiff_minizip STATIC ${sources})
  # Python has a zlib of its own.
  set_target_properties(skiff_minizip PROPERTIES C_VISIBILITY_PRESET hidden)
  target_compile_options(skiff_minizip PRIVATE -w -O1)
  target_include_directories(skiff_minizip SYSTEM PUBLIC "${zlib}" "${zlib}/contrib")
  target_compile_definitions(skiff_minizip PRIVATE IOAPI_NO_64)
endfunction()

# Defines GTest::gtest. The system's serves only its own CPU and standard library.
function(skiff_use_googletest)
  if(SKIFF_SYSTEM_LIBRARIES AND NOT CMAKE_CROSSCOMPILING AND NOT CMAKE_CXX_FLAGS MATCHES "-stdlib=")
    find_package(GTest 1.12 CONFIG QUIET)
  endif()
  if(TARGET GTest::gtest)
    return()
  endif()
  set(SKIFF_GOOGLETEST_SOURCE "" CACHE PATH "GoogleTest's sources, instead of the pinned ones")
  set(SKIFF_SOURCE_googletest "${SKIFF_GOOGLETEST_SOURCE}")
  if(NOT EXISTS "${SKIFF_SOURCE_googletest}/googletest")
    skiff_fetch(googletest)
  endif()
  set(folder "${SKIFF_SOURCE_googletest}/googletest")
  add_library(skiff_gtest STATIC "${folder}/src/gtest-all.cc")
  target_include_directories(skiff_gtest SYSTEM PUBLIC "${folder}/include" "${folder}")
  target_compile_options(skiff_gtest PRIVATE -O0 -w)
  add_library(GTest::gtest ALIAS skiff_gtest)
endfunction()
