# The CUDA environment. `./tasks install` takes only the packages above "Tools".
channels:
  - conda-forge
  - nodefaults
dependencies:
  # Libraries that the programs load.
  - libtorch=2.10.0=cuda129_mkl*
  - cuda-version=12.9
  # Later releases cannot use a P100 or V100.
  - libcudnn=9.10
  - nccl=2
  # They set the speed on a CPU, so installations of different days must agree on them.
  - mkl=2025.3.1
  - llvm-openmp=23.1.3
  - libabseil=20260107
  - libarchive=3.8
  - libcurl=8
  - libexif=0.6
  - libgrpc=1.80
  - libhwloc=2.15
  - libhwy=1.4
  - libiconv=1.18
  - libjpeg-turbo=3.2
  - libmatio=1.5.30
  - libpng=1.6
  - libprotobuf=6.33.5
  - libsqlite=3.54
  - libtiff=4.7
  - libwebp-base=1.6
  - fmt=12.1
  - openssl=3.6
  - spdlog=1.17
  - sqlitecpp=3.3.3
  - yaml-cpp=0.8
  - zlib=1.3
  # Tools to build. Those that lint and test are in the CPU environment.
  - ccache=4.14
  - cli11=2.7
  - cmake=4.4
  - cuda-cudart-dev
  - cuda-nvcc
  - cuda-nvml-dev
  - cuda-nvrtc-dev
  - libcublas-dev
  - libcusolver-dev
  - libcusparse-dev
  - gmock=1.17
  - gtest=1.17
  - gxx_linux-64=14
  - inja=3.5
  - libboost-headers=1.91
  - mold=2.40
  - ninja=1.13
  - nlohmann_json=3.12
  - pkg-config=0.29
  - plotly=7.1
  - sysroot_linux-64=2.28
