# Builds and installs libquoit. See README.md.

PREFIX ?= /usr/local
LIBDIR ?= $(PREFIX)/lib
INCLUDEDIR ?= $(PREFIX)/include
CARGO ?= cargo
CARGO_TARGET_DIR ?= ../../target

# FROM names a directory where cargo has already built the libraries.
built = $(or $(FROM),$(CARGO_TARGET_DIR)/release)
version := $(shell sed -n '/^version = "/ { s/.*"\(.*\)"/\1/p; q }' ../../Cargo.toml)
# As in build.rs.
soname = libquoit.so.1

.PHONY: all install uninstall header

all:
	$(CARGO) build --locked --release -p quoit-c --lib --target-dir "$(CARGO_TARGET_DIR)"
	ln -sf libquoit.so "$(built)/$(soname)"

# Under sudo it installs what `make` built, since root seldom has a Rust toolchain.
install: $(if $(FROM)$(SUDO_USER),,all)
	@case "$(PREFIX)" in /*) ;; *) echo "PREFIX must be an absolute path, and is $(PREFIX)" >&2; exit 1 ;; esac
	@test -f "$(built)/libquoit.so" || { echo "there is no $(built)/libquoit.so; run make first" >&2; exit 1; }
	install -Dm 644 include/quoit.h "$(DESTDIR)$(INCLUDEDIR)/quoit.h"
	install -Dm 644 "$(built)/libquoit.a" "$(DESTDIR)$(LIBDIR)/libquoit.a"
	install -Dm 755 "$(built)/libquoit.so" "$(DESTDIR)$(LIBDIR)/$(soname)"
	ln -sf $(soname) "$(DESTDIR)$(LIBDIR)/libquoit.so"
	{ printf '%s\n' "prefix=$(PREFIX)" "libdir=$(LIBDIR)" "includedir=$(INCLUDEDIR)" | sed 's/ /\\ /g'; \
	  sed 's/@VERSION@/$(version)/' quoit.pc.in; } | install -Dm 644 /dev/stdin "$(DESTDIR)$(LIBDIR)/pkgconfig/quoit.pc"

uninstall:
	rm -f "$(DESTDIR)$(INCLUDEDIR)/quoit.h" "$(DESTDIR)$(LIBDIR)/pkgconfig/quoit.pc"
	rm -f "$(DESTDIR)$(LIBDIR)/libquoit.a" "$(DESTDIR)$(LIBDIR)/libquoit.so" "$(DESTDIR)$(LIBDIR)/$(soname)"

header:
	QUOIT_WRITE_HEADER=1 $(CARGO) test --locked -p quoit-c --test header
	python3 tests/abi.py --record
