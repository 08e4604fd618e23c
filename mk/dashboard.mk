# The assembler includes the page, which the compiler's list of dependencies does not show.
$(BUILD)/obj/farmer/cli/dashboard.o: $(wildcard farmer/cli/page/*)
