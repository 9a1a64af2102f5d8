# The test suite. docs/testing.md describes the targets and their variables.

TESTS ?= $(sort $(wildcard t/unit/*.c)) $(sort $(wildcard t/*.t))
PROVE_FLAGS ?=

SHIM := .build/shim.so
UNIT_PROGRAMS := $(patsubst %.c,$(BUILD)/%,$(filter %.c,$(TESTS)))
PERL_TESTS := $(filter %.t,$(TESTS))

.PHONY: check

$(BUILD)/t/unit/%: t/unit/%.c $(LIBRARY)
	@mkdir -p $(@D)
	$(CC) $(BASE_FLAGS) $(CPPFLAGS) $(CFLAGS) $(LDFLAGS) -MMD -MP -o $@ $< $(LIBRARY) $(LIBS) -lm

# Never built with a sanitizer: it is also loaded into servers.
$(SHIM): $(wildcard t/shim/*.[ch])
	@mkdir -p $(@D)
	$(CC) $(BASE_FLAGS) -O2 -g -U_FORTIFY_SOURCE -fPIC -fvisibility=hidden -shared -o $@ $(filter %.c,$^) -ldl

check: $(SHIM) $(UNIT_PROGRAMS) $(if $(PERL_TESTS),$(if $(wildcard src/cli/main.c),$(BINARY))) ## run the tests (TESTS=FILE... for some)
	RELTOOL_BINARY=$(abspath $(BINARY)) PERL5LIB=$(CURDIR)/t/lib \
		prove $(PROVE_FLAGS) $(UNIT_PROGRAMS) $(PERL_TESTS)

-include $(UNIT_PROGRAMS:=.d)
