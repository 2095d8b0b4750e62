tokengraft_module(surgery)
target_link_libraries(tokengraft_surgery PUBLIC tokengraft::io)
