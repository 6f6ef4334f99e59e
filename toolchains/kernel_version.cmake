# Run with -P. Writes OUTPUT, which defines kernel_version() as a hash of the runtime's sources in
# ROOT, so that a cache file never outlives the code that packed it.
file(GLOB_RECURSE sources "${ROOT}/kernels/*" "${ROOT}/runtime/*" "${ROOT}/toolchains/pins.cmake")
set(hashes "")
foreach(source IN LISTS sources)
  file(SHA1 "${source}" hash)
  string(APPEND hashes "${hash}")
endforeach()
string(SHA1 version "${hashes}")
file(WRITE "${OUTPUT}" "namespace skiff {\nconst char* kernel_version() { return \"${version}\"; }\n}\n")
