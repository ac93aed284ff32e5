# The version of the interface, not of the package. A new function raises the minor; the major never changes.
set(api_major 1)
set(api_minor 0)

add_library(topomap SHARED nics.c rank.c)
set_target_properties(topomap PROPERTIES SOVERSION ${api_major})
target_link_libraries(topomap PRIVATE topomap_plan_file)
target_link_options(topomap PRIVATE LINKER:--no-undefined)
configure_file(topomap.pc.in topomap.pc @ONLY)

install(TARGETS topomap LIBRARY DESTINATION ${TOPOMAP_NATIVE_DIR}/lib NAMELINK_SKIP)
install(FILES topomap.h DESTINATION ${TOPOMAP_NATIVE_DIR}/include)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/topomap.pc DESTINATION ${TOPOMAP_NATIVE_DIR}/lib/pkgconfig)
# A wheel cannot hold the usual symbolic link. Linkers follow this script just as well.
file(GENERATE OUTPUT link/libtopomap.so CONTENT "INPUT(libtopomap.so.${api_major})\n")
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/link/libtopomap.so DESTINATION ${TOPOMAP_NATIVE_DIR}/lib)
