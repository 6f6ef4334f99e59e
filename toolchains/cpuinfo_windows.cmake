# Included in cpuinfo's project, which counts on a max() that XNNPACK's NOMINMAX takes away.
add_compile_definitions(max=__max)
