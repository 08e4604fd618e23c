# The targets that set a fresh machine up by themselves. Each builds in a second make, which starts
# once the set-up is over.

SYSTEM_PYTHON ?= python3
SYSTEM_PACKAGES = CC="$(CC)" PKG_CONFIG="$(PKG_CONFIG)" SYSTEM_PYTHON="$(SYSTEM_PYTHON)" \
                  scripts/system-packages.sh
PIP_INSTALL = "$(PYTHON)" -m pip install --quiet --disable-pip-version-check
# For a second make: every CPU, unless the user has chosen.
PARALLEL = $(if $(filter -j%,$(MAKEFLAGS)),,-j$(shell nproc))

# $(call requirements,NAME) installs a list into our own environment. One named in VENV is its
# owner's to fill.
requirements = $(if $(filter $(OWN_VENV),$(VENV)),$(OWN_VENV)/$1.installed)

.PHONY: setup setup-system demo
setup: setup-system $(call requirements,test)

setup-system:
	@$(SYSTEM_PACKAGES) install build test

$(OWN_VENV)/pyvenv.cfg: | setup-system
	"$(SYSTEM_PYTHON)" -m venv $(OWN_VENV)

$(OWN_VENV)/lint.installed: | $(OWN_VENV)/test.installed
$(OWN_VENV)/%.installed: scripts/requirements/%.txt $(OWN_VENV)/pyvenv.cfg
	@echo "Installing into $(OWN_VENV): $$(grep -v '^#' $< | xargs)"
	@if grep -q ^torch $<; then echo "PyTorch's default build is several gigabytes." \
	    "PIP_EXTRA_INDEX_URL can point pip to its CPU build, which is enough."; fi
	$(Q)$(PIP_INSTALL) -r $<
	@touch $@

demo:
	@$(SYSTEM_PACKAGES) install build
	@$(MAKE) $(PARALLEL) all
	@BUILD=$(abspath $(BUILD)) examples/demo.sh
