# The programs. The Makefile then installs the Python libraries with uv, and nvcc if gsplat is chosen.
name: stereosplat
channels:
  - conda-forge
dependencies:
  - python=3.14  # pycolmap has no build for 3.15
  - pip>=25.1
  - uv
  - nodejs>=26  # its npm fetches three.js and Spark
  # pymer4 does not declare R and these packages. rpy2 must be built against that R.
  - rpy2
  - r-lme4
  - r-lmertest
  - r-emmeans
  - r-broom
  - r-broom.mixed
  - r-report
  - r-parameters
  - r-performance
  - r-insight
  - r-tibble
  - r-boot
