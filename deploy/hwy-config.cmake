# Highway as it is shipped with the worker's source: without the libraries that we do not use.
cmake_path(SET hwy_prefix NORMALIZE ${CMAKE_CURRENT_LIST_DIR}/../../..)
add_library(hwy::hwy SHARED IMPORTED)
set_target_properties(hwy::hwy PROPERTIES
  IMPORTED_LOCATION ${hwy_prefix}lib/libhwy.so.1
  INTERFACE_INCLUDE_DIRECTORIES ${hwy_prefix}include
  INTERFACE_COMPILE_DEFINITIONS "TOOLCHAIN_MISS_ASM_HWCAP_H;HWY_SHARED_DEFINE")
