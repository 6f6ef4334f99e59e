skiff_use_headers(cli11 HEADER CLI/CLI.hpp PACKAGE libcli11-dev FOLDER include/CLI)
skiff_use_headers(nlohmann-json HEADER nlohmann/json.hpp PACKAGE nlohmann-json3-dev
                  FOLDER single_include/nlohmann)
skiff_use_headers(fast-cpp-csv-parser HEADER libfccp/csv.h PACKAGE libfccp-dev FOLDER .)

# Everything but main(), so that the Python package can hold the command too.
add_library(skiff_commands STATIC)
skiff_add_sources(skiff_commands -O1 commands support)
skiff_optimize_sources(-O0 support/flags.cpp support/json.cpp)
target_link_libraries(skiff_commands PUBLIC skiff_converter)

add_executable(skiff_command main.cpp)
target_link_libraries(skiff_command PRIVATE skiff_commands)
set_target_properties(skiff_command PROPERTIES OUTPUT_NAME skiff
                      ARCHIVE_OUTPUT_NAME skiff_command) # on Windows, where -lskiff would find it
skiff_use_utf8(skiff_command)
skiff_link_statically_for_boards(skiff_command)
