# make test-released: builds the last release from the repository's history, and runs its trainer
# with this checkout's farms, and this checkout's trainer with its farms.

RELEASED_COMMIT := 150a7fa
RELEASED := $(BUILD)/released-$(RELEASED_COMMIT)

$(RELEASED)/built:
	@git cat-file -e '$(RELEASED_COMMIT)^{commit}' || { \
	    echo "The release's commit is not in this clone. Run 'git fetch --unshallow'."; exit 1; } >&2
	$(call announce,BUILD)
	$(Q)git archive $(RELEASED_COMMIT) | tar -x -C $(@D)
	$(Q)$(MAKE) --silent -C $(@D) python BUILD=build PYTHON="$(PYTHON)" SANITIZE= WERROR= \
	    CFLAGS=-O0 >/dev/null
	@touch $@

# $(call run_mixed,THE TRAINER'S PACKAGE,THE OTHER PACKAGE)
run_mixed = PYTHONPATH=$(abspath $1):$(abspath tests/python) ENVFARM_OWN=$(abspath $1) \
            ENVFARM_OTHER=$(abspath $2) $(RUN_PYTHON) "$(PYTHON)" -m pytest tests/released

.PHONY: test-released
test-released: setup
	@$(MAKE) $(PARALLEL) python $(RELEASED)/built
	@echo "The released trainer, with this checkout's farms"
	$(Q)$(call run_mixed,$(RELEASED)/python,$(PYTHON_ROOT))
	@echo "This checkout's trainer, with the released farms"
	$(Q)$(call run_mixed,$(PYTHON_ROOT),$(RELEASED)/python)
