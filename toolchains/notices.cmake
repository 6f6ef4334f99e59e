# Gathers the licence notices of what Skiff links into licenses/ of the build folder.
set(SKIFF_NOTICES "${PROJECT_BINARY_DIR}/licenses")
file(MAKE_DIRECTORY "${SKIFF_NOTICES}")

function(skiff_add_notice name file)
  configure_file("${file}" "${SKIFF_NOTICES}/${name}.txt" COPYONLY NO_SOURCE_PERMISSIONS)
endfunction()

# For a library whose header opens with its notice.
function(skiff_add_header_notice name header)
  cmake_path(ABSOLUTE_PATH header BASE_DIRECTORY "${SKIFF_BORROWED_HEADERS}")
  file(READ "${header}" start LIMIT 4096)
  string(FIND "${start}" "*/" end)
  string(SUBSTRING "${start}" 0 ${end} notice)
  file(WRITE "${SKIFF_NOTICES}/${name}.txt" "${notice}*/\n")
endfunction()

# For a library whose notice lies in its package's documentation.
function(skiff_add_package_notice name header package)
  file(REAL_PATH "${SKIFF_BORROWED_HEADERS}/${header}" folder)
  file(GLOB notice "${folder}/../../share/doc/${package}/copyright" "${folder}/../../LICENSE*")
  if(notice)
    list(GET notice 0 notice)
    skiff_add_notice(${name} "${notice}")
  else()
    message(WARNING "Found no licence of ${name}. Add it if you distribute the skiff command.")
  endif()
endfunction()

skiff_add_notice(skiff "${PROJECT_SOURCE_DIR}/LICENSE")
foreach(name IN LISTS SKIFF_PINS)
  skiff_add_notice(${name} "${SKIFF_DEPENDENCY_SOURCE_DIR}/${name}/LICENSE")
endforeach()
skiff_borrow_headers(flatbuffers xxhash.h)
skiff_add_header_notice(flatbuffers flatbuffers/flatbuffers.h)
skiff_add_header_notice(xxhash xxhash.h)

if(SKIFF_BUILD_TOOLS)
  skiff_borrow_headers(protozero stb CLI nlohmann)
  skiff_add_package_notice(protozero protozero libprotozero-dev)
  skiff_add_package_notice(stb stb libstb-dev)
  skiff_add_package_notice(cli11 CLI libcli11-dev)
  skiff_add_package_notice(nlohmann-json nlohmann nlohmann-json3-dev)
endif()
