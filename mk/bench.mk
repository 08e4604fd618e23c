# make bench [BENCH="SECTION SECTION:ROW ..."] [BENCH_FLAGS=--help]

.PHONY: bench
bench: setup
	@$(MAKE) $(PARALLEL) all python
	@PYTHONPATH=$(abspath $(PYTHON_ROOT)) "$(PYTHON)" -m bench --output $(BUILD)/bench \
	    $(BENCH_FLAGS) $(BENCH)
