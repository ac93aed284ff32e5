add_library(topomap_guard_orders STATIC orders.c)
target_link_libraries(topomap_guard_orders PUBLIC topomap_plan_file)

# Preloaded into every process that a rank starts: see guard.h.
add_library(topomap_guard MODULE binding.c guard.c launchers.c mpi_init.c
  ../mpi/interposer/map.c ../mpi/interposer/node_socket.c)
target_link_libraries(topomap_guard PRIVATE topomap_guard_orders topomap_plan_file topomap_mpi_abi Threads::Threads gcc)
# Without the C library, it asks for no version of it, and so loads into programs that bring an older one.
target_link_options(topomap_guard PRIVATE
  -nodefaultlibs LINKER:-z,lazy LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

install(TARGETS topomap_guard DESTINATION ${TOPOMAP_NATIVE_DIR})
