# make            the programs, libfarmer and the examples; needs no Python
# make demo       set up, then train CartPole on local farms
# make test       set up, then run the Check suites and pytest
# make python     the extensions, in place, for PYTHONPATH=python
# make wheel      a wheel with its libraries inside, in dist/
# make lint, make format, make bench, make install, make uninstall, make clean
#
# BUILD is where everything goes, VENV the Python environment to use in place of one made here, and
# SANITIZE a list for -fsanitize, such as address,undefined.

comma := ,
SANITIZE ?=
BUILD ?= build$(if $(SANITIZE),/$(subst $(comma),-,$(SANITIZE)))
VERSION := $(shell sed -n 's/^.define FARMER_VERSION "\(.*\)"/\1/p' include/farmer.h)
SONAME := libfarmer.so.$(firstword $(subst ., ,$(VERSION)))

CFLAGS ?= -O2 -g
OBJCOPY ?= objcopy
PKG_CONFIG ?= pkg-config
# Installing sets this to nothing, so that a newer compiler's warning stops no user.
WERROR ?= -Werror

# $(call once,NAME,COMMAND) runs the command when NAME is first used, which is after any set-up.
once = $(eval $1 := $$(shell $2))$($1)
pkg = $(PKG_CONFIG) $1 2>/dev/null
MSGPACK = $(call once,MSGPACK,$(call pkg,--exists msgpack-c) && echo msgpack-c || echo msgpack)
PACKAGES = $(MSGPACK) jansson openssl liblz4 libxxhash
PACKAGE_CFLAGS = $(call once,PACKAGE_CFLAGS,$(call pkg,--cflags $(PACKAGES) libevent_core))
PACKAGE_LIBS = $(call once,PACKAGE_LIBS,$(call pkg,--libs $(PACKAGES)))
LIBS = $(LDLIBS) $(PACKAGE_LIBS) -lm -ldl
EVENT_LIBS = $(call once,EVENT_LIBS,$(call pkg,--libs libevent_extra libevent_core))

SANITIZE_FLAGS := $(if $(SANITIZE),-fsanitize=$(SANITIZE) -fno-sanitize-recover=all \
                                   -fno-omit-frame-pointer)
# GCC's shared UBSan runtime ignores log_path when ASan's is loaded too. A private copy heeds it.
ifneq ($(and $(findstring undefined,$(SANITIZE)),$(shell $(CC) -v 2>&1 | grep '^gcc version')),)
SANITIZE_LINK_FLAGS := -static-libubsan -Wl,--exclude-libs,libubsan.a
endif
INCLUDES = -I. -Iinclude
SOURCE_FLAGS = -std=c11 -D_GNU_SOURCE $(INCLUDES) $(PACKAGE_CFLAGS) $(CPPFLAGS) -Wall -Wextra
COMPILE = $(CC) $(SOURCE_FLAGS) $(WERROR) -pthread -fPIC -fvisibility=hidden -MMD -MP \
          $(SANITIZE_FLAGS) $(CFLAGS)
LINK = $(CC) -pthread $(SANITIZE_FLAGS) $(SANITIZE_LINK_FLAGS) $(CFLAGS) -Wl,--as-needed $(LDFLAGS)

# The first line of a recipe that writes $@. V=1 shows whole commands.
Q := $(if $(V),,@)
announce = @mkdir -p $(@D) && echo "  $1 $@"

# $(call objects,PATTERNS,EXCEPTIONS)
objects = $(patsubst %.c,$(BUILD)/obj/%.o,$(filter-out $2,$(wildcard $1)))

# The HTTP server needs libevent, so it is linked into the programs alone.
HTTP := common/net/http.c
COMMON_OBJECTS := $(call objects,common/*/*.c,$(HTTP))
FARMER_OBJECTS := $(call objects,farmer/*.c farmer/*/*.c,farmer/cli/% farmer/ssh/%)

# Internal archives: each part without its main(), so that a test links only what it uses.
COMMON_A := $(BUILD)/obj/common.a
FARM_A := $(BUILD)/obj/farm.a
WORKER_A := $(BUILD)/obj/worker.a
NATIVE_A := $(BUILD)/obj/native.a
FARMER_A := $(BUILD)/obj/farmer.a
CLI_A := $(BUILD)/obj/cli.a

