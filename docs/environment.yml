# What ./dev docs builds the site with.
name: tokengraft-docs
channels:
  - conda-forge
dependencies:
  - python 3.12.*
  - doxygen
  - mkdocs 1.*
  - pip
  - pip:
      - pdoc
