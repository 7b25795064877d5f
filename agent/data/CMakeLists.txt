find_package(JPEG REQUIRED)
find_package(LibArchive REQUIRED)
find_package(PNG REQUIRED)
find_package(TIFF REQUIRED)
find_library(EXIF_LIBRARY exif REQUIRED)
# glibc's iconv loads plug-ins, which a small system may lack.
find_library(ICONV_LIBRARY iconv REQUIRED)
find_library(MATIO_LIBRARY matio REQUIRED)
find_library(WEBP_LIBRARY webp REQUIRED)
find_library(WEBP_DEMUX_LIBRARY webpdemux REQUIRED)

trainbench_library(data
  SOURCES cache.cc decoding.cc download.cc json.cc named.cc pins.cc prepare.cc
          selection.cc sparse.cc
          files/archive.cc files/cells.cc files/file.cc files/inflater.cc files/lines.cc
          files/listing.cc files/scratch.cc files/text_table.cc
          images/bmp.cc images/decode.cc images/image.cc images/jpeg.cc images/png.cc
          images/pnm.cc images/tiff.cc
          layouts/archives.cc layouts/cifar.cc layouts/class_folders.cc layouts/columns.cc
          layouts/csv.cc layouts/csv_rows.cc layouts/folder_names.cc layouts/foreign.cc
          layouts/idx.cc layouts/image_files.cc layouts/image_index.cc layouts/label_columns.cc
          layouts/label_tables.cc layouts/layout.cc layouts/masks.cc layouts/npy.cc
          layouts/npy_array.cc layouts/npy_samples.cc layouts/npy_splits.cc
          layouts/oxford_flowers.cc layouts/packed_table.cc layouts/pickle.cc
          layouts/pixel_tables.cc layouts/placeholders.cc layouts/raw_images.cc
          layouts/recognise.cc layouts/sparse_text.cc layouts/spec.cc layouts/split_column.cc
          layouts/wide_table.cc
          tokens/corpus.cc tokens/formats.cc tokens/prepare.cc tokens/scan.cc
  LINK trainbench_base trainbench_datasets trainbench_digest nlohmann_json::nlohmann_json
       trainbench_http JPEG::JPEG LibArchive::LibArchive PNG::PNG TIFF::TIFF ZLIB::ZLIB
       ${EXIF_LIBRARY} ${ICONV_LIBRARY} ${MATIO_LIBRARY} ${WEBP_LIBRARY} ${WEBP_DEMUX_LIBRARY}
       Threads::Threads)
set_source_files_properties(tokens/scan.cc PROPERTIES COMPILE_OPTIONS -O3)

trainbench_program(trainbench-data SOURCES commands.cc main.cc
                   LINK trainbench_data trainbench_program trainbench_targets)
