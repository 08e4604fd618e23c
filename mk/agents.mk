# make test-agents    the tests marked agents, which need OpenEnv and TRL

# Those two bring over a hundred packages. They go into an environment of their own that sees the
# main one's packages, so that they change no version there and PyTorch is installed only once.
AGENTS_VENV := build/agents-venv
AGENTS_INSTALLED := $(AGENTS_VENV)/agents.installed
AGENTS_PYTHON := $(abspath $(AGENTS_VENV))/bin/python
PRINT_SITE := -c 'import sysconfig; print(sysconfig.get_path("purelib"))'

# Little of what is installed is ever imported, so Python compiles it on first use instead.
$(AGENTS_INSTALLED): scripts/requirements/agents.txt | $(call requirements,test)
	@echo "Installing into $(AGENTS_VENV): $$(grep -v '^#' $< | xargs)"
	$(Q)"$(PYTHON)" -m venv --clear --without-pip $(AGENTS_VENV)
	$(Q)"$(PYTHON)" $(PRINT_SITE) >"$$("$(AGENTS_PYTHON)" $(PRINT_SITE))/main-environment.pth"
	$(Q)"$(AGENTS_PYTHON)" -m pip install --quiet --disable-pip-version-check --no-compile -r $<
	@touch $@

.PHONY: test-agents
test-agents: setup $(AGENTS_INSTALLED)
	@$(MAKE) $(PARALLEL) all python
	$(Q)PYTHONDONTWRITEBYTECODE= ENVFARM_BUILD=$(abspath $(BUILD)) \
	    PYTHONPATH=$(abspath $(PYTHON_ROOT)) \
	    "$(AGENTS_PYTHON)" -m pytest $(PYTEST_FLAGS) -o pythonpath=tests/python -m agents \
	    tests/agents

bench: $(AGENTS_INSTALLED)
