if(NOT SKIFF_BUILD_TOOLS)
  message(FATAL_ERROR "SKIFF_BUILD_PYTHON needs SKIFF_BUILD_TOOLS")
endif()
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)
file(GLOB notice "${nanobind_ROOT}/../../nanobind-*.dist-info/licenses/LICENSE")
skiff_add_notice(nanobind "${notice}")
skiff_add_header_notice(robin-map "${nanobind_ROOT}/../ext/robin_map/include/tsl/robin_map.h")

nanobind_add_module(_skiff STABLE_ABI NB_STATIC NB_SUPPRESS_WARNINGS module.cpp onnx_header.cpp
                    operators.cpp tflite_file.cpp)
get_target_property(linked _skiff LINK_LIBRARIES)
list(FILTER linked INCLUDE REGEX "^nanobind-")
target_compile_options(${linked} PRIVATE -w)
target_link_libraries(_skiff PRIVATE skiff_commands)
# Other packages in the process bring their own XNNPACK and cpuinfo.
target_link_options(_skiff PRIVATE "$<$<PLATFORM_ID:Linux>:LINKER:--exclude-libs,ALL>")

if(SKBUILD)
  install(TARGETS _skiff DESTINATION skiff)
  install(DIRECTORY "${SKIFF_NOTICES}" DESTINATION skiff)
else()
  # With python/ of the build folder on its path, Python finds the package.
  set(package "${PROJECT_BINARY_DIR}/python/skiff")
  set_target_properties(_skiff PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${package}")
  file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}/skiff"
       skiff/*.py skiff/*.pyi)
  foreach(name IN LISTS files)
    configure_file("skiff/${name}" "${package}/${name}" COPYONLY)
  endforeach()
endif()
