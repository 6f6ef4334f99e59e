# libskiff.so and libskiff.a. Each holds the pinned libraries and shows only skiff_*, so that an app
# may link another XNNPACK or cpuinfo beside it.
include("${CMAKE_CURRENT_LIST_DIR}/selection.cmake")

# Joins the objects and what they need of the archives into `merged`, with all other symbols local.
function(skiff_merge_objects merged)
  set(archives $<TARGET_FILE:skiff_xnnpack> "${SKIFF_BINARY_xnnpack}/libmicrokernels-prod.a"
      $<TARGET_FILE:skiff_pthreadpool> $<TARGET_FILE:skiff_cpuinfo>)
  if(APPLE)
    # Apple's linker must be told the CPU and the platform, which the compiler's driver does.
    set(commands COMMAND "${CMAKE_CXX_COMPILER}" -r -nostdlib "-Wl,-exported_symbol,_skiff_*"
                 -arch ${CMAKE_SYSTEM_PROCESSOR} -o "${merged}" ${ARGN} ${archives})
    if(CMAKE_OSX_SYSROOT)
      list(APPEND commands -isysroot "${CMAKE_OSX_SYSROOT}")
    endif()
    if(CMAKE_OSX_DEPLOYMENT_TARGET AND CMAKE_CXX_OSX_DEPLOYMENT_TARGET_FLAG MATCHES "=$")
      list(APPEND commands "${CMAKE_CXX_OSX_DEPLOYMENT_TARGET_FLAG}${CMAKE_OSX_DEPLOYMENT_TARGET}")
    endif()
  else()
    set(driver "${CMAKE_CXX_COMPILER}")
    if(CMAKE_CXX_COMPILER_TARGET AND CMAKE_CXX_COMPILE_OPTIONS_TARGET)
      list(APPEND driver "${CMAKE_CXX_COMPILE_OPTIONS_TARGET}${CMAKE_CXX_COMPILER_TARGET}")
    endif()
    execute_process(COMMAND ${driver} -print-prog-name=ld OUTPUT_VARIABLE linker
                    OUTPUT_STRIP_TRAILING_WHITESPACE)
    set(commands COMMAND sh "${PROJECT_SOURCE_DIR}/toolchains/merge_objects.sh" "${linker}"
                 "${CMAKE_NM}" "${CMAKE_OBJCOPY}" "${merged}" ${ARGN} ${archives})
  endif()
  add_custom_command(OUTPUT "${merged}" ${commands} DEPENDS ${ARGN} skiff_pthreadpool
                     COMMAND_EXPAND_LISTS COMMENT "Merging the objects of libskiff.a" VERBATIM)
endfunction()

function(skiff_add_shared_library target)
  add_library(${target} SHARED ${ARGN})
  target_link_libraries(${target} PRIVATE skiff_xnnpack $<$<PLATFORM_ID:Android>:log>)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME skiff LINKER_LANGUAGE CXX)
  if(APPLE)
    target_link_options(${target} PRIVATE LINKER:-dead_strip)
    # zig's linker lacks this flag, and hides only what was compiled as hidden.
    if(NOT ZIG_TARGET)
      target_link_options(${target} PRIVATE "LINKER:-exported_symbol,_skiff_*")
    endif()
  elseif(WIN32)
    target_link_options(${target} PRIVATE LINKER:--gc-sections
                        "LINKER:--output-def,$<TARGET_LINKER_FILE_DIR:${target}>/skiff.def")
    # The names that MSVC expects. MinGW's -lskiff finds them too.
    set_target_properties(${target} PROPERTIES PREFIX "" IMPORT_PREFIX "" IMPORT_SUFFIX .lib)
  else()
    set(exports "${PROJECT_SOURCE_DIR}/runtime/api/exports.map")
    target_link_options(${target} PRIVATE "LINKER:--version-script,${exports}" LINKER:--gc-sections)
    set_target_properties(${target} PROPERTIES LINK_DEPENDS "${exports}")
    # A selective build may lack the generator, whose names LLD would then miss.
    check_linker_flag(CXX LINKER:--undefined-version SKIFF_LINKER_TAKES_UNDEFINED_VERSION)
    if(SKIFF_LINKER_TAKES_UNDEFINED_VERSION)
      target_link_options(${target} PRIVATE LINKER:--undefined-version)
    endif()
    if(NOT SKIFF_SANITIZE)
      skiff_fold_identical_code(${target})
    endif()
  endif()
  if(NOT ANDROID)
    set_target_properties(${target} PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
  endif()
endfunction()

function(skiff_add_static_library target)
  set(merged "${CMAKE_CURRENT_BINARY_DIR}/skiff.o")
  # CMake counts a precompiled header among a target's objects.
  list(TRANSFORM ARGN REPLACE ".+" "$<FILTER:\\0,EXCLUDE,cmake_pch>" OUTPUT_VARIABLE objects)
  skiff_merge_objects("${merged}" ${objects})
  add_library(${target} STATIC "${merged}")
  # The C++ runtime is named, so that a project in plain C links too.
  set(system ${CMAKE_CXX_IMPLICIT_LINK_LIBRARIES})
  list(FILTER system INCLUDE REGEX "^(stdc\\+\\+|c\\+\\+|m)$")
  list(REMOVE_DUPLICATES system)
  if(ANDROID_STL STREQUAL "c++_static")
    # The NDK's -lc++ means the shared runtime, which such an app does not ship.
    list(TRANSFORM system REPLACE "^c\\+\\+$" "c++_static;c++abi")
  endif()
  if(ANDROID)
    list(APPEND system log)
  endif()
  target_link_libraries(${target} INTERFACE ${system} Threads::Threads)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME skiff LINKER_LANGUAGE C
                        SKIFF_LINKS "${system}")
endfunction()

function(skiff_add_libraries)
  set(objects ${ARGN})
  set(SKIFF_OBJECTS ${objects} CACHE INTERNAL "")
  if(SKIFF_MODELS)
    skiff_select_objects(skiff_selection "${SKIFF_MODELS}" objects)
  endif()
  skiff_add_shared_library(skiff_shared ${objects})
  skiff_optimize_at_link_time(skiff_shared)
  set_target_properties(skiff_shared PROPERTIES EXPORT_NAME skiff)
  add_library(skiff::skiff ALIAS skiff_shared)
  set(libraries skiff_shared)
  if(SKIFF_BUILD_STATIC)
    skiff_add_static_library(skiff_static ${objects})
    set_target_properties(skiff_static PROPERTIES EXPORT_NAME static)
    add_library(skiff::static ALIAS skiff_static)
    list(APPEND libraries skiff_static)
  endif()
  set(SKIFF_LIBRARIES ${libraries} CACHE INTERNAL "")
  set_property(TARGET ${libraries} APPEND PROPERTY INTERFACE_INCLUDE_DIRECTORIES
               "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/runtime/include>")
  if(NOT SKIFF_INSTALL)
    # A parent project builds only the one that it links.
    set_target_properties(${libraries} skiff_internal PROPERTIES EXCLUDE_FROM_ALL ON)
  endif()
endfunction()
