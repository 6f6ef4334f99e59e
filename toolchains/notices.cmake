# Gathers the licence notices of what Skiff links into licenses/ of the build folder.
# libskiff's are skiff, xnnpack, pthreadpool, fxdiv, cpuinfo, flatbuffers and xxhash. The others
# belong to the programs.
set(SKIFF_NOTICES "${PROJECT_BINARY_DIR}/licenses")

function(skiff_add_notice name file)
  configure_file("${file}" "${SKIFF_NOTICES}/${name}.txt" COPYONLY NO_SOURCE_PERMISSIONS)
endfunction()

# For a library whose header opens with its notice.
function(skiff_add_header_notice name header)
  file(READ "${header}" start LIMIT 4096)
  string(FIND "${start}" "*/" end)
  string(SUBSTRING "${start}" 0 ${end} notice)
  file(WRITE "${SKIFF_NOTICES}/${name}.txt" "${notice}*/\n")
endfunction()

# For a library of the system's, whose headers lie in `include`: where Debian keeps the notice of
# `package`, or Arch, MSYS2 or Homebrew that of `name`.
function(skiff_add_system_notice name package include header)
  file(REAL_PATH "${include}/${header}" real_header)
  string(REGEX REPLACE "/include/.*" "" prefix "${real_header}")
  file(GLOB notices "${prefix}/share/doc/${package}/copyright" "${prefix}/share/licenses/${name}/*"
       "${prefix}/LICENSE*")
  if(notices)
    list(GET notices 0 notice)
    skiff_add_notice(${name} "${notice}")
  else()
    message(WARNING "Found no licence of the system's ${name}. To distribute this build, add it to "
                    "licenses/, or configure with -DSKIFF_SYSTEM_LIBRARIES=OFF.")
  endif()
endfunction()

skiff_add_notice(skiff "${PROJECT_SOURCE_DIR}/LICENSE")
# A toolchain file names this, where its programs hold the C library.
if(EXISTS "${SKIFF_C_LIBRARY_NOTICE}")
  skiff_add_notice(c-library "${SKIFF_C_LIBRARY_NOTICE}")
elseif(SKIFF_C_LIBRARY_NOTICE)
  message(WARNING "Found no licence of the C library. To distribute this build, add it to licenses/.")
endif()
