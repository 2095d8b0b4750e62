tokengraft_module(io)
target_link_libraries(tokengraft_io PUBLIC tokengraft::core)
