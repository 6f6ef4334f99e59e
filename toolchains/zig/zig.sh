#!/usr/bin/env bash
# CMake wants each tool to be one program, so the links beside this script run the tool of zig's that
# they are named for. ZIG names the zig program, unless it is the cache's or the one on the PATH.
set -euo pipefail
# shellcheck source=toolchains/packages.sh
. "${0%/*}/../packages.sh"
for installed in "$cache"/zig/lib/python*/site-packages/ziglang/zig; do
  [ ! -x "$installed" ] || : "${ZIG:=$installed}"
done
cpu=generic
[[ $* != *-macos* ]] || cpu=apple_m1
arguments=()
for argument in "$@"; do
  # zig has its own names for CPUs: -march=armv8.2-a+fp16 is -mcpu=generic+v8_2a+fullfp16. It does
  # not hand them on to the assembler.
  if [[ $argument =~ ^-march=armv8\.([0-9])-a(.*)$ ]]; then
    arguments+=("-mcpu=$cpu+v8_${BASH_REMATCH[1]}a${BASH_REMATCH[2]/+fp16/+fullfp16}")
    [[ $* != *.S ]] || arguments+=("-Wa,$argument")
  else
    arguments+=("$argument")
  fi
done
exec "${ZIG:-zig}" "${0##*/}" "${arguments[@]}"
