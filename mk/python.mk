# The Python package: its two extensions, and the programs that it carries.

OWN_VENV := build/venv
VENV ?= $(OWN_VENV)
PYTHON ?= $(abspath $(VENV))/bin/python

# What goes on PYTHONPATH. A sanitized package loads only with the sanitizer's runtime preloaded,
# so it is kept out of the source tree.
PYTHON_ROOT := $(if $(SANITIZE),$(BUILD)/python,python)

PYTHON_HEADERS = $(call once,PYTHON_HEADERS,"$(PYTHON)" scripts/python_headers.py)
EXTENSION_FLAGS = $(PYTHON_HEADERS) -DPy_LIMITED_API=0x030B0000
EXTENSIONS := $(BUILD)/ext/_client.abi3.so $(BUILD)/ext/_host.abi3.so

.PHONY: python extensions need-python
extensions: $(EXTENSIONS)

need-python:
	@"$(PYTHON)" scripts/python_headers.py >/dev/null || { \
	    echo "Cannot build for $(PYTHON). Run 'make setup', or name an environment in VENV."; \
	    exit 1; } >&2

$(call objects,python/ext/*.c python/ext/*/*.c python/ext/*/*/*.c): | need-python
$(BUILD)/obj/python/%.o: INCLUDES += $(EXTENSION_FLAGS)

$(BUILD)/ext/_client.abi3.so: $(call objects,python/ext/client/*.c python/ext/client/*/*.c) \
                              $(call objects,python/ext/*.c) $(FARMER_A) $(COMMON_A)
$(BUILD)/ext/_host.abi3.so: $(call objects,python/ext/host/*.c python/ext/*.c) $(WORKER_A) \
                            $(COMMON_A)
$(BUILD)/ext/%.so:
	$(call announce,LD)
	$(Q)$(LINK) -shared -Wl,--exclude-libs,ALL $^ $(LIBS) -o $@

python: $(EXTENSIONS) $(PROGRAMS)
ifneq ($(PYTHON_ROOT),python)
	$(Q)rm -rf $(PYTHON_ROOT) && mkdir -p $(PYTHON_ROOT) && cp -R python/envfarm $(PYTHON_ROOT)
endif
	$(Q)mkdir -p $(PYTHON_ROOT)/envfarm/bin
	$(Q)for file in $(EXTENSIONS); do ln -sfr $$file $(PYTHON_ROOT)/envfarm; done
	$(Q)for file in $(PROGRAMS); do ln -sfr $$file $(PYTHON_ROOT)/envfarm/bin; done
