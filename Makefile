PROFILE ?= demo
CAPTURE ?=
SLURM ?=

CONDA ?= $(firstword $(shell for tool in micromamba mamba conda; do command -v $$tool || :; done) $(MAMBA_EXE) $(CONDA_EXE))
ENV := .conda
BIN := $(ENV)/bin
READY := $(ENV)/.installed $(if $(filter gsplat,$(STEREOSPLAT_ENGINE)),$(ENV)/.nvcc)
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile
CUDA = $(shell $(BIN)/python -c "import torch; print(torch.version.cuda or '13')")
# gsplat compiles on first use, for the CUDA release that PyTorch has.
COMPILERS = --override-channels --channel conda-forge "cuda-version=$(CUDA)" cuda-nvcc cuda-libraries-dev cxx-compiler
VGGT := git+https://github.com/facebookresearch/vggt@a288dd0f14786c93483e45524328726ab7b1b4ce

export PATH := $(CURDIR)/$(BIN):$(PATH)
export PYTHONNOUSERSITE := 1
export JUPYTER_PREFER_ENV_PATH := 1
export CAPTURE WEIGHTS
# uv compiles no bytecode, so each process would compile PyTorch again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: all plan env test test-all test-kernels lab bench gpu-check share vggt cvvdp isqoe stereoqa
.NOTPARALLEL:

PROFILE_OPTIONS = --profile "$(PROFILE)" $${CAPTURE:+--capture "$$CAPTURE"} $(if $(SLURM),--slurm "$(SLURM)")

all: $(READY)
	@$(BIN)/stereosplat report $(PROFILE_OPTIONS)

plan: $(READY)
	@$(BIN)/stereosplat grid --plan $(PROFILE_OPTIONS)

share: $(READY)
	@$(BIN)/stereosplat share --profile "$(PROFILE)" $${CAPTURE:+--capture "$$CAPTURE"}

env: $(READY)

# mypy uses one core, so it runs beside pytest.
test: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy & $(PYTEST) -m "not slow"; status=$$?; wait $$! || { echo "mypy failed: see above"; exit 1; }; exit $$status

# Adds the tests that need a browser, Slurm, a killed process, a Jupyter kernel, the PTX interpreter or real captures.
test-all: test
	$(PYTEST) -m slow

# The part of `make test-all` that compiles the CUDA kernels and interprets their PTX.
test-kernels: $(READY)
	$(BIN)/pytest -m slow tests/render/test_numba_cuda.py tests/training/test_numba_cuda.py \
		tests/initialization/mvs/test_patchmatch_passes.py

bench: $(READY)
	$(BIN)/python benchmarks/stages.py $(CASES)

# It compares the backends, so on a GPU it needs gsplat's compiler. Without one it rehearses at toy size.
gpu-check: $(READY) $(shell nvidia-smi -L >/dev/null 2>&1 && echo $(ENV)/.nvcc)
	$(BIN)/python benchmarks/gpu_check.py $${CAPTURE:+"$$CAPTURE"}

lab: $(READY)
	$(BIN)/jupyter lab notebooks/01_overview.ipynb

# Without its dependencies, because it pins an old NumPy that it does not need.
vggt: $(READY)
	$(BIN)/python -m pip install --no-deps "$(VGGT)" --group vggt
	$(BIN)/stereosplat fetch vggt

cvvdp: $(READY)
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable ".[cvvdp]"

isqoe: $(READY)
	$(BIN)/python -m pip install --quiet lightning peft
	$(BIN)/stereosplat fetch isqoe

stereoqa: $(READY)
	@$(BIN)/stereosplat fetch stereoqa $${WEIGHTS:+--from "$$WEIGHTS"}

$(ENV)/.created: environment.yml
	$(if $(CONDA),,$(error Install micromamba, mamba or conda first: https://mamba.readthedocs.io))
	rm -rf $(ENV)
	"$(CONDA)" env create --yes --quiet --prefix "$(CURDIR)/$(ENV)" --file environment.yml
	touch $@

$(ENV)/.installed: $(ENV)/.created pyproject.toml
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable ".[glmm,notebooks]" --group dev
	touch $@

$(ENV)/.nvcc: $(ENV)/.installed
	"$(CONDA)" install --yes --quiet --prefix "$(CURDIR)/$(ENV)" $(COMPILERS)
	touch $@
