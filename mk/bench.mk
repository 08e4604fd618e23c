# make bench [BENCH="SECTION SECTION:ROW ..."] [BENCH_FLAGS=--help]
# make bench-publish [RUN="FILE ..."]    the newest run, or these, into docs/performance.md and README.md

RUN_BENCH = PYTHONPATH=$(abspath $(PYTHON_ROOT)) "$(PYTHON)" -m

.PHONY: bench bench-publish
$(OWN_VENV)/bench.installed: | $(OWN_VENV)/test.installed

# pufferlib-core asks for another PyTorch than ours, and its vector env runs without it.
$(OWN_VENV)/pufferlib.installed: mk/bench.mk | $(OWN_VENV)/bench.installed
	$(Q)$(PIP_INSTALL) --no-deps pufferlib-core==3.0.23
	@touch $@

bench: setup $(call requirements,bench) $(call requirements,pufferlib)
	@$(MAKE) $(PARALLEL) all python
	@$(RUN_BENCH) bench --output $(BUILD)/bench $(BENCH_FLAGS) $(BENCH)

bench-publish: setup
	@$(RUN_BENCH) bench.publish $(or $(RUN),$(BUILD)/bench)
