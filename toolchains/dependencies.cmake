# Builds XNNPACK and cpuinfo once for each compiler and target, in the cache, and defines
# skiff_xnnpack, skiff_cpuinfo and skiff_pthreadpool. They are optimized in every build, because
# their debug builds log and assert.

# Builds `target` of a pinned CMake project unless the cache has it for these OPTIONS and this KEY,
# and sets SKIFF_BINARY_name. UNKEYED options do not tell builds apart.
function(skiff_build_project name target)
  cmake_parse_arguments(PARSE_ARGV 2 ARG "" "" "LAUNCHER;KEY;OPTIONS;UNKEYED")
  set(source "${SKIFF_SOURCE_${name}}")
  string(SHA256 key "${source};${ARG_KEY};${ARG_OPTIONS}")
  string(SUBSTRING "${key}" 0 12 key)
  set(binary "${SKIFF_CACHE}/build-${name}-${key}")
  set(SKIFF_BINARY_${name} "${binary}" PARENT_SCOPE)
  # A generator for several configurations would put the results elsewhere.
  if(CMAKE_GENERATOR MATCHES "Ninja|Makefiles")
    string(REPLACE " Multi-Config" "" generator "${CMAKE_GENERATOR}")
    list(APPEND ARG_UNKEYED "-G${generator}" "-DCMAKE_MAKE_PROGRAM=${CMAKE_MAKE_PROGRAM}")
  endif()
  cmake_host_system_information(RESULT cores QUERY NUMBER_OF_LOGICAL_CORES)
  set(cmake ${ARG_LAUNCHER} "${CMAKE_COMMAND}")
  skiff_build_once(${target} "${binary}"
                   COMMAND ${cmake} -S "${source}" -B . -DCMAKE_POLICY_VERSION_MINIMUM=3.5
                           ${ARG_OPTIONS} ${ARG_UNKEYED}
                   COMMAND ${cmake} --build . --target ${target} --parallel ${cores})
endfunction()

function(skiff_build_xnnpack)
  set(flags "-ffunction-sections -fdata-sections -fvisibility=hidden ${SKIFF_TARGET_FLAGS}")
  set(options
      -DCMAKE_BUILD_TYPE=Release -DCMAKE_POSITION_INDEPENDENT_CODE=ON
      "-DCMAKE_C_FLAGS=${flags} -Wno-incompatible-pointer-types"
      "-DCMAKE_CXX_FLAGS=${flags} -fno-exceptions -fno-rtti"
      -DXNNPACK_LIBRARY_TYPE=static -DCPUINFO_LIBRARY_TYPE=static -DCPUINFO_LOG_LEVEL=none
      "-DCPUINFO_SOURCE_DIR=${SKIFF_SOURCE_cpuinfo}" "-DFXDIV_SOURCE_DIR=${SKIFF_SOURCE_fxdiv}"
      -DPTHREADPOOL_LIBRARY_TYPE=static "-DPTHREADPOOL_SOURCE_DIR=${SKIFF_SOURCE_pthreadpool}")
  foreach(off BUILD_TESTS BUILD_BENCHMARKS BUILD_ALL_MICROKERNELS ENABLE_KLEIDIAI ENABLE_ARM_SME
              ENABLE_ARM_SME2 ENABLE_SPARSE ENABLE_AVX512AMX ENABLE_AVX512FP16
              ENABLE_AVX512VNNIGFNI ENABLE_AVX256VNNIGFNI ENABLE_AVXVNNIINT8 ENABLE_ARM_BF16)
    list(APPEND options -DXNNPACK_${off}=OFF)
  endforeach()
  foreach(name CMAKE_OSX_ARCHITECTURES CMAKE_OSX_SYSROOT CMAKE_OSX_DEPLOYMENT_TARGET ANDROID_ABI
               ANDROID_PLATFORM ANDROID_STL CMAKE_SYSROOT CMAKE_C_COMPILER_TARGET
               CMAKE_CXX_COMPILER_TARGET CMAKE_ASM_COMPILER_TARGET)
    if(${name})
      list(APPEND options "-D${name}=${${name}}")
    endif()
  endforeach()
  set(unkeyed "-DCMAKE_C_COMPILER=${CMAKE_C_COMPILER}" "-DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER}"
      "-DPython_EXECUTABLE=${SKIFF_HOST_PYTHON}")
  if(CMAKE_CROSSCOMPILING)
    list(APPEND options "-DCMAKE_SYSTEM_NAME=${CMAKE_SYSTEM_NAME}"
         "-DCMAKE_SYSTEM_PROCESSOR=${CMAKE_SYSTEM_PROCESSOR}")
  endif()
  if(WIN32)
    list(APPEND unkeyed
         "-DCMAKE_PROJECT_cpuinfo_INCLUDE=${CMAKE_CURRENT_FUNCTION_LIST_DIR}/cpuinfo_windows.cmake")
  endif()
  if(CMAKE_TOOLCHAIN_FILE)
    list(APPEND unkeyed "-DCMAKE_TOOLCHAIN_FILE=${CMAKE_TOOLCHAIN_FILE}")
  endif()
  # One compiler has many names, but its headers tell it and its C library from any other.
  skiff_build_project(xnnpack XNNPACK OPTIONS ${options} UNKEYED ${unkeyed}
                      KEY ${CMAKE_SYSTEM_PROCESSOR} ${CMAKE_C_COMPILER_ID} ${CMAKE_C_COMPILER_VERSION}
                          ${CMAKE_C_IMPLICIT_INCLUDE_DIRECTORIES})
  set(SKIFF_BINARY_xnnpack "${SKIFF_BINARY_xnnpack}" PARENT_SCOPE)
