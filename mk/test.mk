# make test           everything below, after setting up
# make test-quick     the tests that start no farm: the unit/ folders and the simulations
# make test-c         the Check suites; `make check-NAME` runs tests/c/*/test_NAME.c alone
# make test-python    pytest, with PYTEST_FLAGS
# make test-oldest    the tests marked oldest_gymnasium, on that release
# make test-slow      the tests marked slow, which `make test` leaves out to stay quick
# make test-envpool   the tests marked envpool, which `make test` leaves out for its size

CHECK_CFLAGS = $(call once,CHECK_CFLAGS,$(call pkg,--cflags check))
CHECK_LIBS = $(call once,CHECK_LIBS,$(call pkg,--libs check))
CHECK_PROGRAM_LIBS = $(CHECK_LIBS) $(EVENT_LIBS) $(LIBS)

# $(call suites,FOLDER) gives the NAME of each tests/c/FOLDER/test_NAME.c.
suites = $(patsubst tests/c/$1/test_%.c,%,$(wildcard tests/c/$1/test_*.c))
SIMULATIONS := $(patsubst tests/c/simulation/%/,%,$(sort $(dir $(wildcard tests/c/simulation/*/*.c))))
QUICK_SUITES := $(call suites,unit) $(SIMULATIONS:%=simulation-%)
SUITES := $(QUICK_SUITES) $(call suites,e2e)
ifneq ($(words $(SUITES)),$(words $(sort $(SUITES))))
$(error tests/c/unit and tests/c/e2e have a file of the same name)
endif
CHECK_PROGRAMS := $(SUITES:%=$(BUILD)/tests/test_%)
TEST_PLUGINS := $(patsubst %.c,$(BUILD)/%.so,$(wildcard tests/plugins/*.c))
SUPPORT_A := $(BUILD)/obj/support.a
INTERNAL_ARCHIVES := $(CLI_A) $(FARMER_A) $(FARM_A) $(NATIVE_A) $(WORKER_A) $(COMMON_A)

.PHONY: test test-quick test-build test-plugins test-c test-python test-oldest test-slow \
        test-envpool
test-plugins: $(TEST_PLUGINS)

$(BUILD)/tests/plugins/%.so: $(BUILD)/obj/tests/plugins/%.o
	$(link_plugin)

$(SUPPORT_A): $(call objects,tests/c/support/*.c)
$(BUILD)/obj/tests/c/%.o: INCLUDES += $(CHECK_CFLAGS)
$(foreach folder,unit e2e,$(foreach name,$(call suites,$(folder)), \
    $(eval $(BUILD)/tests/test_$(name): $(BUILD)/obj/tests/c/$(folder)/test_$(name).o \
                                         $(SUPPORT_A) $(INTERNAL_ARCHIVES))))
$(CHECK_PROGRAMS):
	$(call announce,LD)
	$(Q)$(LINK) $(filter %.o,$^) $(filter %.a,$^) $(CHECK_PROGRAM_LIBS) -o $@

OLDEST_GYMNASIUM := 1.1.0
OLDEST_DIR := build/gymnasium-$(OLDEST_GYMNASIUM)
$(OLDEST_DIR):
	@echo "Installing into $@: gymnasium==$(OLDEST_GYMNASIUM)"
	$(Q)$(PIP_INSTALL) --no-deps --target $@ gymnasium==$(OLDEST_GYMNASIUM)

# With sanitizers, a report from any process fails the run, however that process was expected to end.
RUN_C = $(if $(SANITIZE),scripts/sanitized.sh native)
RUN_PYTHON = $(if $(SANITIZE),CC="$(CC)" scripts/sanitized.sh python)

PYTEST_FLAGS ?= --numprocesses auto --maxprocesses 4 --dist loadfile
# $(call pytest,DIRECTORY TO SEARCH FIRST)
pytest = ENVFARM_BUILD=$(abspath $(BUILD)) \
         PYTHONPATH=$(if $1,$(abspath $1):)$(abspath $(PYTHON_ROOT)) \
         $(RUN_PYTHON) "$(PYTHON)" -m pytest $(PYTEST_FLAGS)

test: setup
	@scripts/unpack-prometheus.sh build/prometheus
	@$(MAKE) $(PARALLEL) test-build $(OLDEST_DIR)
	@status=0; \
	$(MAKE) $(PARALLEL) --keep-going --output-sync test-c || status=1; \
	$(MAKE) test-oldest || status=1; \
	$(MAKE) test-python || status=1; \
	exit $$status

test-quick: setup
	@$(MAKE) $(PARALLEL) --keep-going --output-sync python $(QUICK_SUITES:%=check-%)
	$(Q)$(call pytest) tests/python/unit

test-build: all python $(TEST_PLUGINS) $(CHECK_PROGRAMS)

test-c: $(SUITES:%=check-%)
check-%: $(BUILD)/tests/test_% all $(TEST_PLUGINS)
	$(Q)$(RUN_C) $<

test-python: all python $(TEST_PLUGINS)
	$(Q)$(call pytest)

test-oldest: all python $(TEST_PLUGINS) $(OLDEST_DIR)
	$(Q)$(call pytest,$(OLDEST_DIR)) -m oldest_gymnasium

test-slow: setup
	@$(MAKE) $(PARALLEL) all python $(TEST_PLUGINS)
	$(Q)$(call pytest) -m slow

$(OWN_VENV)/envpool.installed: | $(OWN_VENV)/test.installed
test-envpool: setup $(call requirements,envpool)
	@$(MAKE) $(PARALLEL) all python $(TEST_PLUGINS)
	$(Q)$(call pytest) -m envpool
