file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)

# For code that is loaded into users' ranks.
add_library(topomap_match_static STATIC ${sources})
target_link_libraries(topomap_match_static PUBLIC Threads::Threads)
# Fused multiply-adds round differently, and would make a seed give another plan on another processor.
target_compile_options(topomap_match_static PRIVATE -ffp-contract=off)

# For Python.
add_library(topomap_match SHARED $<TARGET_OBJECTS:topomap_match_static>)
set_target_properties(topomap_match PROPERTIES LINKER_LANGUAGE CXX)
target_link_libraries(topomap_match PRIVATE Threads::Threads)
install(TARGETS topomap_match LIBRARY DESTINATION ${TOPOMAP_NATIVE_DIR})
