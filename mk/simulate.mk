# make simulate [EVENTS=N] [SEED=N]: the lease core in random worlds.
# make mutants: the simulation must fail for each guard that is taken out of the core.

SIMULATION := $(call objects,tests/c/test_simulation.c tests/c/simulation/*.c) $(SUPPORT_A) \
              $(FARM_A) $(COMMON_A)

$(BUILD)/tests/test_simulation: $(SIMULATION)
	$(call announce,LD)
	$(Q)$(LINK) $^ $(CHECK_LIBS) $(LIBS) -o $@

.PHONY: simulate mutants
simulate: setup-system
	@$(MAKE) $(PARALLEL) $(BUILD)/tests/test_simulation
	$(Q)$(RUN_C) $(BUILD)/tests/test_simulation

mutants: simulate
	$(Q)COMPILE="$(CC) $(SOURCE_FLAGS) $(SANITIZE_FLAGS) -w" \
	    LINKED="$(SIMULATION) $(CHECK_LIBS) $(LIBS)" tests/c/simulation/mutants.sh
