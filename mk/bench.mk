# make bench [BENCH="SECTION SECTION:ROW ..."] [BENCH_FLAGS=--help]
# make bench-publish [RUN=FILE]    the newest run's tables and chart, into docs/performance.md

RUN_BENCH = PYTHONPATH=$(abspath $(PYTHON_ROOT)) "$(PYTHON)" -m

.PHONY: bench bench-publish
$(OWN_VENV)/bench.installed: | $(OWN_VENV)/test.installed

bench: setup $(call requirements,bench)
	@$(MAKE) $(PARALLEL) all python
	@$(RUN_BENCH) bench --output $(BUILD)/bench $(BENCH_FLAGS) $(BENCH)

bench-publish: setup
	@$(RUN_BENCH) bench.publish $(or $(RUN),$(BUILD)/bench)
