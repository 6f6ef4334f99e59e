# Puts the pinned sources, patched, into the cache. Tries SKIFF_DEPENDENCY_SOURCES, then the Debian
# mirror that apt already uses, then upstream by commit.

# Sets `out` to the verified tarball of `name`, or to "" where Debian's mirror does not have it.
function(skiff_fetch_from_debian name suite sha256 work out)
  set(${out} "" PARENT_SCOPE)
  find_program(SKIFF_APT_GET apt-get NO_CMAKE_FIND_ROOT_PATH)
  if(NOT SKIFF_APT_GET)
    return()
  endif()
  execute_process(
    COMMAND ${SKIFF_APT_GET} indextargets --format "$(REPO_URI)" "Label: Debian"
    OUTPUT_VARIABLE mirrors ERROR_QUIET)
  string(REGEX MATCH "^[^\n]+" mirror "${mirrors}")
  if(NOT mirror)
    return()
  endif()
  # A private list and state leave the system's apt alone. The pinned hash stands in for the
  # suite's signature, whose key an older Debian does not have, and for the date of its index.
  set(state "${work}/apt-${suite}")
  file(MAKE_DIRECTORY "${state}/lists/partial" "${state}/parts" "${state}/${name}")
  file(WRITE "${state}/sources.list" "deb-src [trusted=yes] ${mirror} ${suite} main\n")
  set(apt ${SKIFF_APT_GET} -qq -o Acquire::Retries=3 -o Acquire::Check-Valid-Until=false
      -o "Dir::Etc::sourcelist=${state}/sources.list"
      -o "Dir::Etc::sourceparts=${state}/parts" -o "Dir::State::lists=${state}/lists"
      -o "Dir::Cache=${state}/cache")
  execute_process(COMMAND ${apt} update OUTPUT_QUIET ERROR_QUIET)
  execute_process(COMMAND ${apt} source --tar-only --download-only ${name}
                  WORKING_DIRECTORY "${state}/${name}" OUTPUT_QUIET ERROR_QUIET)
  file(GLOB tarballs "${state}/${name}/*.orig.tar.*")
  foreach(tarball IN LISTS tarballs)
    file(SHA256 "${tarball}" found)
    if(found STREQUAL sha256)
      set(${out} "${tarball}" PARENT_SCOPE)
    endif()
  endforeach()
endfunction()

function(skiff_fetch name destination)
  if(EXISTS "${destination}")
    return()
  endif()
  list(POP_FRONT SKIFF_PIN_${name} repository commit suite sha256)
  message(STATUS "Fetching ${repository} ${commit}")
  get_filename_component(work "${destination}/../work" ABSOLUTE)
  set(tree "${work}/${name}")
  file(REMOVE_RECURSE "${tree}")
  if(SKIFF_DEPENDENCY_SOURCES)
    if(NOT EXISTS "${SKIFF_DEPENDENCY_SOURCES}/${name}/CMakeLists.txt")
      message(FATAL_ERROR "SKIFF_DEPENDENCY_SOURCES has no folder \"${name}\" with ${repository}")
    endif()
    file(COPY "${SKIFF_DEPENDENCY_SOURCES}/${name}/" DESTINATION "${tree}" NO_SOURCE_PERMISSIONS)
  else()
    skiff_fetch_from_debian(${name} ${suite} ${sha256} "${work}" tarball)
    if(NOT tarball)
      set(tarball "${work}/${name}.tar.gz")
      file(DOWNLOAD "https://github.com/${repository}/archive/${commit}.tar.gz" "${tarball}"
           STATUS status TLS_VERIFY ON)
      if(NOT status MATCHES "^0;")
        message(FATAL_ERROR "Cannot download ${repository} (${status}). Put its commit ${commit} "
                            "in DIR/${name} and configure with -DSKIFF_DEPENDENCY_SOURCES=DIR.")
      endif()
    endif()
    file(ARCHIVE_EXTRACT INPUT "${tarball}" DESTINATION "${tree}")
    if(NOT EXISTS "${tree}/CMakeLists.txt")
      file(GLOB tree "${tree}/*")
    endif()
  endif()
  file(GLOB patches "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/patches/${name}-*.patch")
  foreach(patch IN LISTS patches)
    execute_process(COMMAND patch -s -p1 -i "${patch}" WORKING_DIRECTORY "${tree}"
                    COMMAND_ERROR_IS_FATAL ANY)
  endforeach()
  file(RENAME "${tree}" "${destination}")
endfunction()
