include(CMakePackageConfigHelpers)

set(package_folder lib/cmake/tokengraft)
foreach(name IN ITEMS text core io surgery train)
  set_target_properties(tokengraft_${name} PROPERTIES EXPORT_NAME ${name})
  install(TARGETS tokengraft_${name} EXPORT tokengraftTargets INCLUDES DESTINATION include)
endforeach()
install(TARGETS tokengraft EXPORT tokengraftTargets)
install(DIRECTORY core/include/ io/include/ surgery/include/ train/include/ TYPE INCLUDE)
install(EXPORT tokengraftTargets NAMESPACE tokengraft:: DESTINATION ${package_folder})
install(FILES LICENSE DESTINATION share/doc/tokengraft)

configure_file(cmake/tokengraftConfig.cmake.in package/tokengraftConfig.cmake @ONLY)
write_basic_package_version_file(package/tokengraftConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(DIRECTORY ${PROJECT_BINARY_DIR}/package/ DESTINATION ${package_folder})
install(FILES cmake/Dependencies.cmake DESTINATION ${package_folder})

if(TOKENGRAFT_BUILD_CLI)
  set_target_properties(tokengraft_cli PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS tokengraft_cli)
endif()

set(CPACK_GENERATOR TGZ)
include(CPack)
