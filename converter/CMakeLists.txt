skiff_use_headers(protozero HEADER protozero/pbf_reader.hpp PACKAGE libprotozero-dev
                  FOLDER include/protozero)
skiff_use_headers(stb HEADER stb/stb_image_resize2.h PACKAGE libstb-dev FOLDER .)
skiff_use_headers(miniaudio HEADER miniaudio.h PACKAGE libminiaudio-dev FOLDER .)
skiff_use_minizip()
skiff_fetch(jpeg-xl)
skiff_add_notice(jpeg-xl "${SKIFF_SOURCE_jpeg-xl}/LICENSE")

add_library(skiff_converter STATIC)
skiff_add_sources(skiff_converter -O1 . inputs onnx tflite quantize)
skiff_optimize_sources(-O3 quantize/blocks.cpp quantize/linear_algebra.cpp quantize/moments.cpp)
target_link_libraries(skiff_converter PUBLIC skiff_internal skiff_schema PRIVATE skiff_minizip)
target_include_directories(skiff_converter SYSTEM PRIVATE "${SKIFF_SOURCE_jpeg-xl}"
                           "${SKIFF_SOURCE_jpeg-xl}/lib/include")

set(tflite_folder "${PROJECT_BINARY_DIR}/generated/converter/tflite")
foreach(name tflite metadata)
  set(schema "${CMAKE_CURRENT_SOURCE_DIR}/tflite/${name}.fbs")
  add_custom_command(OUTPUT "${tflite_folder}/${name}_generated.h"
                     COMMAND "${SKIFF_FLATC}" --cpp --scoped-enums --reflect-names --no-warnings
                             -o "${tflite_folder}" "${schema}"
                     DEPENDS "${schema}" VERBATIM)
  target_sources(skiff_converter PRIVATE "${tflite_folder}/${name}_generated.h")
endforeach()
