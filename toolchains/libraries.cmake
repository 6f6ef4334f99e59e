# libskiff.so and libskiff.a. Each holds the pinned libraries and shows only skiff_*, so that an app
# may link another XNNPACK or cpuinfo beside it.
include(GNUInstallDirs)

# Joins the objects and what they need of the archives into `merged`, with all other symbols local.
function(skiff_merge_objects merged)
  set(archives $<TARGET_FILE:skiff_xnnpack> "${SKIFF_DEPENDENCY_BINARY_DIR}/libmicrokernels-prod.a"
      $<TARGET_FILE:skiff_pthreadpool> $<TARGET_FILE:skiff_cpuinfo>)
  if(APPLE)
    set(commands COMMAND xcrun ld -r -exported_symbol "_skiff_*" -o "${merged}" ${ARGN} ${archives})
  else()
    # Section groups are dissolved, or the app's linker would swap a local function for the app's
    # copy. --unique keeps the sections apart, so that it can still drop what the app does not use.
    # objcopy localizes GCC's unique symbols only once they are weak.
    set(commands
        COMMAND "${CMAKE_LINKER}" -r --force-group-allocation --unique -o "${merged}" ${ARGN}
                ${archives}
        COMMAND "${CMAKE_OBJCOPY}" --wildcard "--weaken-symbol=_ZZ*" "--weaken-symbol=_ZGV*"
                "${merged}"
        COMMAND "${CMAKE_OBJCOPY}" --wildcard "--keep-global-symbol=skiff_*" "${merged}")
  endif()
  add_custom_command(OUTPUT "${merged}" ${commands} DEPENDS skiff_internal
                     COMMAND_EXPAND_LISTS VERBATIM)
endfunction()

function(skiff_add_libraries)
  add_library(skiff_shared SHARED ${ARGN})
  target_link_libraries(skiff_shared PRIVATE skiff_xnnpack)
  if(APPLE)
    target_link_options(skiff_shared PRIVATE "LINKER:-exported_symbol,_skiff_*" LINKER:-dead_strip)
  else()
    set(exports "${PROJECT_SOURCE_DIR}/runtime/api/exports.map")
    target_link_options(skiff_shared PRIVATE "LINKER:--version-script=${exports}"
                        LINKER:--gc-sections $<$<NOT:$<BOOL:${SKIFF_SANITIZE}>>:LINKER:-z,defs>)
    set_target_properties(skiff_shared PROPERTIES LINK_DEPENDS "${exports}")
  endif()
  if(ANDROID)
    target_link_options(skiff_shared PRIVATE LINKER:-z,max-page-size=16384)
  else()
    set_target_properties(skiff_shared PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
  endif()

  set(merged "${CMAKE_CURRENT_BINARY_DIR}/skiff.o")
  skiff_merge_objects("${merged}" ${ARGN})
  add_library(skiff_static STATIC "${merged}")
  # Named, so that a project in plain C links too.
  set(cxx_runtime ${CMAKE_CXX_IMPLICIT_LINK_LIBRARIES})
  list(FILTER cxx_runtime INCLUDE REGEX "^(stdc\\+\\+|c\\+\\+|m)$")
  list(REMOVE_DUPLICATES cxx_runtime)
  target_link_libraries(skiff_static INTERFACE ${cxx_runtime} Threads::Threads)
  if(ANDROID)
    target_link_libraries(skiff_shared PRIVATE log)
    target_link_libraries(skiff_static INTERFACE log)
  endif()
  set(SKIFF_CXX_RUNTIME ${cxx_runtime} CACHE INTERNAL "")

  set_target_properties(skiff_shared skiff_static PROPERTIES OUTPUT_NAME skiff LINKER_LANGUAGE CXX)
  set_target_properties(skiff_shared PROPERTIES EXPORT_NAME skiff)
  set_target_properties(skiff_static PROPERTIES EXPORT_NAME static)
  foreach(target skiff_shared skiff_static)
    target_include_directories(${target} INTERFACE
      "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/runtime/include>"
      "$<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>")
  endforeach()
  add_library(skiff::skiff ALIAS skiff_shared)
  add_library(skiff::static ALIAS skiff_static)
endfunction()
