skiff_borrow_headers(CLI nlohmann libfccp)

# Everything but main(), so that the Python package can hold the command too.
add_library(skiff_commands STATIC)
skiff_add_sources(skiff_commands -O1 commands support)
skiff_optimize_sources(-O0 support/flags.cpp support/json.cpp)
target_link_libraries(skiff_commands PUBLIC skiff_converter)

add_executable(skiff_command main.cpp)
target_link_libraries(skiff_command PRIVATE skiff_commands)
set_target_properties(skiff_command PROPERTIES OUTPUT_NAME skiff)

# One file to copy to a board or a phone, whose C library may be older or another one.
if(CMAKE_CROSSCOMPILING AND CMAKE_SYSTEM_NAME STREQUAL Linux AND NOT SKIFF_SANITIZE)
  target_link_options(skiff_command PRIVATE -static LINKER:--gc-sections)
endif()
