PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
# The demo's agents, by environment. The first compiles least, so its table comes soonest.
RayleighMUMIMO-v0 := pf jain-search sus random
NearFieldXLMIMO-v0 := us-nfbt tpbt icsig gnn graph-conformer opportunistic oracle
TrafficMUMIMO-v1 := edf slack-aware gnn pf
NearFieldTracking-v0 := kalman predictive gnn graph-conformer neighbour tpbt oracle
RayDopplerMUMIMO-v0 := pf jain-search gnn graph-conformer conformer sus random
MultiCellMUMIMO-v0 := edf slack-aware gnn --no-tune --set horizon=600
DEMOS := RayleighMUMIMO-v0 NearFieldXLMIMO-v0 TrafficMUMIMO-v1 NearFieldTracking-v0 \
	RayDopplerMUMIMO-v0 MultiCellMUMIMO-v0

.PHONY: demo test pytest lint benchmark docs

demo: $(READY)
	@echo "The first run also compiles the simulators, which takes a minute or two."
	@out=runs/demo-$$(date +%Y%m%d-%H%M%S); \
	$(MAKE) --no-print-directory -j 2 --output-sync $(DEMOS:%=demo-%) OUT=$$out && \
	printf '\nTo see them all: %s\n' "$(BIN)/tensorboard --logdir $$out"

demo-%:
	@$(BIN)/mumimo-eval compare $* --episodes 8 --out $(OUT)/$* --agents $($*)

# mypy uses one core, so the tests run beside it.
test: $(READY)
	@$(MAKE) --no-print-directory -j 2 lint pytest

pytest: $(READY)
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist worksteal

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(READY)
	rm -rf build/docs docs/reference/api
	$(BIN)/sphinx-build --quiet --fail-on-warning --conf-dir docs . build/docs
	cp build/docs/README.html build/docs/index.html
	@echo "Open build/docs/index.html"

benchmark: $(READY)
	$(BIN)/pip install -q -c requirements.txt -e '.[benchmark]'
	$(BIN)/python -m benchmarks

$(READY): requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 14) and "Python 3.14 or newer is needed: make PYTHON=python3.14")'
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install -q --only-binary :all: -r requirements.txt
	$(BIN)/pip install -q --no-deps --no-build-isolation -e .
	@touch $@
