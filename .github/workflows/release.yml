# Builds what a release offers. A tag such as v0.1.0 also gets a draft release with those files.
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

env:
  PINNED: -DSKIFF_SYSTEM_LIBRARIES=OFF

jobs:
  wheels:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - run: pipx run --spec 'cibuildwheel==3.*' cibuildwheel --output-dir dist
      - uses: actions/upload-artifact@v4
        with:
          name: wheels-${{ matrix.runner }}
          path: dist/*
          if-no-files-found: error

  source:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - run: pipx run build --sdist
      - uses: actions/upload-artifact@v4
        with:
          name: source
          path: dist/*
          if-no-files-found: error

  android:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-java@v4
        with:
          distribution: temurin
          java-version: 17
      - run: toolchains/android.sh "$PINNED" # the runner sets ANDROID_NDK_HOME
      - uses: actions/upload-artifact@v4
        with:
          name: android
          path: build-android/skiff.aar
          if-no-files-found: error

  apple:
    runs-on: macos-15
    steps:
      - uses: actions/checkout@v4
      - run: toolchains/ios.sh "$PINNED"
      - run: swift build
      - run: ditto -c -k --keepParent build-ios/Skiff.xcframework Skiff.xcframework.zip
      - uses: actions/upload-artifact@v4
        with:
          name: apple
          path: Skiff.xcframework.zip
          if-no-files-found: error

  tools:
    strategy:
      matrix:
        include:
          - { preset: musl, name: skiff-linux-aarch64 }
          - { preset: armv7, name: skiff-linux-armv7 }
          - { preset: windows, name: skiff-windows-x64 }
    runs-on: ubuntu-24.04
    env:
      PRESET: ${{ matrix.preset }}
      NAME: ${{ matrix.name }}
    steps:
      - uses: actions/checkout@v4
      - run: ./build.sh cross "$PRESET" "$PINNED" -DSKIFF_BUILD_TESTS=OFF
      - run: cmake --install "build-$PRESET" --prefix "$NAME" --strip
      - run: zip --recurse-paths --symlinks "$NAME.zip" "$NAME"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.name }}
          path: ${{ matrix.name }}.zip
          if-no-files-found: error

  draft:
    if: github.ref_type == 'tag'
    needs: [wheels, source, android, apple, tools]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          path: files
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" files/* --draft --verify-tag --repo "$GITHUB_REPOSITORY"
        env:
          GH_TOKEN: ${{ github.token }}
