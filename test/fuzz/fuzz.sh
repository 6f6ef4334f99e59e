#!/usr/bin/env bash
# Usage: test/fuzz/fuzz.sh [SECONDS [TARGET...]] [-- LIBFUZZER_FLAG...]
# Fuzzes each target for that long, one on each core, and fails on a finding. docs/testing.md says
# how to build them. On Debian that needs the packages of install_clang in .ci/run.
#
# The first call gathers seeds, and needs PYTHON to name an interpreter with the onnx package.
# Corpora grow in build-fuzz/fuzz/corpus/, and findings land in build-fuzz/fuzz/findings/.
#
# To go on after a finding:
#   test/fuzz/fuzz.sh 120 ms -- -fork=1 -ignore_crashes=1
# To run a finding again, with the stacks of its allocations:
#   ASAN_OPTIONS=malloc_context_size=30 build-fuzz/bin/skiff_fuzzers --target=onnx FILE
set -euo pipefail
cd "$(dirname "$0")/../.."

seconds=${1:-18}
shift || true
targets=()
while [ $# -gt 0 ] && [ "$1" != -- ]; do
  targets+=("$1")
  shift
done
shift || true
[ ${#targets[@]} -gt 0 ] || targets=(ms onnx tflite npy cache graph)

native=${SKIFF_BUILD:-build}
work=build-fuzz/fuzz

# The tests leave the small files that they write in the native build's seeds/.
gather_seeds() {
  if [ ! -d "$native/seeds/tflite" ]; then
    echo "$native/seeds is missing: run ./build.sh test first" >&2
    exit 2
  fi
  local file corpus=$work/gathering
  mkdir -p "$corpus"/{cache,graph}
  cp -R "$native"/seeds/* "$corpus"
  cp test/data/version2/*.ms "$corpus/ms"
  for file in "$corpus"/{onnx,tflite}/*; do
    "$native/bin/skiff" convert "$file" -o "$corpus/ms/${file##*/}.ms" > /dev/null 2>&1 || true
  done
  "${PYTHON:-python3}" test/fuzz/onnx_seeds.py "$corpus/onnx"
  mv "$corpus" "$work/corpus"
}

[ -d $work/corpus ] || gather_seeds
mkdir -p $work/findings
# The cache target writes files, and would spend its time waiting for a disk.
[ ! -d /dev/shm ] || export TMPDIR=/dev/shm

# Models give very many features: counting edges would swell the corpus, and the entropic schedule
# would take most of the time.
fuzz() {
  local longest=32768 status=0
  case $1 in npy) longest=1024 ;; graph) longest=2048 ;; esac
  build-fuzz/bin/skiff_fuzzers --target="$1" -max_total_time="$seconds" -max_len=$longest \
    -len_control=0 -mutate_depth=3 -timeout=20 -rss_limit_mb=4096 -reload=0 -verbosity=0 \
    -entropic=0 -use_counters=0 -print_funcs=0 -print_final_stats=1 \
    -artifact_prefix="$work/findings/$1-" "${@:2}" "$work/corpus/$1" > "$work/$1.log" 2>&1 || status=1
  printf '== %s\n%s\n' "$1" "$(< "$work/$1.log")"
  return $status
}

export -f fuzz
export seconds work
printf '%s\n' "${targets[@]}" | xargs -P "$(nproc)" -I TARGET bash -c 'fuzz "$@"' - TARGET "$@"
