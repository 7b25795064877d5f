find_package(SQLiteCpp REQUIRED)

# The numbered files are the migrations; a released one is never edited.
file(GLOB migration_files CONFIGURE_DEPENDS schema/[0-9]*.sql)
foreach(file IN LISTS migration_files)
  file(READ ${file} text)
  string(APPEND migrations "R\"sql(${text})sql\",")
endforeach()
file(READ schema/views.sql views)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${migration_files} schema/views.sql)
configure_file(schema_text.h.in ${PROJECT_BINARY_DIR}/generated/schema_text.h @ONLY)

trainbench_library(
  store
  SOURCES database.cc erase_secrets.cc evidence.cc health_queries.cc merger.cc
          queries.cc reader.cc row_groups.cc
          secret_files.cc store.cc store_load.cc store_modules.cc store_results.cc transfer.cc
          warnings.cc
  LINK trainbench_digest trainbench_scheduler SQLiteCpp sqlite3)
