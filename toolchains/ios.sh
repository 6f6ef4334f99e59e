#!/usr/bin/env bash
# Builds build-ios/Skiff.xcframework, which Package.swift wraps: for iOS, and on Apple silicon for the
# simulator and macOS.
# Needs Xcode. Further arguments go to CMake.
set -euo pipefail
cd "$(dirname "$0")/.."
headers=build-ios/headers
framework=build-ios/Skiff.xcframework

rm -rf "$headers" "$framework"
mkdir -p "$headers/Skiff"
cp runtime/include/* "$headers"
# Xcode copies the headers of all an app's XCFrameworks into one folder, where two module maps clash.
cp toolchains/package/module.modulemap "$headers/Skiff"
slices=()
for target in device simulator macos; do
  cmake --preset "ios-$target" "$@"
  cmake --build "build-ios/$target" --target skiff_static
  slices+=(-library "build-ios/$target/lib/libskiff.a" -headers "$headers")
done
xcodebuild -create-xcframework "${slices[@]}" -output "$framework"
cp -R build-ios/device/licenses "$framework/"
