# make soak: a farm's memory and descriptors over 10 million steps and 10,000 leases.

$(BUILD)/obj/tests/soak/%.o: INCLUDES += $(CHECK_CFLAGS)
$(BUILD)/tests/soak: $(BUILD)/obj/tests/soak/soak.o $(SUPPORT_A) $(STATIC_LIBRARY)
	$(call announce,LD)
	$(Q)$(LINK) $^ $(CHECK_LIBS) $(LIBS) -o $@

.PHONY: soak
soak: setup-system
	@$(MAKE) $(PARALLEL) programs test-plugins $(BUILD)/tests/soak
	$(Q)$(BUILD)/tests/soak
