find_package(CURL REQUIRED)
find_package(JPEG REQUIRED)
find_package(LibArchive REQUIRED)
find_package(PNG REQUIRED)
find_package(TIFF REQUIRED)
find_package(ZLIB REQUIRED)
find_library(MATIO_LIBRARY matio REQUIRED)
find_library(WEBP_LIBRARY webp REQUIRED)

trainbench_library(data
  SOURCES cache.cc decoding.cc download.cc json.cc named.cc prepare.cc progress.cc selection.cc
          sparse.cc
          files/archive.cc files/file.cc files/inflater.cc files/lines.cc files/listing.cc
          files/lock.cc files/scratch.cc
          images/bmp.cc images/decode.cc images/image.cc images/jpeg.cc images/png.cc
          images/pnm.cc images/tiff.cc
          layouts/cifar.cc layouts/class_folders.cc layouts/csv.cc layouts/csv_rows.cc
          layouts/idx.cc layouts/layout.cc layouts/npy.cc layouts/oxford_flowers.cc
          layouts/pickle.cc layouts/recognise.cc layouts/records.cc layouts/sparse_text.cc
  LINK trainbench_core trainbench_datasets trainbench_digest nlohmann_json::nlohmann_json
       CURL::libcurl JPEG::JPEG LibArchive::LibArchive PNG::PNG TIFF::TIFF ZLIB::ZLIB
       ${MATIO_LIBRARY} ${WEBP_LIBRARY} Threads::Threads)

trainbench_program(trainbench-data SOURCES commands.cc main.cc
                   LINK trainbench_catalog trainbench_data CLI11::CLI11)
