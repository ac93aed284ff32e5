add_executable(topomap-exec main.c bind.c environment.c host.c problem.c rank.c)
target_link_libraries(topomap-exec PRIVATE topomap_plan_file)

add_executable(topomap-checker checker.c host.c)
target_link_libraries(topomap-checker PRIVATE topomap_plan_file topomap_mpi_abi)

install(TARGETS topomap-exec topomap-checker DESTINATION ${TOPOMAP_NATIVE_DIR})
