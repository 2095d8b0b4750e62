tokengraft_module(train)
target_link_libraries(tokengraft_train PUBLIC tokengraft::surgery)
