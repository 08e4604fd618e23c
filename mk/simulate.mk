# make simulate [EVENTS=N] [SEED=N]: every simulation; `make check-simulation-NAME` runs one.
# make mutants: each must fail for every guard that is taken out; `make mutants-NAME` tries one.
#
# A simulation is a folder, tests/c/simulation/NAME/, with one Check suite and a mutants.sh.

simulation_parts = $(call objects,tests/c/simulation/$1/*.c) $(SUPPORT_A) $(INTERNAL_ARCHIVES)

$(foreach name,$(SIMULATIONS), \
    $(eval $(BUILD)/tests/test_simulation-$(name): $(call simulation_parts,$(name))))

.PHONY: simulate check-simulation mutants
check-simulation: $(SIMULATIONS:%=check-simulation-%)
check-simulation-%: $(BUILD)/tests/test_simulation-%
	$(Q)$(RUN_C) $<

simulate: setup-system
	@$(MAKE) $(PARALLEL) check-simulation

mutants: setup-system
	@$(MAKE) $(PARALLEL) --output-sync $(SIMULATIONS:%=mutants-%)

mutants-%: check-simulation-%
	$(Q)COMPILE="$(CC) $(SOURCE_FLAGS) $(SANITIZE_FLAGS) -pthread -w" \
	    LINKED="$(call simulation_parts,$*) $(CHECK_PROGRAM_LIBS)" tests/c/simulation/$*/mutants.sh
