# make test           test-c and test-python, after setting up
# make test-quick     the tests that start no farm: the unit/ folders and the simulations
# make test-c         the Check suites; `make check-NAME` runs tests/c/*/test_NAME.c alone
# make test-python    pytest, with PYTEST_FLAGS
# make test-oldest    the main job on the oldest libraries
# make test-oldest-gymnasium   the tests with that mark, on that release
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
        test-envpool test-oldest-gymnasium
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

OLDEST_LIST := scripts/requirements/oldest.txt
OLDEST_GYMNASIUM := $(patsubst gymnasium==%,%,$(filter gymnasium==%,$(file <$(OLDEST_LIST))))
OLDEST_DIR := build/gymnasium-$(OLDEST_GYMNASIUM)
$(OLDEST_DIR): | setup
	@echo "Installing into $@: gymnasium==$(OLDEST_GYMNASIUM)"
	$(Q)$(PIP_INSTALL) --no-deps --target $@ gymnasium==$(OLDEST_GYMNASIUM)

OLDEST_LIBRARIES := build/oldest-libraries
$(OLDEST_LIBRARIES)/installed: $(OLDEST_LIST) | setup
	@echo "Installing into $(@D): $$(grep -v '^#' $< | xargs)"
	$(Q)rm -rf $(@D) && $(PIP_INSTALL) --no-deps --target $(@D) -r $<
	@touch $@

# What must hold on the oldest and the newest versions: results equal to Gymnasium's, with shipped
# code, recycling, replay and snapshots, on CartPole, MuJoCo and Atari. It needs no PyTorch or Box2D,
# nor Generator.spawn, which came in NumPy 1.25.
MAIN_JOB := -m '' -k 'not LunarLander and not its_children' --dist load \
    $(addprefix tests/python/, \
    unit/test_codec.py \
    e2e/test_vector_oracle.py::test_random_spaces_infos_modes_and_placements_equal_sync \
    e2e/test_vector_oracle.py::test_vector_wrappers_and_env_wrappers_work_as_on_sync \
    e2e/test_carried_state.py::test_recycling_changes_nothing_and_warns_of_nothing \
    e2e/test_carried_state.py::test_usual_simulators_are_recycled_exactly_and_without_a_warning \
    e2e/test_replay.py::test_atari_with_sticky_actions_is_replayed_in_later_episodes_too \
    e2e/test_replay.py::test_options_calls_and_errors_that_changed_the_env_are_replayed_too \
    e2e/test_simulator_snapshots.py::test_a_simulator_goes_on_from_its_second_episode)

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
	@$(MAKE) $(PARALLEL) test-build
	@status=0; \
	$(MAKE) $(PARALLEL) --keep-going --output-sync test-c || status=1; \
	$(MAKE) test-python || status=1; \
	exit $$status

test-quick: setup
	@$(MAKE) $(PARALLEL) --keep-going --output-sync python $(QUICK_SUITES:%=check-%)
	$(Q)$(call pytest) tests/python/unit

test-build: all python $(TEST_PLUGINS) $(CHECK_PROGRAMS)

.PHONY: sanitized-build
sanitized-build:
	@$(MAKE) $(PARALLEL) test-build SANITIZE=address,undefined

test-c: $(SUITES:%=check-%)
check-%: $(BUILD)/tests/test_% all $(TEST_PLUGINS)
	$(Q)$(RUN_C) $<

test-python: all python $(TEST_PLUGINS)
	$(Q)$(call pytest)

test-oldest: $(OLDEST_LIBRARIES)/installed
	@$(MAKE) $(PARALLEL) all python $(TEST_PLUGINS)
	$(Q)$(call pytest,$(OLDEST_LIBRARIES)) $(MAIN_JOB)

test-oldest-gymnasium: $(OLDEST_DIR)
	@$(MAKE) $(PARALLEL) all python $(TEST_PLUGINS)
	$(Q)$(call pytest,$(OLDEST_DIR)) -m oldest_gymnasium

test-slow: setup
	@$(MAKE) $(PARALLEL) all python $(TEST_PLUGINS)
	$(Q)$(call pytest) -m slow

$(OWN_VENV)/envpool.installed: | $(OWN_VENV)/test.installed
test-envpool: setup $(call requirements,envpool)
	@$(MAKE) $(PARALLEL) all python $(TEST_PLUGINS)
	$(Q)$(call pytest) -m envpool
