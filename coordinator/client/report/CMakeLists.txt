find_package(inja REQUIRED)
# plotly.js comes with plotly's Python package; nothing else of that is used.
list(TRANSFORM CMAKE_PREFIX_PATH APPEND /lib OUTPUT_VARIABLE library_folders)
foreach(folder IN LISTS library_folders ITEMS $ENV{CONDA_PREFIX}/lib $ENV{PREFIX}/lib)
  file(GLOB found LIST_DIRECTORIES true ${folder}/python3*/site-packages/plotly/package_data)
  list(APPEND plotly_folders ${found})
endforeach()
find_file(TRAINBENCH_PLOTLY_JS plotly.min.js PATHS ${plotly_folders} NO_CMAKE_FIND_ROOT_PATH REQUIRED)

trainbench_library(report SOURCES assets.cc charts.cc health_chapter.cc page.cc plan_chapter.cc
                           report.cc
                   LINK trainbench_analysis pantor::inja)
set(here ${CMAKE_CURRENT_SOURCE_DIR})
set_source_files_properties(assets.cc PROPERTIES
  COMPILE_OPTIONS "-Wa,-I${here}"
  COMPILE_DEFINITIONS "PLOTLY_JS=\"${TRAINBENCH_PLOTLY_JS}\""
  OBJECT_DEPENDS "${here}/page.html;${here}/page.css;${here}/page.js;${TRAINBENCH_PLOTLY_JS}")