endfunction()

# pthreadpool's loops over our own workers. XNNPACK's copy of it is not linked.
function(skiff_add_pthreadpool)
  set(folder "${SKIFF_SOURCE_pthreadpool}/src")
  set(theirs "${folder}/portable-api.c")
  # Taking an item by one decrement pays only where that is one instruction.
  string(REGEX MATCH "^(i[3-6]86|AMD64|x86(_64)?)$" has_fast_path "${CMAKE_SYSTEM_PROCESSOR}")
  if(has_fast_path)
    list(APPEND theirs "${folder}/fastpath.c")
  endif()
  set_property(SOURCE ${theirs} PROPERTY COMPILE_OPTIONS -w)
  add_library(skiff_pthreadpool STATIC ${theirs} "${PROJECT_SOURCE_DIR}/platform/workers.c")
  set_target_properties(skiff_pthreadpool PROPERTIES C_STANDARD 11 C_VISIBILITY_PRESET hidden)
  target_include_directories(skiff_pthreadpool SYSTEM PUBLIC "${SKIFF_SOURCE_pthreadpool}/include"
                             PRIVATE "${folder}" "${SKIFF_SOURCE_fxdiv}/include")
  target_compile_definitions(skiff_pthreadpool PRIVATE NDEBUG PTHREADPOOL_NO_DEPRECATED_API
                             PTHREADPOOL_USE_FASTPATH=$<BOOL:${has_fast_path}>)
  foreach(primitive CONDVAR EVENT FUTEX GCD)
    target_compile_definitions(skiff_pthreadpool PRIVATE PTHREADPOOL_USE_${primitive}=0)
  endforeach()
  target_compile_options(skiff_pthreadpool PRIVATE -O3)
  if(SKIFF_SANITIZE)
    # ThreadSanitizer does not understand its fences.
    target_compile_options(skiff_pthreadpool PRIVATE -fno-sanitize=all)
  endif()
  target_link_libraries(skiff_pthreadpool PUBLIC Threads::Threads)
endfunction()

function(skiff_import_dependency name archive)
  add_library(skiff_${name} STATIC IMPORTED GLOBAL)
  set_target_properties(skiff_${name} PROPERTIES
    IMPORTED_LOCATION "${archive}"
    INTERFACE_INCLUDE_DIRECTORIES "${SKIFF_SOURCE_${name}}/include"
    INTERFACE_LINK_LIBRARIES "${ARGN}")
endfunction()

foreach(name xnnpack pthreadpool fxdiv cpuinfo)
  skiff_fetch(${name})
  skiff_add_notice(${name} "${SKIFF_SOURCE_${name}}/LICENSE")
endforeach()
skiff_build_xnnpack()
find_package(Threads REQUIRED)
skiff_add_pthreadpool()
skiff_import_dependency(cpuinfo "${SKIFF_BINARY_xnnpack}/cpuinfo/libcpuinfo.a" Threads::Threads)
skiff_import_dependency(xnnpack "${SKIFF_BINARY_xnnpack}/libXNNPACK.a"
                        "${SKIFF_BINARY_xnnpack}/libmicrokernels-prod.a" skiff_pthreadpool
                        skiff_cpuinfo m)
