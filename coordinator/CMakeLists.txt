# A folder uses only those before it.
foreach(folder IN ITEMS statistics scheduler store server client)
  add_subdirectory(${folder})
endforeach()
