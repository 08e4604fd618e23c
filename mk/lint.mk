# make lint checks all code, and make format rewrites its layout.

CODE_DIRECTORIES := $(filter-out build/ dist/ $(BUILD)/,$(wildcard */))
code = $(shell find $(CODE_DIRECTORIES) -name '$1')
C_SOURCES = $(call code,*.c)

.PHONY: lint setup-lint lint-format lint-tidy lint-python lint-shell lint-layers lint-symbols format
setup-lint: setup $(call requirements,lint)
	@$(SYSTEM_PACKAGES) install lint

lint: setup-lint
	@$(MAKE) $(PARALLEL) --keep-going --output-sync lint-format lint-layers lint-python lint-shell \
	    lint-symbols lint-tidy

lint-format:
	$(Q)clang-format --dry-run --Werror $(call code,*.[ch])
	"$(PYTHON)" -m ruff format --check --quiet .

lint-python:
	"$(PYTHON)" -m ruff check --quiet .
	"$(PYTHON)" -m mypy --strict python/envfarm bench scripts/check_layers.py \
	    $(wildcard examples/*.py deploy/*.py)

lint-layers:
	"$(PYTHON)" scripts/check_layers.py

# Tests link all the internal archives, where a name that is defined twice would be taken from
# whichever comes first. Joining their objects makes the linker report it instead.
lint-symbols: $(call objects,$(shell find common farm farmer worker -name '*.c'),%/main.c)
	$(Q)$(CC) -r -nostdlib $^ -o $(BUILD)/obj/all-parts.o

lint-shell:
	shellcheck .ci/run $(call code,*.sh) $(call code,*.sbatch)

# One file at a time: make tidy/farm/main.c
lint-tidy: $(addprefix tidy/,$(C_SOURCES))
tidy/python/%: INCLUDES += $(EXTENSION_FLAGS)
tidy/%.c: %.c
	$(Q)clang-tidy --quiet $< -- $(SOURCE_FLAGS) $(CHECK_CFLAGS) -fno-caret-diagnostics

format: setup-lint
	$(Q)clang-format -i $(call code,*.[ch])
	"$(PYTHON)" -m ruff check --quiet --select I --fix .
	"$(PYTHON)" -m ruff format .
