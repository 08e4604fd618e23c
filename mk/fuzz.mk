# make fuzz [FUZZ_SECONDS=600] [FUZZ="wire farm"]: runs tests/fuzz/fuzz_NAME.c, one to a CPU.
# Corpora, logs and the inputs that failed stay in build/fuzz.

FUZZ ?= $(patsubst tests/fuzz/fuzz_%.c,%,$(wildcard tests/fuzz/fuzz_*.c))
FUZZ_SECONDS ?= 600
FUZZ_BUILD := build/fuzz

.PHONY: fuzz
fuzz: setup
	@$(SYSTEM_PACKAGES) install fuzz
	@$(MAKE) $(PARALLEL) python
	$(Q)PYTHONPATH=python "$(PYTHON)" tests/fuzz/seeds.py $(FUZZ_BUILD)/corpus
	@$(MAKE) $(PARALLEL) --keep-going CC=clang BUILD=$(FUZZ_BUILD) \
	    SANITIZE=fuzzer-no-link,address,undefined $(addprefix fuzz-,$(FUZZ))

python_says = $(shell "$(PYTHON)" -c 'import sys, sysconfig; print($1)')
EMBED_LIBS = $(call python_says,"-L{LIBDIR} -Wl$(comma)-rpath$(comma){LIBDIR} -L{LIBPL} \
    -lpython{LDVERSION} {LIBS} -rdynamic".format(**sysconfig.get_config_vars()))

$(BUILD)/obj/tests/fuzz/fuzz_codec.o tidy/tests/fuzz/fuzz_codec.c: INCLUDES += $(EXTENSION_FLAGS)
$(BUILD)/fuzz_codec: $(call objects,python/ext/*.c)
$(BUILD)/fuzz_codec: FUZZ_LIBS = $(EMBED_LIBS)
$(BUILD)/fuzz_farm: FUZZ_LIBS = -Wl,--wrap=clock_now,--wrap=clock_wall_us,--wrap=random_id \
                                -Wl,--wrap=clock_us,--wrap=template_launch,--wrap=pool_restart
$(BUILD)/fuzz_%: $(BUILD)/obj/tests/fuzz/fuzz_%.o $(FARMER_A) $(FARM_A) $(COMMON_A)
	$(call announce,LD)
	$(Q)$(LINK) -fsanitize=fuzzer $(filter %.o,$^) $(filter %.a,$^) $(FUZZ_LIBS) $(EVENT_LIBS) \
	    $(LIBS) -o $@

fuzz-codec: FUZZ_ENVIRONMENT = PYTHONHOME=$(call python_says,sys.base_prefix) \
    PYTHONPATH=python:$(call python_says,sysconfig.get_path("platlib"))
fuzz-%: $(BUILD)/fuzz_%
	$(Q)$(FUZZ_ENVIRONMENT) $< -max_total_time=$(FUZZ_SECONDS) -max_len=4200 -timeout=60 \
	    -artifact_prefix=$(BUILD)/$*- $(BUILD)/corpus/$* >$(BUILD)/$*.log 2>&1 || \
	    { tail -n 60 $(BUILD)/$*.log; exit 1; }
	@echo "$*: $$(tail -n 1 $(BUILD)/$*.log)"
