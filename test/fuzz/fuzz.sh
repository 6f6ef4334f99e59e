#!/usr/bin/env bash
# Usage: test/fuzz/fuzz.sh BUILD_FOLDER SECONDS [TARGET...]
# Fuzzes each target for that long. The folder is configured with SKIFF_FUZZ, and keeps the corpus
# and any finding. PYTHON names an interpreter that can run the tests.
set -euo pipefail

root=$(cd "$(dirname "$0")/../.." && pwd)
build=$(cd "$1" && pwd)
seconds=$2
shift 2
[ $# -gt 0 ] || set -- ms onnx tflite npy graph

# The seeds are the small models and arrays that the tests write.
written=$build/fuzz/written
if [ ! -d "$build/fuzz/corpus" ]; then
  mkdir -p "$build/fuzz"
  (cd "$root/test/python" && "${PYTHON:-python3}" -m pytest -q --basetemp "$written" \
    test_tflite_*.py test_onnx_operators.py test_onnx_import.py test_original_*.py test_quantize.py)
  for kind in ms onnx tflite npy; do
    mkdir -p "$build/fuzz/corpus/$kind"
    count=0
    while IFS= read -r -d '' file; do
      count=$((count + 1))
      cp "$file" "$build/fuzz/corpus/$kind/seed-$count"
    done < <(find "$written" -type f -name "*.$kind" -size -32k -print0)
  done
  rm -r "$written"
fi

for target in "$@"; do
  mkdir -p "$build/fuzz/corpus/$target"
  "$build/bin/skiff_fuzz_$target" -max_total_time="$seconds" -timeout=20 -max_len=32768 \
    -len_control=0 -rss_limit_mb=4096 -print_final_stats=1 \
    -artifact_prefix="$build/fuzz/$target-" "$build/fuzz/corpus/$target"
done
