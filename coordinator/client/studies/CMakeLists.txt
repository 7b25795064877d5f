trainbench_bundle(bundled_studies.inc *.yaml)
trainbench_library(studies SOURCES claims.cc studies.cc LINK trainbench_analysis trainbench_catalog)
