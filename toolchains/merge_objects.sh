#!/bin/sh
# merge_objects.sh LD NM OBJCOPY OUTPUT INPUT...
# Joins ELF objects and archives into one object whose only global symbols are skiff_*.
set -eu
ld=$1 nm=$2 objcopy=$3 output=$4
shift 4

# Section groups are dissolved, or the app's linker would swap a local function for the app's copy.
# --unique keeps the sections apart, so that it can still drop what the app does not use.
if "$ld" --help | grep -q -e --force-group-allocation; then
  "$ld" -r --force-group-allocation --unique -o "$output.tmp" "$@"
else # LLD before 19, as in the NDK up to r27
  "$ld" -r --unique -o "$output.tmp" "$@"
  "$objcopy" --remove-section=.group "$output.tmp"
fi

# Only the machine code stays, or the app's linker would compile Skiff again with all symbols global.
"$objcopy" --remove-section='.gnu.lto_*' --remove-section='.gnu.debuglto_*' "$output.tmp"

# objcopy makes GCC's "unique" symbols local only once they are weak.
"$nm" --defined-only "$output.tmp" | awk '$2 == "u" { print $3 }' > "$output.unique"
if [ -s "$output.unique" ]; then
  "$objcopy" --weaken-symbols="$output.unique" "$output.tmp"
fi
"$objcopy" --wildcard --keep-global-symbol='skiff_*' "$output.tmp" "$output"
rm "$output.tmp" "$output.unique"
