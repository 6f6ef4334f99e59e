# shellcheck shell=bash
# Sourced by build.sh and .ci/run. Installs missing Debian packages: through apt where we are root
# or may become it, and else by unpacking them into the cache.

cache=${SKIFF_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/skiff}
unpacked=$cache/debian
qemu=$cache/qemu

is_installed() {
  [ -e "$unpacked/usr/share/doc/$1" ] ||
    [ "$(dpkg-query -W -f '${db:Status-Status}\n' "$1" 2> /dev/null | head -n 1)" = installed ]
}

has_package_lists() {
  [ -n "$(apt-get indextargets 'Label: Debian')" ]
}

has_pinned_sources() {
  local library
  for library in sources/xnnpack file-libraries/{zlib,miniaudio,jpeg-xl}; do
    compgen -G "$cache/$library-*" > /dev/null || return 1
  done
}

# Lets the compiler, CMake and the shell find what unpack_packages has left.
use_unpacked() {
  [ -d "$unpacked/usr" ] || return 0
  local lib
  lib=$unpacked/usr/lib/$(uname -m)-linux-gnu
  export APT_CONFIG=$unpacked/apt/config
  export PATH=$unpacked/wrappers:$PATH:$unpacked/usr/bin
  export LD_LIBRARY_PATH=$lib:${lib/\/usr\/lib/\/lib}${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
  export CMAKE_PREFIX_PATH=$unpacked/usr${CMAKE_PREFIX_PATH:+:$CMAKE_PREFIX_PATH}
}

# An unpacked C library's headers and start files are not where the compiler looks.
wrap_compilers() {
  local triplet name wrapper compiler
  triplet=$(uname -m)-linux-gnu
  local lib=$unpacked/usr/lib/$triplet
  [ -e "$lib/libc.so" ] || [ -e "$unpacked/usr/bin/g++" ] || return 0
  if [ -e "$lib/libc.so" ]; then
    sed -i "s| /usr/lib/$triplet/| $lib/|g" "$lib/libc.so" "$lib/libm.a"
  fi
  mkdir -p "$unpacked/wrappers"
  for name in cc:gcc c++:g++; do
    wrapper=$unpacked/wrappers/${name%:*}
    compiler=$unpacked/usr/bin/${name#*:}
    [ -e "$compiler" ] || compiler=/usr/bin/${name#*:}
    cat > "$wrapper" << END
#!/bin/sh
exec "$compiler" -idirafter "$unpacked/usr/include/$triplet" -idirafter "$unpacked/usr/include" -B "$lib" "\$@"
END
    chmod +x "$wrapper"
  done
}

unpack_packages() {
  local apt=$unpacked/apt archive link target
  mkdir -p "$apt/lists/partial" "$apt/archives/partial"
  printf 'Dir::State::lists "%s";\nDir::Cache "%s";\nDebug::NoLocking "true";\n' \
    "$apt/lists" "$apt" > "$apt/config"
  export APT_CONFIG=$apt/config
  apt-get -qq update
  apt-get -qq install --download-only --no-install-recommends "$@"
  for archive in "$apt"/archives/*.deb; do
    [ -e "$archive" ] || continue
    dpkg-deb --extract "$archive" "$unpacked"
    rm "$archive"
  done
  mkdir -p "$unpacked/usr"
  # Links that lead nowhere mean a file of the system's, or an unpacked one by its installed path.
  find "$unpacked/usr" -xtype l | while read -r link; do
    target=$(realpath -m "$link")
    target=${target#"$(realpath "$unpacked")"}
    [ ! -e "$unpacked$target" ] || target=$unpacked$target
    [ ! -e "$target" ] || ln -sfn "$target" "$link"
  done
  wrap_compilers
  use_unpacked
}

install_packages() {
  if ! command -v apt-get > /dev/null; then
    echo "This is not Debian, so nothing is installed. The build needs: $*" >&2
    return
  fi
  local missing=() package as_root=()
  for package in "$@"; do
    is_installed "$package" || missing+=("$package")
  done
  # The pinned libraries come from the mirror that apt's lists name.
  if [ ${#missing[@]} -eq 0 ] && { has_package_lists || has_pinned_sources; }; then
    return
  fi
  echo "Installing: ${missing[*]:-package lists}"
  if [ "$(id -u)" -ne 0 ]; then
    if ! { sudo -n true || { [ -t 0 ] && sudo -v; }; } 2> /dev/null; then
      echo "Without root, the packages go to $unpacked"
      unpack_packages "${missing[@]}"
      return
    fi
    as_root=(sudo)
  fi
  "${as_root[@]}" apt-get -qq update
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get -qq install --no-install-recommends "${missing[@]}" > /dev/null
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

# Sets `python` to an interpreter that has test/python/requirements.txt: SKIFF_PYTHON, or that of a
# virtual environment in the cache.
prepare_python() {
  python=${SKIFF_PYTHON:-}
  [ -z "$python" ] || return 0
  local venv=$cache/test-venv
  python=$venv/bin/python
  cmp -s test/python/requirements.txt "$venv/requirements.txt" && "$python" -c '' && return
  install_packages python3-venv python3-dev ca-certificates
  python3 -m venv --clear "$venv"
  "$python" -m pip install --quiet --disable-pip-version-check -r test/python/requirements.txt
  cp test/python/requirements.txt "$venv/"
}

use_unpacked
