# make wheel: one wheel in dist/, for CPython 3.11 and later on glibc 2.28 and later.

CONDA ?= $(shell command -v micromamba || command -v mamba || command -v conda)
CONDA_PLATFORM = linux-$(patsubst x86_64,64,$(shell uname -m))
WHEEL_GLIBC := 2.28
TOOLCHAIN := $(BUILD)/toolchain

# $(call conda_create,PACKAGES) is the recipe of an environment's file "created".
define conda_create
@test -n "$(CONDA)" || { \
    echo "$(@D) comes from conda-forge: put micromamba, mamba or conda on PATH."; exit 1; } >&2
@echo "Installing into $(@D): $(strip $1)"
$(Q)rm -rf $(@D)
$(Q)"$(CONDA)" create --yes --quiet --prefix "$(abspath $(@D))" \
    --override-channels --channel conda-forge $1
@touch $@
endef

# The oldest Python, because a newer one's headers make code that an older one cannot run. The
# tools that shape the binaries are held to one series.
$(TOOLCHAIN)/created: mk/wheel.mk
	$(call conda_create,gcc_impl_$(CONDA_PLATFORM)=16 \
	    sysroot_$(CONDA_PLATFORM)=$(WHEEL_GLIBC) \
	    pkg-config msgpack-c=6 libevent jansson openssl=3 libopenssl-static=3 lz4-c xxhash \
	    python=3.11 python-build wheel auditwheel=6.6 patchelf=0.19)

.PHONY: wheel
wheel: $(TOOLCHAIN)/created
	$(Q)$(TOOLCHAIN)/bin/python -I scripts/build_wheel.py $(WHEEL_GLIBC) dist