PROGRAMS := $(addprefix $(BUILD)/bin/,farm farm-worker farmer)
STATIC_LIBRARY := $(BUILD)/lib/libfarmer.a
SHARED_LIBRARY := $(BUILD)/lib/libfarmer.so.$(VERSION)
LIBRARIES := $(STATIC_LIBRARY) $(SHARED_LIBRARY)
EXAMPLES := $(patsubst %.c,$(BUILD)/%,$(wildcard examples/*.c)) \
            $(patsubst %.c,$(BUILD)/%.so,$(wildcard examples/plugins/*.c))

.PHONY: all programs clean need-build
.DELETE_ON_ERROR:
.SECONDARY:
MAKEFLAGS += --no-builtin-rules --no-print-directory

all: $(PROGRAMS) $(LIBRARIES) $(EXAMPLES)
programs: $(PROGRAMS)

need-build:
	@$(SYSTEM_PACKAGES) check build

$(BUILD)/obj/%.o: %.c | need-build
	$(call announce,CC)
	$(Q)$(COMPILE) -c $< -o $@

$(COMMON_A): $(COMMON_OBJECTS)
$(FARM_A): $(call objects,farm/*.c farm/*/*.c $(HTTP),farm/main.c)
$(WORKER_A): $(call objects,worker/*.c worker/confine/*.c worker/process/*.c)
$(NATIVE_A): $(call objects,worker/plugin/*.c worker/plugin/envs/*.c,worker/plugin/main.c)
$(FARMER_A): $(FARMER_OBJECTS)
$(CLI_A): $(call objects,farmer/cli/*.c farmer/ssh/*.c $(HTTP),farmer/cli/main.c)
$(BUILD)/obj/%.a:
	$(call announce,AR)
	$(Q)rm -f $@ && $(AR) rcs $@ $^

$(BUILD)/bin/farm: $(BUILD)/obj/farm/main.o $(FARM_A) $(COMMON_A)
$(BUILD)/bin/farm $(BUILD)/bin/farmer: PROGRAM_LIBS = $(EVENT_LIBS)
$(BUILD)/bin/farm-worker: $(BUILD)/obj/worker/plugin/main.o $(NATIVE_A) $(WORKER_A) $(COMMON_A)
$(BUILD)/bin/farmer: $(BUILD)/obj/farmer/cli/main.o $(CLI_A) $(FARMER_A) $(COMMON_A)
$(BUILD)/bin/%:
	$(call announce,LD)
	$(Q)$(LINK) $^ $(PROGRAM_LIBS) $(LIBS) -o $@

# One object in which only the public names are global, so ours cannot clash with a trainer's.
$(BUILD)/obj/libfarmer.o: $(FARMER_OBJECTS) $(COMMON_A)
	$(call announce,LD)
	$(Q)$(CC) -r -nostdlib $^ -o $@ && $(OBJCOPY) --localize-hidden $@

$(STATIC_LIBRARY): $(BUILD)/obj/libfarmer.o
	$(call announce,AR)
	$(Q)rm -f $@ && $(AR) rcs $@ $^

$(SHARED_LIBRARY): $(BUILD)/obj/libfarmer.o mk/libfarmer.map
	$(call announce,LD)
	$(Q)$(LINK) -shared -Wl,-soname,$(SONAME),--version-script,mk/libfarmer.map \
	    $(if $(SANITIZE),,-Wl$(comma)--no-undefined) $< $(LIBS) -o $@
	$(Q)ln -sf $(@F) $(@D)/$(SONAME) && ln -sf $(SONAME) $(@D)/libfarmer.so

# Examples see what a user sees: the public headers and the shared library.
$(BUILD)/obj/examples/%.o: INCLUDES = -Iinclude
$(BUILD)/examples/event_loop: PROGRAM_LIBS = $(EVENT_LIBS)
$(BUILD)/examples/%: $(BUILD)/obj/examples/%.o $(SHARED_LIBRARY)
	$(call announce,LD)
	$(Q)$(LINK) $< -L$(BUILD)/lib -lfarmer -Wl,-rpath,'$$ORIGIN/../lib' $(PROGRAM_LIBS) -lm -o $@

define link_plugin
$(call announce,LD)
$(Q)$(LINK) -shared $< -lm -o $@
endef
$(BUILD)/examples/plugins/%.so: $(BUILD)/obj/examples/plugins/%.o
	$(link_plugin)

clean:
	rm -rf $(BUILD) python/envfarm/*.so python/envfarm/bin

# Others build on the variables of these.
BASE_MAKEFILES := mk/python.mk mk/setup.mk mk/test.mk
include $(BASE_MAKEFILES) $(filter-out $(BASE_MAKEFILES),$(wildcard mk/*.mk))
-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)
