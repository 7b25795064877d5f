# For rattler-build; `./tasks package` runs it. The versions are those of ../environment.yml.
context:
  version: 0.1.0
  build_string: ${{ "cuda129" if flavour == "cuda" else "cpu" }}

recipe:
  name: trainbench
  version: ${{ version }}

source:
  path: ../..

outputs:
  - package:
      name: trainbench-service
    build:
      script:
        content: bash deploy/conda/build.sh -DTRAINBENCH_WITHOUT_WORKER=ON
        env:
          CCACHE_DIR: ${{ env.get("CCACHE_DIR", default="/tmp/ccache") }}
    requirements:
      build:
        - ${{ compiler("c") }}
        - ${{ compiler("cxx") }}
        - ${{ stdlib("c") }}
        - ccache 4.14.*
        - cmake 4.4.*
        - ninja 1.13.*
        - pkg-config 0.29.*
      host:
        - cli11 2.7.*
        - fmt 12.1.*
        - inja 3.5.*
        - libabseil 20260107.*
        - libarchive 3.8.*
        - libboost-headers 1.91.*
        - libcurl 8.*
        - libexif 0.6.*
        - libgrpc 1.80.*
        - libhwloc 2.15.*
        - libiconv 1.18.*
        - libjpeg-turbo 3.2.*
        - libmatio 1.5.30.*
        - libpng 1.6.*
        - libprotobuf 6.33.5.*
        - libsqlite 3.54.*
        - libtiff 4.7.*
        - libwebp-base 1.6.*
        - nlohmann_json 3.12.*
        - openssl 3.6.*
        - plotly 7.1.*
        - spdlog 1.17.*
        - sqlitecpp 3.3.3.*
        - yaml-cpp 0.8.*
        - zlib 1.3.*
    tests:
      - script:
          - trainbench show cnn-mnist
          - trainbench data list
          - trainbench-coordinator --version
          - trainbench-agent --version
          - test ! -e "$PREFIX/lib/libtorch.so"
    about:
      summary: The command line, coordinator and agent of trainbench, without LibTorch

  - package:
      name: trainbench-worker
    build:
      string: ${{ build_string }}_h${{ hash }}
      variant:
        # With an NVIDIA driver, the solver prefers the CUDA build.
        down_prioritize_variant: ${{ 0 if flavour == "cuda" else 1 }}
      script:
        content: bash deploy/conda/build.sh -DTRAINBENCH_WORKER_ONLY=ON
        env:
          CCACHE_DIR: ${{ env.get("CCACHE_DIR", default="/tmp/ccache") }}
          TORCH_CUDA_ARCH_LIST: 6.0;7.0;7.5;8.0;8.6;9.0;10.0;12.0+PTX
    requirements:
      build:
        - ${{ compiler("c") }}
        - ${{ compiler("cxx") }}
        - ${{ stdlib("c") }}
        - ccache 4.14.*
        - cmake 4.4.*
        - ninja 1.13.*
        - if: flavour == "cuda"
          then: ${{ compiler("cuda") }}
      host:
        - libtorch ==2.10.0 ${{ build_string }}_mkl*
        - libhwy 1.4.*
        - nlohmann_json 3.12.*
        - if: flavour == "cuda"
          then:
            - cuda-version 12.9.*
            - cuda-cudart-dev
            - cuda-nvml-dev
            - cuda-nvrtc-dev
            - libcublas-dev
            - libcusolver-dev
            - libcusparse-dev
            - nccl 2.*
      run:
        - libtorch ==2.10.0 ${{ build_string }}_mkl*
        - mkl 2025.3.1.*
        - llvm-openmp 23.1.3.*
        - if: flavour == "cuda"
          then:
            - libcudnn 9.10.*
    tests:
      - script:
          - trainbench-worker --describe
    about:
      summary: The program that trains for trainbench

  - package:
      name: trainbench
    build:
      string: ${{ build_string }}_h${{ hash }}
      variant:
        down_prioritize_variant: ${{ 0 if flavour == "cuda" else 1 }}
    requirements:
      run:
        - ${{ pin_subpackage("trainbench-service", exact=True) }}
        - ${{ pin_subpackage("trainbench-worker", exact=True) }}
    about:
      summary: Benchmarks neural-network training across machines
