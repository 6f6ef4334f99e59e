# The programs that run on the build machine, also in a cross build. This comes before project(),
# which needs Ninja.
include("${CMAKE_CURRENT_LIST_DIR}/fetch.cmake")

# A cross build's environment may describe the target.
set(SKIFF_FOR_HOST "${CMAKE_COMMAND}" -E env --unset=CMAKE_TOOLCHAIN_FILE --unset=SDKROOT)
if(CMAKE_TOOLCHAIN_FILE OR DEFINED ENV{CMAKE_TOOLCHAIN_FILE})
  list(APPEND SKIFF_FOR_HOST --unset=CC --unset=CXX --unset=AR --unset=CFLAGS --unset=CXXFLAGS
       --unset=LDFLAGS)
endif()
if(CMAKE_HOST_WIN32)
  set(SKIFF_HOST_SUFFIX .exe)
endif()

# XNNPACK lists its kernels with a script.
find_program(SKIFF_HOST_PYTHON NAMES python3 python NAMES_PER_DIR NO_CMAKE_FIND_ROOT_PATH NO_CACHE)
if(NOT SKIFF_HOST_PYTHON)
  message(FATAL_ERROR "Skiff's build needs Python 3, and found neither python3 nor python")
endif()

if(CMAKE_GENERATOR MATCHES Ninja AND NOT CMAKE_MAKE_PROGRAM)
  find_program(CMAKE_MAKE_PROGRAM NAMES ninja ninja-build NO_CMAKE_FIND_ROOT_PATH)
  if(NOT CMAKE_MAKE_PROGRAM)
    block()
      skiff_fetch(ninja)
      cmake_path(GET SKIFF_SOURCE_ninja FILENAME name)
      set(folder "${SKIFF_CACHE}/build-${name}-${CMAKE_HOST_SYSTEM_NAME}")
      if(CMAKE_HOST_WIN32)
        set(platform --platform=mingw)
      endif()
      skiff_build_once(Ninja "${folder}" COMMAND ${SKIFF_FOR_HOST} "${SKIFF_HOST_PYTHON}" -B
                       "${SKIFF_SOURCE_ninja}/configure.py" --bootstrap ${platform})
      set(CMAKE_MAKE_PROGRAM "${folder}/ninja${SKIFF_HOST_SUFFIX}" CACHE FILEPATH "" FORCE)
    endblock()
  endif()
endif()
