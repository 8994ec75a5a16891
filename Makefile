PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test benchmark

demo: $(VENV)/.installed
	$(BIN)/jaxsim search --model llama3-70b --cluster dgx-h100 --gpus 512 --global-batch 1024 --seq-len 8192

test: $(VENV)/.developer
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright --pythonpath $(BIN)/python
	$(BIN)/lint-imports
	$(BIN)/pytest -n 2

benchmark: $(VENV)/.installed
	$(BIN)/python -m experiments.engine_speed
	$(BIN)/python -m experiments.search_speed
	$(BIN)/python -m experiments.scale
	$(BIN)/python -m experiments.reading_speed

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.developer: $(VENV)/.installed
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
