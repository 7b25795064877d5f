# The frameworks, for the CPU, that the tests of the Python engines and of users' scripts run. They
# stand apart so that they do not hold back the libraries of the CPU environment.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - accelerate=1.13
  - hydra-core=1.3
  - jax=0.10.2
  - jaxlib=0.10.2=cpu*
  - keras=3.15
  - lightning=2.6
  - python=3.12
  - pytorch=2.10.0=cpu_mkl*
  - tensorflow=2.19.1=cpu*
  - tf-keras=2.19
  - transformers=5.17
