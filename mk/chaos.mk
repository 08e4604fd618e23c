# make chaos [FAULTS=50] [SEED=N]: train on three listed farms and a private one, and harm them.

FAULTS ?= 50
CHAOS_TRAINER := $(BUILD)/tests/chaos/trainer

$(BUILD)/obj/tests/chaos/%.o: INCLUDES += $(CHECK_CFLAGS)
# The public library does not export the call that starts a private farm.
$(CHAOS_TRAINER): $(call objects,tests/chaos/*.c) $(FARMER_A) $(COMMON_A)
	$(call announce,LD)
	$(Q)$(LINK) $^ $(LIBS) -o $@

.PHONY: chaos
chaos:
	@$(SYSTEM_PACKAGES) install build test chaos
	@$(MAKE) $(PARALLEL) programs test-plugins $(CHAOS_TRAINER)
	$(Q)$(RUN_C) "$(SYSTEM_PYTHON)" -B tests/chaos/run.py $(BUILD) --faults $(FAULTS) \
	    $(if $(SEED),--seed $(SEED))
