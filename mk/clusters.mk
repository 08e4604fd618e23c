# make test-slurm      deploy/slurm, on a real Slurm of several nodes
# make test-deploy     the Dockerfile, the Kubernetes manifests and the systemd unit
# make test-clusters   both, and test-ray
#
# The first two need root, for namespaces with several users. CLUSTERS_FLAGS go to pytest.

CLUSTERS := build/clusters
# Not the main environment, which holds PyTorch and takes far longer to fill than these tests to run.
CLUSTERS_VENV := $(CLUSTERS)/venv
CLUSTERS_PYTHON := $(abspath $(CLUSTERS_VENV))/bin/python
KUBERNETES_PACKAGES := kubernetes-server=1.34 kubernetes-client=1.34 etcd

.PHONY: test-slurm test-deploy test-clusters clusters-system clusters-build

clusters-system:
	@$(SYSTEM_PACKAGES) install build clusters

$(CLUSTERS)/venv.installed: PYTHON = $(CLUSTERS_PYTHON)
$(CLUSTERS)/venv.installed: scripts/requirements/clusters.txt | clusters-system
	@echo "Installing into $(CLUSTERS_VENV): $$(grep -v '^#' $< | xargs)"
	$(Q)"$(SYSTEM_PYTHON)" -m venv $(CLUSTERS_VENV) && $(PIP_INSTALL) -r $<
	@touch $@

$(CLUSTERS)/slurm.installed: scripts/unpack-packages.sh | clusters-system
	@scripts/unpack-packages.sh $(CLUSTERS)/slurm slurmctld slurmd slurm-client munge
	@touch $@

# Without their dependencies, which are a node's programs.
$(CLUSTERS)/kubernetes.installed:
	@command -v micromamba >/dev/null || { \
	    echo "This needs micromamba, to get $(KUBERNETES_PACKAGES) from conda-forge." >&2; exit 1; }
	@echo "Installing into $(CLUSTERS)/kubernetes: $(KUBERNETES_PACKAGES)"
	$(Q)micromamba create --quiet --yes --no-deps --override-channels --channel conda-forge \
	    --prefix "$(abspath $(CLUSTERS))/kubernetes" $(KUBERNETES_PACKAGES)
	@touch $@

clusters-build: $(CLUSTERS)/venv.installed
	@$(MAKE) $(PARALLEL) VENV=$(CLUSTERS_VENV) python

clusters_pytest = PYTHONPATH="$(abspath $(PYTHON_ROOT)):$(abspath tests/chaos)" \
                  "$(CLUSTERS_PYTHON)" -B tests/clusters/isolated.py $(CLUSTERS_FLAGS)

test-slurm: clusters-build $(CLUSTERS)/slurm.installed
	$(Q)$(clusters_pytest) tests/clusters/test_slurm.py

test-deploy: clusters-build $(CLUSTERS)/kubernetes.installed
	@$(SYSTEM_PACKAGES) install deploy
	$(Q)$(clusters_pytest) $(patsubst %,tests/clusters/test_%.py,docker kubernetes systemd)

test-clusters:
	@$(MAKE) --keep-going --jobs=1 test-slurm test-deploy test-ray
