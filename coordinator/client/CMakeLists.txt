# A folder uses only those before it.
foreach(folder IN ITEMS analysis studies report terminal connection request slurm commands)
  add_subdirectory(${folder})
endforeach()
