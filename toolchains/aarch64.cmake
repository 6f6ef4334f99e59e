# Debian's cross compiler for aarch64. Tests run under qemu-user; QEMU_CPU picks the core.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)
# install_qemu in packages.sh sets the variable. The cache keeps it for later configurations.
if(DEFINED ENV{SKIFF_QEMU_AARCH64})
  set(SKIFF_QEMU "$ENV{SKIFF_QEMU_AARCH64}" CACHE STRING "Runs the tests" FORCE)
endif()
set(SKIFF_QEMU qemu-aarch64 CACHE STRING "Runs the tests")
set(CMAKE_CROSSCOMPILING_EMULATOR "${SKIFF_QEMU}" -L /usr/aarch64-linux-gnu)
set(SKIFF_C_LIBRARY_NOTICE /usr/share/doc/libc6-arm64-cross/copyright)
