# The runtime is part of the interposer, which stays pure C. The matcher is a second guest that it loads on demand.
file(GLOB runtime_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*.c)
target_sources(topomap_mpi PRIVATE ${runtime_sources})
target_link_libraries(topomap_mpi PRIVATE topomap_plan_file)

add_library(topomap_match_guest MODULE $<TARGET_OBJECTS:topomap_match_static>)
set_target_properties(topomap_match_guest PROPERTIES LINKER_LANGUAGE CXX)
target_link_libraries(topomap_match_guest PRIVATE Threads::Threads)
target_link_options(topomap_match_guest PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_LIST_DIR}/../interposer/exports.map LINKER:-Bsymbolic)

# The program may bring an older C++ runtime of its own. RHEL's compiler comes without the static one.
include(CheckLinkerFlag)
check_linker_flag(CXX -static-libstdc++ TOPOMAP_HAS_STATIC_LIBSTDCXX)
if(TOPOMAP_HAS_STATIC_LIBSTDCXX)
  target_link_options(topomap_match_guest PRIVATE -static-libstdc++ -static-libgcc)
endif()

install(TARGETS topomap_match_guest DESTINATION ${TOPOMAP_NATIVE_DIR})
