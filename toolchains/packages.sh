# shellcheck shell=bash
# Sourced by build.sh and .ci/run. Installs the programs that a build or a check needs. The libraries
# are CMake's business.

cache=${SKIFF_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/skiff}
qemu=$cache/qemu

# Installs the missing ones of these Debian packages, or fails with their names.
install_packages() {
  local missing=() package as_root=()
  for package in "$@"; do
    [ "$(dpkg-query -W -f '${db:Status-Status}\n' "$package" 2> /dev/null | head -n 1)" = installed ] ||
      missing+=("$package")
  done
  [ ${#missing[@]} -gt 0 ] || return 0
  if ! command -v apt-get > /dev/null; then
    echo "Missing, by Debian's names: ${missing[*]}" >&2
    return 1
  fi
  if [ "$(id -u)" -ne 0 ]; then
    if ! { sudo -n true || { [ -t 0 ] && sudo -v; }; } 2> /dev/null; then
      echo "Missing, and only root can install: ${missing[*]}" >&2
      return 1
    fi
    as_root=(sudo)
  fi
  echo "Installing: ${missing[*]}"
  "${as_root[@]}" apt-get -qq update &&
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
      apt-get -qq install --no-install-recommends "${missing[@]}" > /dev/null
}

# install_programs PROGRAM:PACKAGE...: a program from anywhere else serves too.
install_programs() {
  local pair packages=()
  for pair in "$@"; do
    command -v "${pair%:*}" > /dev/null || packages+=("${pair##*:}")
  done
  [ ${#packages[@]} -eq 0 ] || install_packages "${packages[@]}"
}

# Debian's Python comes without its headers and without virtual environments.
complete_python() {
  python3 -c 'import ensurepip, os, sysconfig; os.stat(sysconfig.get_path("include") + "/Python.h")' \
    2> /dev/null || install_packages python3-dev python3-venv ca-certificates
}

# install_from_pypi FOLDER REQUIREMENTS: a virtual environment with the packages in that file.
install_from_pypi() {
  cmp -s "$2" "$1/requirements.txt" && "$1/bin/python" -c '' && return
  complete_python
  python3 -m venv --clear "$1"
  "$1/bin/python" -m pip install --quiet --disable-pip-version-check -r "$2"
  cp "$2" "$1/requirements.txt"
}

# install_from_conda FOLDER PACKAGE...
install_from_conda() {
  [ "$(cat "$1/packages.txt" 2> /dev/null)" != "${*:2}" ] || return 0
  if ! command -v micromamba > /dev/null; then
    echo "micromamba is needed, to install ${*:2} from conda-forge" >&2
    return 1
  fi
  echo "Installing: ${*:2}"
  rm -rf "$1"
  micromamba create --quiet --yes --prefix "$1" --channel conda-forge "${@:2}" > /dev/null
  echo "${*:2}" > "$1/packages.txt"
}

# Installs QEMU 10, and names it in SKIFF_QEMU_AARCH64. Debian 12's QEMU 7 shows a program the
# host's /proc/cpuinfo, so that no kernel for a particular core is ever chosen.
install_qemu() {
  install_from_conda "$qemu" qemu-execve-aarch64=10.2.2
  export SKIFF_QEMU_AARCH64=$qemu/bin/qemu-execve-aarch64
}

install_zig() {
  [ -n "${ZIG:-}" ] || install_from_pypi "$cache/zig" toolchains/zig/requirements.txt
}

# Sets `python` to an interpreter that has test/python/requirements.txt: SKIFF_PYTHON, or that of a
# virtual environment in the cache.
prepare_python() {
  python=${SKIFF_PYTHON:-}
  [ -z "$python" ] || return 0
  install_from_pypi "$cache/test-venv" test/python/requirements.txt
  python=$cache/test-venv/bin/python
}
