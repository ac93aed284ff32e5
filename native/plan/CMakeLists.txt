add_library(topomap_plan_file STATIC plan_file.c placement.c)
target_link_libraries(topomap_plan_file PUBLIC ${CMAKE_DL_LIBS})
