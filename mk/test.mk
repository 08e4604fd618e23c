# The Check suites and pytest.

CHECK_CFLAGS = $(call once,CHECK_CFLAGS,$(call pkg,--cflags check))
CHECK_LIBS = $(call once,CHECK_LIBS,$(call pkg,--libs check))
CHECK_PROGRAMS := $(patsubst tests/c/%.c,$(BUILD)/tests/%,$(wildcard tests/c/test_*.c))
TEST_PLUGINS := $(patsubst %.c,$(BUILD)/%.so,$(wildcard tests/plugins/*.c))
SUPPORT_A := $(BUILD)/obj/support.a
INTERNAL_ARCHIVES := $(CLI_A) $(FARMER_A) $(FARM_A) $(NATIVE_A) $(WORKER_A) $(COMMON_A)

.PHONY: test-plugins test-c test-python
test-plugins: $(TEST_PLUGINS)

$(BUILD)/tests/plugins/%.so: $(BUILD)/obj/tests/plugins/%.o
	$(link_plugin)

$(SUPPORT_A): $(call objects,tests/c/support/*.c)
$(BUILD)/obj/tests/c/%.o: INCLUDES += $(CHECK_CFLAGS)
$(BUILD)/tests/test_%: $(BUILD)/obj/tests/c/test_%.o $(SUPPORT_A) $(INTERNAL_ARCHIVES)
	$(call announce,LD)
	$(Q)$(LINK) $^ $(CHECK_LIBS) $(EVENT_LIBS) $(LIBS) -o $@

test-c: all $(TEST_PLUGINS) $(CHECK_PROGRAMS)
	@status=0; for program in $(CHECK_PROGRAMS); do $$program || status=1; done; exit $$status

test-python: all python $(TEST_PLUGINS)
	ENVFARM_BUILD=$(abspath $(BUILD)) PYTHONPATH=$(abspath $(PYTHON_ROOT)) \
	    "$(PYTHON)" -m pytest $(PYTEST_FLAGS)
