# make simulate [EVENTS=N] [SEED=N]: every simulation; `make check-simulation-NAME` runs one.
# make mutants: each must fail for every guard that is taken out; `make mutants-NAME` tries one.
#
# A simulation is a folder, tests/c/simulation/NAME/, with one Check suite and a mutants.sh.

# The env's simulation links no other part of the client, which shows that its core needs none.
FARMER_CORE_A := $(BUILD)/obj/farmer-core.a
$(FARMER_CORE_A): $(call objects,farmer/core/*.c)
simulation_archives_env := $(FARMER_CORE_A) $(WORKER_A) $(COMMON_A)

simulation_parts = $(call objects,tests/c/simulation/$1/*.c) $(SUPPORT_A) \
                   $(or $(simulation_archives_$1),$(INTERNAL_ARCHIVES))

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
