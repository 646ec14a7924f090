# The light route, and the one for Windows: PyTorch for CPU from conda-forge, the rest through pip.
name: vlm-enabler
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pytorch-cpu>=2.8
  - torchvision=*=cpu*
  - git
  - pip
  - pip:
      - -e .[dev]
