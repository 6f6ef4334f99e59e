# Debian's cross compiler for armv7. Tests run under qemu-user; QEMU_CPU picks the core.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR armv7l)
set(CMAKE_C_COMPILER arm-linux-gnueabihf-gcc)
set(CMAKE_CXX_COMPILER arm-linux-gnueabihf-g++)
set(CMAKE_CROSSCOMPILING_EMULATOR qemu-arm -L /usr/arm-linux-gnueabihf)
set(SKIFF_C_LIBRARY_NOTICE /usr/share/doc/libc6-armhf-cross/copyright)
