cmake_minimum_required(VERSION 3.16)
project(embed C)

find_package(Tilewright 0.1 REQUIRED)

add_executable(embed embed.c)
target_link_libraries(embed PRIVATE Tilewright::tilewright)

# This one takes only engine files, and needs no library of Tilewright's where it runs.
add_executable(embed_engine embed.c)
target_link_libraries(embed_engine PRIVATE Tilewright::runtime_static)
