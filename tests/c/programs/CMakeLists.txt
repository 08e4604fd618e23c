cmake_minimum_required(VERSION 3.18)
project(every_call C)
find_package(envfarm 0.2 REQUIRED)

add_executable(every_call every_call.c)
target_link_libraries(every_call envfarm::farmer)
add_library(masked MODULE ../../plugins/masked.c)
target_link_libraries(masked envfarm::farm_env)
