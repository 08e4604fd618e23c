# find_package(envfarm) gives envfarm::farmer for trainers, and envfarm::farm_env for plug-ins.
# The paths come from the pkg-config files that are installed beside this one.

include(CMakeFindDependencyMacro)
find_dependency(PkgConfig)

set(_envfarm_search_path "$ENV{PKG_CONFIG_PATH}")
set(ENV{PKG_CONFIG_PATH} "${CMAKE_CURRENT_LIST_DIR}/../../pkgconfig")
foreach(_envfarm_name farmer farm_env)
  if(NOT TARGET envfarm::${_envfarm_name})
    pkg_check_modules(envfarm_${_envfarm_name} REQUIRED QUIET NO_CMAKE_PATH
                      NO_CMAKE_ENVIRONMENT_PATH IMPORTED_TARGET GLOBAL ${_envfarm_name})
    add_library(envfarm::${_envfarm_name} ALIAS PkgConfig::envfarm_${_envfarm_name})
  endif()
endforeach()
set(ENV{PKG_CONFIG_PATH} "${_envfarm_search_path}")
