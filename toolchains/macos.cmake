# macOS 11 on Apple silicon, built on another system. A Mac needs no toolchain file.
set(CMAKE_SYSTEM_NAME Darwin)
set(CMAKE_SYSTEM_PROCESSOR arm64)
set(ZIG_TARGET aarch64-macos.11.0)
include("${CMAKE_CURRENT_LIST_DIR}/zig/tools.cmake")
# CMake insists on this program of Apple's, which only an installation would run.
set(CMAKE_INSTALL_NAME_TOOL false CACHE FILEPATH "")
