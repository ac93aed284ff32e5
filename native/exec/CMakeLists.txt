add_executable(topomap-exec main.c bind.c environment.c host.c problem.c rank.c)
target_link_libraries(topomap-exec PRIVATE topomap_plan_file)

install(TARGETS topomap-exec DESTINATION ${TOPOMAP_NATIVE_DIR})
