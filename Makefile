# "make help" lists the targets.

PREFIX ?= /usr/local
CFLAGS ?= -O2 -g
BUILD ?= .build/default
BINARY ?= pg_reltool

# Kept apart from CFLAGS, so that setting CFLAGS does not lose them.
BASE_FLAGS = -std=c11 -D_GNU_SOURCE -D_FILE_OFFSET_BITS=64 -Iinclude -pthread \
	-Wall -Wextra -Wconversion -Wshadow
LIBS = -llz4 -lz

SOURCES := $(wildcard src/*/*.c)
OBJECTS := $(SOURCES:%.c=$(BUILD)/%.o)
LIBRARY := $(BUILD)/libreltool.a
MAIN := $(BUILD)/src/cli/main.o

.PHONY: all install uninstall clean help
.DELETE_ON_ERROR:

all: $(BINARY) ## build ./pg_reltool

$(BINARY): $(MAIN) $(LIBRARY)
	$(CC) $(CFLAGS) $(LDFLAGS) -pthread -o $@ $^ $(LIBS)

$(LIBRARY): $(filter-out $(MAIN),$(OBJECTS))
	$(RM) $@
	$(AR) qcs $@ $^

$(BUILD)/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(BASE_FLAGS) $(CPPFLAGS) $(CFLAGS) -MMD -MP -c -o $@ $<

install: $(BINARY) ## install the binary and its man page under PREFIX
	install -D -m 755 $(BINARY) '$(DESTDIR)$(PREFIX)/bin/pg_reltool'
	install -D -m 644 man/pg_reltool.1 '$(DESTDIR)$(PREFIX)/share/man/man1/pg_reltool.1'

uninstall: ## remove them again
	$(RM) '$(DESTDIR)$(PREFIX)/bin/pg_reltool' '$(DESTDIR)$(PREFIX)/share/man/man1/pg_reltool.1'

clean: ## remove all that was built
	$(RM) -r .build pg_reltool

help: ## list these targets
	@sed -n 's/^\([a-z-]*\):.*## \(.*\)/\1|\2/p' $(filter-out %.d,$(MAKEFILE_LIST)) | \
		awk -F'|' '{ printf "  %-18s %s\n", $$1, $$2 }'

include $(wildcard t/*.mk bench/*.mk)
-include $(OBJECTS:.o=.d)
