# Builds the pinned libraries once per compiler and target, in a cache outside the checkout, and
# defines skiff_xnnpack, skiff_pthreadpool and skiff_cpuinfo. They are always Release builds,
# because their debug builds log and assert.
include("${CMAKE_CURRENT_LIST_DIR}/pins.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/fetch.cmake")

if(DEFINED ENV{SKIFF_CACHE})
  set(default_cache "$ENV{SKIFF_CACHE}")
elseif(DEFINED ENV{XDG_CACHE_HOME})
  set(default_cache "$ENV{XDG_CACHE_HOME}/skiff")
else()
  set(default_cache "$ENV{HOME}/.cache/skiff")
endif()
set(SKIFF_CACHE "${default_cache}" CACHE PATH "Where downloads and dependency builds are kept")
set(SKIFF_DEPENDENCY_SOURCES "" CACHE PATH
    "A folder with xnnpack, pthreadpool, fxdiv and cpuinfo at the pinned commits")

# Fetches each library unless the cache has it with today's pin and patches, and sets
# SKIFF_SOURCE_name.
function(skiff_provide_sources)
  set(locked OFF)
  foreach(name IN LISTS SKIFF_PINS)
    file(GLOB patches "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/patches/${name}-*.patch")
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${patches})
    set(recipe "${SKIFF_PIN_${name}}")
    foreach(patch IN LISTS patches)
      file(SHA256 "${patch}" hash)
      string(APPEND recipe "${hash}")
    endforeach()
    string(SHA256 recipe "${recipe}")
    string(SUBSTRING "${recipe}" 0 12 recipe)
    set(source "${SKIFF_CACHE}/sources/${name}-${recipe}")
    if(NOT locked AND NOT EXISTS "${source}")
      file(LOCK "${SKIFF_CACHE}/lock" GUARD FUNCTION)
      set(locked ON)
    endif()
    skiff_fetch(${name} "${source}")
    set(SKIFF_SOURCE_${name} "${source}" PARENT_SCOPE)
  endforeach()
  if(locked)
    file(REMOVE_RECURSE "${SKIFF_CACHE}/sources/work")
  endif()
endfunction()

# Builds `target` of a library unless the cache has it for these options and this compiler, and sets
# SKIFF_BINARY_name. Options after UNKEYED do not tell builds apart.
function(skiff_provide_build name target)
  cmake_parse_arguments(PARSE_ARGV 2 ARG "" "" "OPTIONS;UNKEYED")
  set(source "${SKIFF_SOURCE_${name}}")
  string(SHA256 key "${source};${ARG_OPTIONS};${CMAKE_C_COMPILER_VERSION}")
  string(SUBSTRING "${key}" 0 12 key)
  set(binary "${SKIFF_CACHE}/build-${name}-${CMAKE_SYSTEM_PROCESSOR}-${key}")
  set(SKIFF_BINARY_${name} "${binary}" PARENT_SCOPE)
  if(NOT EXISTS "${binary}/complete")
    file(LOCK "${SKIFF_CACHE}/lock" GUARD FUNCTION)
  endif()
  # Another configuration may have built it while this one waited for the lock.
  if(EXISTS "${binary}/complete")
    return()
  endif()
  if(CMAKE_TOOLCHAIN_FILE)
    list(APPEND ARG_UNKEYED "-DCMAKE_TOOLCHAIN_FILE=${CMAKE_TOOLCHAIN_FILE}")
  endif()
  message(STATUS "Building ${target} in ${binary} (once)")
  file(MAKE_DIRECTORY "${binary}")
  cmake_host_system_information(RESULT cores QUERY NUMBER_OF_LOGICAL_CORES)
  foreach(step "-S;${source};-B;${binary};${ARG_OPTIONS};${ARG_UNKEYED}"
               "--build;${binary};--config;Release;--target;${target};--parallel;${cores}")
    execute_process(COMMAND ${CMAKE_COMMAND} ${step} RESULT_VARIABLE failed
                    OUTPUT_FILE "${binary}/log" ERROR_FILE "${binary}/log")
    if(failed)
      message(FATAL_ERROR "${target} did not build; see ${binary}/log")
    endif()
  endforeach()
  file(TOUCH "${binary}/complete")
endfunction()

