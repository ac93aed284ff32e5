add_library(topomap-probe MODULE
  channel.cpp copy.cpp crew.cpp cuda.cpp handoff.cpp kernels.cpp memory.cpp mpi.cpp support.cpp tcp.cpp verbs.cpp)
target_link_libraries(topomap-probe PRIVATE topomap_mpi_abi Threads::Threads ${CMAKE_DL_LIBS})
# A debug build would measure the compiler and not the machine.
target_compile_options(topomap-probe PRIVATE -O2)
install(TARGETS topomap-probe DESTINATION ${TOPOMAP_NATIVE_DIR})
