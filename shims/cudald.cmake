# Sends every host link of a project through cudald:
#
#   cmake -DCMAKE_LINKER=cudald -DCMAKE_PROJECT_INCLUDE="$(cudald cmake)" ...
#
# CMake links with the compiler driver and never runs CMAKE_LINKER, so the driver is told to look
# for its linker beside this file. CMake's own device links stay as they are.
include_guard(GLOBAL)
string(REPLACE "," "$<COMMA>" _cudald_dir "${CMAKE_CURRENT_LIST_DIR}")
add_link_options("$<HOST_LINK:-B${_cudald_dir}/>")
unset(_cudald_dir)
