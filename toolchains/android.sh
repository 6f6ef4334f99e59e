#!/usr/bin/env bash
# Builds build-android/skiff.aar: the Java binding, and libskiff with its headers for Prefab.
# Needs ANDROID_NDK_HOME (r26 or later) and a JDK. Further arguments go to CMake.
# The libraries are linked for 16 KB pages. 32-bit x86 is meant for emulators, and has only the
# portable kernels and XNNPACK's.
set -euo pipefail
cd "$(dirname "$0")/.."
ndk=${ANDROID_NDK_HOME:?set it to the folder of an Android NDK}
ndk_version=$(sed -n 's/^Pkg.Revision *= *\([0-9]*\).*/\1/p' "$ndk/source.properties")
if [ "${ndk_version:-0}" -lt 26 ]; then
  echo "error: $ndk is NDK r$ndk_version; the C++20 library that Skiff needs came with r26" >&2
  exit 1
fi
api=24
aar="build-android/aar"
strip=("$ndk"/toolchains/llvm/prebuilt/*/bin/llvm-strip)
module=$aar/prefab/modules/skiff

rm -rf "$aar"
mkdir -p "$module/include" "$aar/META-INF"
for abi in arm64-v8a armeabi-v7a x86_64 x86; do
  build=build-android/$abi
  cmake --preset "android-$abi" -DANDROID_PLATFORM=$api "$@"
  cmake --build "$build" --target skiff_jni skiff_jar
  mkdir -p "$aar/jni/$abi" "$module/libs/android.$abi"
  for library in libskiff.so libskiff_jni.so; do
    "${strip[0]}" -o "$aar/jni/$abi/$library" "$build/lib/$library"
  done
  cp "$aar/jni/$abi/libskiff.so" "$module/libs/android.$abi/"
  # The C++ runtime is inside the library and hidden, so an app may use any.
  echo "{\"abi\": \"$abi\", \"api\": $api, \"ndk\": $ndk_version, \"stl\": \"none\"}" \
    > "$module/libs/android.$abi/abi.json"
done

cp "$build/lib/skiff.jar" "$aar/classes.jar"
cp -r "$build/licenses" "$aar/META-INF/"
cp runtime/include/* "$module/include/"
echo '{"export_libraries": [], "library_name": "libskiff"}' > "$module/module.json"
echo '{"schema_version": 2, "name": "skiff", "dependencies": []}' > "$aar/prefab/prefab.json"
echo '-keep class dev.skiff.** { *; }' > "$aar/proguard.txt"
: > "$aar/R.txt"
cat > "$aar/AndroidManifest.xml" << END
<manifest xmlns:android="http://schemas.android.com/apk/res/android" package="dev.skiff">
  <uses-sdk android:minSdkVersion="$api" />
</manifest>
END
jar --create --no-manifest --file build-android/skiff.aar -C "$aar" .
echo "wrote build-android/skiff.aar"
