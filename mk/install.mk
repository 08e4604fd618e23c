# make install [PREFIX=/usr/local] [DESTDIR=]: the programs, libfarmer, the headers, pkg-config
# files, a CMake package and man pages. make uninstall, with the same variables, removes them.

PREFIX ?= /usr/local
BINDIR ?= $(PREFIX)/bin
LIBDIR ?= $(PREFIX)/lib
INCLUDEDIR ?= $(PREFIX)/include
MANDIR ?= $(PREFIX)/share/man

HEADERS := $(wildcard include/*.h)
PC_FILES := $(patsubst mk/%.in,%,$(wildcard mk/*.pc.in))
MAN_PAGES := $(patsubst man/%.in,%,$(wildcard man/*.in))

# These paths may hold spaces and quotes, so they never pass through make's word functions.
quote = '$(subst ','\'',$1)'
staged = $(call quote,$(DESTDIR)$1)
pc_path = $(call staged,$(LIBDIR)/pkgconfig/$1)
cmake_path = $(call staged,$(LIBDIR)/cmake/envfarm/envfarm-$1.cmake)
man_path = $(call staged,$(MANDIR)/man$(subst .,,$(suffix $1))/$1)

# $(call install_output,COMMAND,QUOTED PATH), as a line of a recipe.
define install_output
$(Q)text=$$($1) && printf '%s\n' "$$text" | install -D -m 644 /dev/stdin $2

endef

pc_text = scripts/pc-file.sh mk/$1.in $(call quote,$(PREFIX)) $(call quote,$(LIBDIR)) \
          $(call quote,$(INCLUDEDIR)) $(VERSION) \
          "$$($(PKG_CONFIG) --static --libs $(PACKAGES))"
cmake_version_text = sed s/@VERSION@/$(VERSION)/ mk/envfarm-config-version.cmake.in
man_text = PATH=$(BUILD)/bin:"$$PATH" awk -v version=$(VERSION) -f man/expand.awk man/$1.in

.PHONY: install uninstall need-absolute-paths
need-absolute-paths:
	@for folder in $(foreach name,BINDIR LIBDIR INCLUDEDIR MANDIR,$(call quote,$($(name)))); do \
	    case $$folder in /*) ;; *) \
	        echo "PREFIX and the folders in it must be absolute paths, unlike $$folder" >&2; \
	        exit 1;; \
	    esac; \
	done

install: WERROR =
install: need-absolute-paths $(PROGRAMS) $(LIBRARIES)
	install -D -m 755 -t $(call staged,$(BINDIR)) $(PROGRAMS)
	install -D -m 644 -t $(call staged,$(INCLUDEDIR)) $(HEADERS)
	install -D -m 644 -t $(call staged,$(LIBDIR)) $(LIBRARIES)
	ln -sf $(notdir $(SHARED_LIBRARY)) $(call staged,$(LIBDIR)/$(SONAME))
	ln -sf $(SONAME) $(call staged,$(LIBDIR)/libfarmer.so)
	$(foreach file,$(PC_FILES),$(call install_output,$(call pc_text,$(file)),$(call pc_path,$(file))))
	install -D -m 644 mk/envfarm-config.cmake $(call cmake_path,config)
	$(call install_output,$(cmake_version_text),$(call cmake_path,config-version))
	$(foreach page,$(MAN_PAGES), \
	    $(call install_output,$(call man_text,$(page)),$(call man_path,$(page))))

uninstall: need-absolute-paths
	rm -f $(foreach file,$(notdir $(PROGRAMS)),$(call staged,$(BINDIR)/$(file)))
	rm -f $(foreach file,$(notdir $(HEADERS)),$(call staged,$(INCLUDEDIR)/$(file)))
	rm -f $(foreach file,$(notdir $(LIBRARIES)) $(SONAME) libfarmer.so, \
	    $(call staged,$(LIBDIR)/$(file)))
	rm -f $(foreach file,$(PC_FILES),$(call pc_path,$(file)))
	rm -f $(call cmake_path,config) $(call cmake_path,config-version)
	rm -f $(foreach page,$(MAN_PAGES),$(call man_path,$(page)))
