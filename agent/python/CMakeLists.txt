# The agent finds this folder at ../share/trainbench/python from its own program.
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/share/trainbench)
file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${PROJECT_BINARY_DIR}/share/trainbench/python SYMBOLIC)
install(DIRECTORY ./ DESTINATION share/trainbench/python
        PATTERN __pycache__ EXCLUDE PATTERN CMakeLists.txt EXCLUDE PATTERN *.cc EXCLUDE)

trainbench_program(trainbench-inputs SOURCES inputs.cc LINK trainbench_worker)
add_dependencies(trainbench-agent trainbench-inputs)
