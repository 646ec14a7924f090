PYTHON ?= python3
PARAMS ?= params/smolvlm.yaml
BIN := .venv/bin
export OPENVINO_TELEMETRY_OPTOUT := 1

.PHONY: demo report lab test test-quick test-slow lint docs

demo: .venv/installed  ## a first verdict, with no download: a real fault of GenAI and its repair, so status 1 is expected
	$(BIN)/enabler compare example:qwen2_vl --image params/card-350x350.png --max-new-tokens 8 \
		--repair "outputs/demo-repair-$$(date +%Y%m%d-%H%M%S)"; test $$? -le 1

report: .venv/installed  ## run all five steps, and write outputs/<model_type>/<model>/index.html
	$(BIN)/enabler run --params "$(PARAMS)"

lab: .venv/installed  ## open the notebooks
	$(BIN)/jupyter lab notebooks

test: .venv/installed
	$(BIN)/pytest -n 2 --dist loadfile

test-quick: .venv/installed  ## about a minute: no notebook, no real weights, and only two tiny exports
	$(BIN)/pytest -n 2 --dist loadfile $$(cat tests/quick.txt)

test-slow: .venv/installed  ## real weights, the wheel, and many kills
	$(BIN)/pytest -m slow

docs: .venv/installed  ## the manual's tables of parameters and causes
	$(BIN)/python docs/generate.py

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
