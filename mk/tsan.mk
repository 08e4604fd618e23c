# make tsan: the threaded client test under ThreadSanitizer.

.PHONY: tsan
tsan: setup-system
	@$(MAKE) $(PARALLEL) SANITIZE=thread check-threads
