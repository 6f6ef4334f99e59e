skiff_borrow_headers(protozero stb)

add_library(skiff_converter STATIC)
skiff_add_sources(skiff_converter -O1 . inputs onnx tflite quantize)
target_link_libraries(skiff_converter PUBLIC skiff_internal skiff_schema)
