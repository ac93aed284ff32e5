cmake_minimum_required(VERSION 3.18)
project(topomap LANGUAGES C CXX)

option(TOPOMAP_WERROR "Treat compiler warnings as errors" OFF)

set(CMAKE_C_STANDARD 11)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -Wshadow $<$<BOOL:${TOPOMAP_WERROR}>:-Werror>)
include_directories(native)
find_package(Threads REQUIRED)

# Everything native is installed here, inside the Python package; topomap.system.native finds it.
set(TOPOMAP_NATIVE_DIR topomap/_native)

# Each folder of native/ is one component. Components may link to each other in any order.
file(GLOB components CONFIGURE_DEPENDS native/*/CMakeLists.txt)
foreach(component IN LISTS components)
  get_filename_component(folder ${component} DIRECTORY)
  add_subdirectory(${folder})
endforeach()
