# The libraries that read the command's input files, as skiff_file_libraries. Debian 12 has none of
# them as headers, so they are pinned as in pins.cmake and compiled here, for any target.
set(SKIFF_FILE_PINS zlib miniaudio jpeg-xl)
set(SKIFF_PIN_zlib madler/zlib v1.3.1 trixie
    60dd315c07f616887caa029408308a018ace66e3d142726a97db164b3b8f69fb)
set(SKIFF_PIN_miniaudio mackron/miniaudio 0.11.22 trixie
    c16866ce5071744f60874f9b0e0c2dbee2dfea96ac2c43a06a02cd1df23a019c)
# For its EXIF reader, which is one header. libexif's licence would bind whoever ships the command.
set(SKIFF_PIN_jpeg-xl libjxl/libjxl v0.11.2 trixie
    ab38928f7f6248e2a98cc184956021acb927b16a0dee71b4d260dc040a4320ea)

function(skiff_add_file_libraries)
  file(LOCK "${SKIFF_CACHE}/file-libraries/lock" GUARD FUNCTION)
  foreach(name IN LISTS SKIFF_FILE_PINS)
    list(GET SKIFF_PIN_${name} 1 version)
    set(${name} "${SKIFF_CACHE}/file-libraries/${name}-${version}")
    skiff_fetch(${name} "${${name}}")
    skiff_add_notice(${name} "${${name}}/LICENSE")
  endforeach()
  file(REMOVE_RECURSE "${SKIFF_CACHE}/file-libraries/work")
  skiff_add_header_notice(minizip "${zlib}/contrib/minizip/unzip.h")

  set(sources adler32.c crc32.c inffast.c inflate.c inftrees.c zutil.c contrib/minizip/ioapi.c
              contrib/minizip/unzip.c)
  list(TRANSFORM sources PREPEND "${zlib}/")
  add_library(skiff_file_libraries STATIC ${sources})
  # Python has a zlib of its own.
  set_target_properties(skiff_file_libraries PROPERTIES C_VISIBILITY_PRESET hidden)
  target_compile_options(skiff_file_libraries PRIVATE -w -O1)
  target_include_directories(skiff_file_libraries SYSTEM PUBLIC "${zlib}" "${zlib}/contrib"
                             "${miniaudio}" "${jpeg-xl}" "${jpeg-xl}/lib/include")
  target_compile_definitions(skiff_file_libraries PRIVATE IOAPI_NO_64)
endfunction()

skiff_add_file_libraries()
