# The conda route. From this folder: conda env create -f environment.yml
# PyMC 6 comes from pip, with the package's other dependencies.
name: truepost
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pip
  - pip:
      - --editable .[sklearn,dask]