function(skiff_build_dependencies)
  set(flags "-ffunction-sections -fdata-sections -fvisibility=hidden")
  set(options
      -DCMAKE_BUILD_TYPE=Release -DCMAKE_POSITION_INDEPENDENT_CODE=ON
      -DCMAKE_POLICY_VERSION_MINIMUM=3.5
      "-DCMAKE_C_COMPILER=${CMAKE_C_COMPILER}" "-DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER}"
      "-DCMAKE_C_FLAGS=${flags} -Wno-incompatible-pointer-types"
      "-DCMAKE_CXX_FLAGS=${flags} -fno-exceptions -fno-rtti"
      -DPTHREADPOOL_LIBRARY_TYPE=static "-DFXDIV_SOURCE_DIR=${SKIFF_SOURCE_fxdiv}")
  foreach(name CMAKE_OSX_ARCHITECTURES CMAKE_OSX_SYSROOT CMAKE_OSX_DEPLOYMENT_TARGET ANDROID_ABI
               ANDROID_PLATFORM ANDROID_STL CMAKE_SYSROOT CMAKE_C_COMPILER_TARGET
               CMAKE_CXX_COMPILER_TARGET CMAKE_ASM_COMPILER_TARGET)
    if(${name})
      list(APPEND options "-D${name}=${${name}}")
    endif()
  endforeach()
  if(CMAKE_CROSSCOMPILING)
    list(APPEND options "-DCMAKE_SYSTEM_NAME=${CMAKE_SYSTEM_NAME}"
         "-DCMAKE_SYSTEM_PROCESSOR=${CMAKE_SYSTEM_PROCESSOR}")
  endif()

  # Apple's default is Grand Central Dispatch, which a forked child cannot use. The builds with
  # AddressSanitizer take condition variables too, so that Linux tests them.
  set(primitive default)
  if(APPLE OR SKIFF_SANITIZE MATCHES address)
    set(primitive condvar)
  endif()
  skiff_provide_build(pthreadpool pthreadpool OPTIONS ${options}
                      -DPTHREADPOOL_SYNC_PRIMITIVE=${primitive} -DPTHREADPOOL_ALLOW_DEPRECATED_API=OFF
                      -DPTHREADPOOL_BUILD_TESTS=OFF -DPTHREADPOOL_BUILD_BENCHMARKS=OFF)

  list(APPEND options -DXNNPACK_LIBRARY_TYPE=static -DCPUINFO_LIBRARY_TYPE=static
       -DCPUINFO_LOG_LEVEL=none "-DCPUINFO_SOURCE_DIR=${SKIFF_SOURCE_cpuinfo}")
  foreach(off BUILD_TESTS BUILD_BENCHMARKS BUILD_ALL_MICROKERNELS ENABLE_KLEIDIAI ENABLE_ARM_SME
              ENABLE_ARM_SME2 ENABLE_SPARSE ENABLE_AVX512AMX ENABLE_AVX512FP16
              ENABLE_AVX512VNNIGFNI ENABLE_AVX256VNNIGFNI ENABLE_AVXVNNIINT8 ENABLE_ARM_BF16)
    list(APPEND options -DXNNPACK_${off}=OFF)
  endforeach()
  # XNNPACK, which takes minutes, sees only pthreadpool's header. Its own copy is not linked.
  file(SHA256 "${SKIFF_SOURCE_pthreadpool}/include/pthreadpool.h" header)
  skiff_provide_build(xnnpack XNNPACK OPTIONS ${options} -DSKIFF_PTHREADPOOL_HEADER=${header}
                      UNKEYED "-DPTHREADPOOL_SOURCE_DIR=${SKIFF_SOURCE_pthreadpool}")
  set(SKIFF_BINARY_pthreadpool "${SKIFF_BINARY_pthreadpool}" PARENT_SCOPE)
  set(SKIFF_BINARY_xnnpack "${SKIFF_BINARY_xnnpack}" PARENT_SCOPE)
endfunction()

skiff_provide_sources()
skiff_build_dependencies()
find_package(Threads REQUIRED)

function(skiff_import_dependency name archive)
  add_library(skiff_${name} STATIC IMPORTED GLOBAL)
  set_target_properties(skiff_${name} PROPERTIES
    IMPORTED_LOCATION "${archive}"
    INTERFACE_INCLUDE_DIRECTORIES "${SKIFF_SOURCE_${name}}/include"
    INTERFACE_LINK_LIBRARIES "${ARGN}")
endfunction()

skiff_import_dependency(cpuinfo "${SKIFF_BINARY_xnnpack}/cpuinfo/libcpuinfo.a" Threads::Threads)
skiff_import_dependency(pthreadpool "${SKIFF_BINARY_pthreadpool}/libpthreadpool.a" Threads::Threads)
skiff_import_dependency(xnnpack "${SKIFF_BINARY_xnnpack}/libXNNPACK.a"
                        "${SKIFF_BINARY_xnnpack}/libmicrokernels-prod.a" skiff_pthreadpool
                        skiff_cpuinfo m)
