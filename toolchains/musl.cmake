# Static programs for aarch64 Linux, whatever its C library. Tests run under qemu-user.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(ZIG_TARGET aarch64-linux-musl)
include("${CMAKE_CURRENT_LIST_DIR}/zig/tools.cmake")
set(CMAKE_EXE_LINKER_FLAGS_INIT -s)
set(CMAKE_CROSSCOMPILING_EMULATOR qemu-aarch64)
# The linker strips, since zig has no strip of its own.
set(CMAKE_STRIP true CACHE FILEPATH "")
execute_process(COMMAND "${CMAKE_CURRENT_LIST_DIR}/zig/env" OUTPUT_VARIABLE zig_settings)
if(zig_settings MATCHES "lib_dir[^\n]* \"([^\"]+)\"")
  set(SKIFF_C_LIBRARY_NOTICE "${CMAKE_MATCH_1}/libc/musl/COPYRIGHT")
endif()
