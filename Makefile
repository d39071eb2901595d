PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed

.PHONY: install demo test validate bench

install: $(READY)

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --only-binary :all: --editable '.[dev]'
	touch $@

demo: $(READY)
	$(BIN)/rvtool simulate --out demo/cohort --samples 5000 --genes 600 > /dev/null
	$(BIN)/rvtool multiskat --vcf demo/cohort.vcf.gz --pheno demo/cohort.pheno.tsv --pheno-name y1,y2,y3,y4 \
		--covar demo/cohort.covar.tsv --out demo/results
	@echo "The planted genes were:" $$(cat demo/cohort.planted.txt)

test: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/python -m benchmarks.validation --level quick
	$(BIN)/pytest -q

validate: $(READY)
	$(BIN)/python -m benchmarks.validation

bench: $(READY)
	$(BIN)/python -m benchmarks.speed
	$(BIN)/python -m benchmarks.inputs
	$(BIN)/python -m benchmarks.lasso_draw
	$(BIN)/python -m benchmarks.hard_genes
	$(BIN)/python -m benchmarks.sage
