# Defines skiff::skiff, the shared library, and skiff::static.
include(CMakeFindDependencyMacro)
find_dependency(Threads)
include("${CMAKE_CURRENT_LIST_DIR}/skiff-targets.cmake")
