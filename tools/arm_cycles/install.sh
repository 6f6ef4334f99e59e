#!/usr/bin/env bash
# install.sh PART: installs one part of what the cycle model needs into the cache, unless it is
# there, and prints its folder.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=toolchains/packages.sh
. "$here/../../toolchains/packages.sh"
folder=$cache/arm-cycles/$1

# Debian's Python for arm64, unpacked. apt keeps its state apart, so the system stays as it is.
unpack_arm_python() {
  local apt=$folder/apt archive
  mkdir -p "$apt/lists/partial" "$apt/archives/partial"
  touch "$apt/status"
  local options=(-qq -o "Dir::State::lists=$apt/lists" -o "Dir::State::status=$apt/status"
    -o "Dir::Cache=$apt" -o APT::Architecture=arm64 -o APT::Architectures::=arm64
    -o Debug::NoLocking=true -o "APT::Sandbox::User=$(id -un)")
  apt-get "${options[@]}" update
  apt-get "${options[@]}" install --download-only --no-install-recommends python3 libstdc++6
  for archive in "$apt"/archives/*.deb; do dpkg-deb --extract "$archive" "$folder/root"; done
  rm -r "$apt"
}

# install_wheels TARGET [PIP_OPTION...]
install_wheels() {
  "${PYTHON:-python3}" -m pip install --quiet --disable-pip-version-check --no-deps \
    --only-binary=:all: --constraint "$here/peers.txt" --target "$folder/$1" "${@:2}"
}

install_peers() {
  cmp -s "$here/peers.txt" "$folder/peers.txt" && return
  rm -rf "$folder"
  unpack_arm_python
  local python
  python=$(readlink "$folder/root/usr/bin/python3")
  install_wheels aarch64 --python-version "${python#python}" \
    --platform=manylinux{_2_28,_2_27,2014}_aarch64 numpy ai-edge-litert onnxruntime ncnn
  install_wheels host numpy ncnn pnnx
  cp "$here/peers.txt" "$folder/"
}

{
  case $1 in
    qemu)
      install_qemu
      folder=$qemu
      ;;
    llvm) install_from_conda "$folder" llvm-tools=22.1.2 ;;
    peers) install_peers ;;
    work) mkdir -p "$folder" ;;
    *) echo "usage: install.sh qemu|llvm|peers|work" && exit 2 ;;
  esac
} >&2
echo "$folder"
