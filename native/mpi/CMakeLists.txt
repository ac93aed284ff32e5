find_package(Python REQUIRED COMPONENTS Interpreter)

set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
add_custom_command(
  OUTPUT ${generated}/mpi/functions.h ${generated}/mpi/wrappers.c
  COMMAND Python::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/generate/generate.py ${generated}/mpi
  DEPENDS generate/generate.py generate/table.py
  VERBATIM)

# For whatever calls the user's MPI library: see abi/abi.h.
add_library(topomap_mpi_abi STATIC abi/abi.c abi/constants.c abi/queries.c ${generated}/mpi/functions.h)
target_include_directories(topomap_mpi_abi PUBLIC ${generated})
target_link_libraries(topomap_mpi_abi PUBLIC ${CMAKE_DL_LIBS})
