# make tsan: the threaded client tests under ThreadSanitizer.

.PHONY: tsan
tsan: setup-system
	@$(MAKE) $(PARALLEL) SANITIZE=thread check-threads check-direct_threads
