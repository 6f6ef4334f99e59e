# NAME.c or NAME.cpp becomes skiff_NAME. Each sees the public headers alone.
set_property(DIRECTORY PROPERTY INCLUDE_DIRECTORIES "")
set(CMAKE_C_STANDARD 99)
set(CMAKE_CXX_STANDARD 17)

file(GLOB sources CONFIGURE_DEPENDS *.c *.cpp)
add_custom_target(skiff_examples)
foreach(source IN LISTS sources)
  get_filename_component(name "${source}" NAME_WE)
  add_executable(skiff_${name} "${source}")
  add_dependencies(skiff_examples skiff_${name})
  skiff_use_utf8(skiff_${name})
  if(NOT name STREQUAL benchmark)
    target_link_libraries(skiff_${name} PRIVATE skiff::skiff m)
  endif()
endforeach()

# The benchmark is one file, to copy to a device.
target_link_libraries(skiff_benchmark PRIVATE $<IF:$<TARGET_EXISTS:skiff_static>,skiff_static,skiff_internal>)
skiff_link_statically_for_boards(skiff_benchmark)
