# make test-ray [RAY_PYTEST_FLAGS=...]: envfarm.ray on a real cluster of two nodes.

# Ray contacts outside addresses as it starts, so it gets a network with no route out. Every process
# in there ends with the first, a shell that reaps orphans.
APART = PATH="$$PATH:/usr/sbin:/sbin" setpriv --pdeathsig=KILL \
        unshare $(if $(filter 0,$(shell id -u)),,--map-root-user) \
        --net --pid --mount-proc --kill-child sh -c 'ip link set lo up && "$$@"; exit' sh

.PHONY: test-ray
test-ray: $(call requirements,ray)
	@$(SYSTEM_PACKAGES) install build test chaos
	@$(MAKE) $(PARALLEL) python
	$(Q)PYTHONPATH=$(abspath $(PYTHON_ROOT)) $(APART) \
	    "$(PYTHON)" -m pytest tests/ray -o pythonpath=tests/chaos $(RAY_PYTEST_FLAGS)
