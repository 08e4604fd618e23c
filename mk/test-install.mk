# make test-install: installs envfarm in every way, and uses it from outside the checkout.
# INSTALL_FLAGS go to pytest.
# make test-newest: the main job on the newest Python, with the newest libraries.

# A newer Python for the wheel, and bubblewrap, which shows it nothing but an old glibc.
NEWER_PYTHON := $(BUILD)/newer-python
$(NEWER_PYTHON)/created: mk/test-install.mk
	$(call conda_create,python=3.14 libstdcxx bubblewrap)

.PHONY: test-install test-newest

# A venv, so that the wheel's test finds that Python bare.
NEWEST_VENV := $(BUILD)/newest-venv
$(NEWEST_VENV)/installed: scripts/requirements/newest.txt $(NEWER_PYTHON)/created
	@echo "Installing into $(@D): $$(grep -v '^#' $< | xargs)"
	$(Q)$(NEWER_PYTHON)/bin/python -m venv --clear $(@D)
	$(Q)$(@D)/bin/python -m pip install --quiet --disable-pip-version-check -r $<
	@touch $@

# The extensions are built for the oldest Python, as the wheel's are.
test-newest: setup $(NEWEST_VENV)/installed
	@$(MAKE) $(PARALLEL) all python $(TEST_PLUGINS)
	$(Q)ENVFARM_BUILD=$(abspath $(BUILD)) PYTHONPATH=$(abspath $(PYTHON_ROOT)) \
	    $(NEWEST_VENV)/bin/python -m pytest $(PYTEST_FLAGS) $(MAIN_JOB)

test-install: setup-system $(call requirements,install)
	@$(SYSTEM_PACKAGES) install packaging
	@$(MAKE) -j1 $(NEWER_PYTHON)/created wheel
	$(Q)ENVFARM_BUILD=$(abspath $(BUILD)) "$(PYTHON)" -m pytest --timeout 600 tests/install \
	    $(INSTALL_FLAGS)
