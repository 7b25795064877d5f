# A folder uses only those before it.
foreach(folder IN ITEMS analysis studies report terminal connection request slurm plan check commands)
  add_subdirectory(${folder})
endforeach()
