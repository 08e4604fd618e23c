# make test-install: installs envfarm in every way, and uses it from outside the checkout.
# INSTALL_FLAGS go to pytest.

# A newer Python for the wheel, and bubblewrap, which shows it nothing but an old glibc.
NEWER_PYTHON := $(BUILD)/newer-python
$(NEWER_PYTHON)/created: mk/test-install.mk
	$(call conda_create,python=3.14 libstdcxx bubblewrap)

.PHONY: test-install
test-install: setup-system $(call requirements,install)
	@$(SYSTEM_PACKAGES) install packaging
	@$(MAKE) -j1 $(NEWER_PYTHON)/created wheel
	$(Q)ENVFARM_BUILD=$(abspath $(BUILD)) "$(PYTHON)" -m pytest --timeout 600 tests/install \
	    $(INSTALL_FLAGS)
