// swift-tools-version:5.6
// Run toolchains/ios.sh first, which builds the XCFramework. An app then imports Skiff.
import PackageDescription

let package = Package(
  name: "Skiff",
  platforms: [.iOS(.v14), .macOS(.v11)],
  products: [.library(name: "Skiff", targets: ["SkiffSupport"])],
  targets: [
    .binaryTarget(name: "Skiff", path: "build-ios/Skiff.xcframework"),
    // A static library can carry neither a resource nor a linker flag.
    .target(
      name: "SkiffSupport",
      dependencies: ["Skiff"],
      path: "bindings/swift",
      resources: [.copy("PrivacyInfo.xcprivacy")],
      linkerSettings: [.linkedLibrary("c++")]),
  ]
)
