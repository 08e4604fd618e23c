# make test-ssh         `farmer up` and `farmer down`, and the README's "On many", on real sshds
# make test-ssh-wheel   the same commands of the wheel, which this builds
#
# Both need root, for namespaces with several users. CLUSTERS_FLAGS go to pytest.

$(BUILD)/obj/farmer/ssh/ssh.o: farmer/ssh/host.sh

.PHONY: test-ssh test-ssh-wheel ssh-system
$(CLUSTERS)/ssh.installed: scripts/unpack-packages.sh | clusters-system
	@scripts/unpack-packages.sh $(CLUSTERS)/ssh openssh-client openssh-server
	@touch $@

ssh-system: clusters-build $(CLUSTERS)/ssh.installed
	@$(SYSTEM_PACKAGES) install ssh

test-ssh: ssh-system
	$(Q)$(clusters_pytest) tests/clusters/test_up.py tests/clusters/test_walk.py

test-ssh-wheel: ssh-system wheel
	$(Q)$(clusters_pytest) tests/clusters/test_up_wheel.py
