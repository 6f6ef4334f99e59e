# The selective build: a library with only what some models need.

# Sets `out` to the objects of a library that has only what `models` need. The files that list
# families are compiled again from shorter lists, and the linker drops what they no longer reach.
function(skiff_select_objects name models out)
  if(SKIFF_HOST_COMMAND)
    set(command "${SKIFF_HOST_COMMAND}")
  elseif(SKIFF_BUILD_TOOLS)
    set(command skiff_command)
  else()
    message(FATAL_ERROR "SKIFF_MODELS needs SKIFF_BUILD_TOOLS or SKIFF_HOST_COMMAND")
  endif()
  set(folder "${CMAKE_CURRENT_BINARY_DIR}/${name}")
  set(lists "${folder}/runtime/ops/families.def" "${folder}/runtime/schedule/candidates/families.def"
      "${folder}/runtime/generate/selected.def" "${folder}/kernels/selected.def")
  add_custom_command(OUTPUT ${lists} COMMAND ${command} select ${models} --output-dir "${folder}"
                             ${SKIFF_SELECT_FLAGS}
                     DEPENDS ${command} ${models} WORKING_DIRECTORY "${CMAKE_SOURCE_DIR}" VERBATIM)
  add_custom_target(${name}_lists DEPENDS ${lists})
  add_library(${name} OBJECT "${PROJECT_SOURCE_DIR}/runtime/session/operators.cpp"
              "${PROJECT_SOURCE_DIR}/runtime/passes/optimize.cpp"
              "${PROJECT_SOURCE_DIR}/runtime/schedule/candidate.cpp"
              "${PROJECT_SOURCE_DIR}/runtime/api/c_api_generator.cpp"
              "${PROJECT_SOURCE_DIR}/kernels/stored_types.cpp")
  add_dependencies(${name} ${name}_lists)
  target_include_directories(${name} BEFORE PRIVATE "${folder}" "${PROJECT_SOURCE_DIR}/runtime/include")
  target_compile_options(${name} PRIVATE -Os)
  skiff_compile_for_size(${name})
  set(objects ${SKIFF_OBJECTS})
  list(TRANSFORM objects REPLACE ".+:skiff_runtime>"
       "$<FILTER:\\0,EXCLUDE,/(session/operators|passes/optimize|schedule/candidate|api/c_api_generator)[.]cpp>")
  list(TRANSFORM objects REPLACE ".+:skiff_kernels>" "$<FILTER:\\0,EXCLUDE,/stored_types[.]cpp>")
  set(${out} ${objects} "$<TARGET_OBJECTS:${name}>" PARENT_SCOPE)
endfunction()
