# What `cmake --install` gives. The tree can be moved afterwards.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

install(TARGETS ${SKIFF_LIBRARIES} EXPORT skiff
        INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
install(DIRECTORY runtime/include/ TYPE INCLUDE)
install(DIRECTORY "${SKIFF_NOTICES}" DESTINATION "${CMAKE_INSTALL_DATADIR}/doc/skiff")
if(WIN32)
  install(FILES "${PROJECT_BINARY_DIR}/lib/skiff.def" TYPE LIB)
endif()
if(SKIFF_BUILD_TOOLS)
  install(TARGETS skiff_command skiff_benchmark)
endif()
if(SKIFF_BUILD_JAVA)
  install(TARGETS skiff_jni)
  install(FILES "${PROJECT_BINARY_DIR}/lib/skiff.jar" DESTINATION "${CMAKE_INSTALL_DATADIR}/java")
endif()

set(package "${PROJECT_BINARY_DIR}/package")
install(EXPORT skiff NAMESPACE skiff:: FILE skiff-targets.cmake
        DESTINATION "${CMAKE_INSTALL_LIBDIR}/cmake/skiff")
write_basic_package_version_file("${package}/skiff-config-version.cmake"
                                 COMPATIBILITY SameMajorVersion)
install(FILES toolchains/package/skiff-config.cmake "${package}/skiff-config-version.cmake"
        DESTINATION "${CMAKE_INSTALL_LIBDIR}/cmake/skiff")

file(RELATIVE_PATH include_from_lib "${CMAKE_INSTALL_FULL_LIBDIR}" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
set(system_libraries "")
if(SKIFF_BUILD_STATIC)
  get_target_property(system_libraries skiff_static SKIFF_LINKS)
endif()
list(TRANSFORM system_libraries PREPEND -l)
list(JOIN system_libraries " " system_libraries)
configure_file(toolchains/package/skiff.pc.in "${package}/skiff.pc" @ONLY)
install(FILES "${package}/skiff.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
