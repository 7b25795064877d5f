# NVIDIA's own header, against which a test holds agent/telemetry/nvml/abi.h.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - cuda-nvml-dev=12.9
