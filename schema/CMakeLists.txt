set(generated "${PROJECT_BINARY_DIR}/generated")
set(schemas "${CMAKE_CURRENT_SOURCE_DIR}/ms.fbs" "${CMAKE_CURRENT_SOURCE_DIR}/op.fbs")
set(headers "${generated}/schema/ms_generated.h" "${generated}/schema/op_generated.h")
add_custom_command(OUTPUT ${headers}
                   COMMAND "${SKIFF_FLATC}" --cpp --scoped-enums --no-warnings
                           -o "${generated}/schema" ${schemas}
                   DEPENDS ${schemas} VERBATIM)
add_custom_target(skiff_schema_headers DEPENDS ${headers})

add_library(skiff_schema INTERFACE)
add_dependencies(skiff_schema skiff_schema_headers)
target_include_directories(skiff_schema SYSTEM INTERFACE "${generated}")
