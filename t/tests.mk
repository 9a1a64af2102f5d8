# The tests and linters. docs/internals/testing.md describes the targets and their variables.

# Both take folders and files. The tests of the packages and of Patroni have targets of their own.
TESTS ?= $(filter-out t/packages/% t/patroni/%,$(ALL_TESTS))
SKIP ?=

ALL_TESTS := $(sort $(wildcard t/unit/*.c t/*/*.t t/*/*/*.t))
tests_in = $(filter $(foreach path,$(wildcard $(1:%/=%)),$(path) $(path)/%),$(ALL_TESTS))
WANTED := $(filter-out $(call tests_in,$(SKIP)),$(call tests_in,$(TESTS)))
UNKNOWN = $(strip $(foreach path,$(TESTS) $(SKIP),$(if $(call tests_in,$(path)),,$(path))))

# These start first, in this order, so that none of them is left to run alone at the end.
SLOWEST = crash/power_cuts crash/kills random/histories cluster/everything crash/failing_calls \
	rescue/startup followers/replay/each_record followers/compact volumes/shared_extents \
	random/incidents volumes/rescue rescue/runbook crash/kill_undo compact/indexes rigs/judge access/btree
FIRST := $(filter $(WANTED),$(SLOWEST:%=t/%.t))
CHOSEN := $(strip $(FIRST) $(filter-out $(FIRST),$(WANTED)))

# These know one server only, so "check" runs them again on two older ones, unless PG_VERSION is set.
ON_OLDER_SERVERS := $(filter t/compact/% t/access/gin.t t/access/gin_states.t t/access/gist_hash.t,$(CHOSEN))

# Those that ask for threads, and those whose tables are large enough to keep several at work.
THREADED_TESTS = $(shell grep -lE -e "--jobs|[' ]-j ?[2-9']|workers_|pthread_|run_tasks|\.threads|Workload" $(CHOSEN)) \
	$(filter t/check/btree.t t/check/command.t,$(CHOSEN))

PROVE_FLAGS ?=

SHIM := .build/shim.so
UNIT_PROGRAMS = $(patsubst %.c,$(BUILD)/%,$(filter %.c,$(CHOSEN)))
PERL_TESTS := $(filter %.t,$(CHOSEN))

C_FILES = $(shell find include src t bench -name '*.[ch]' | sort)
PERL_FILES = $(shell find t bench -name '*.t' -o -name '*.p[lm]' | sort) t/window/kubectl
SHELL_FILES = $(shell grep -rlE '^.(!/bin/(ba)?sh| shellcheck shell=)' .ci bench docs packaging t | sort)

PERL = RELTOOL_BINARY=$(abspath $(BINARY)) perl -It/lib
PROVE = RELTOOL_BINARY=$(abspath $(BINARY)) prove -j$(JOBS) $(PROVE_FLAGS)
AGAIN_ON_OLDER_SERVERS = \
	majors=$$($(PERL) -MReltool::Server=older_servers -le 'print $$_->major for older_servers()') && \
	for major in $$majors; do \
		echo "Again on PostgreSQL $$major:"; PG_VERSION=$$major $(PROVE) $(ON_OLDER_SERVERS) || exit; \
	done

.PHONY: test check check-all check-sanitize check-tsan demo lint
.PHONY: test-packages test-programs lint-format lint-tidy lint-perl lint-shell lint-warnings lint-includes

# These build in a second make. A name that depends on BUILD must be set with "=" to follow them.
check check-arm64 check-many-relations check-patroni check-regression fuzz lint-warnings old-release: \
	export ASSERTIONS = 1

test-packages:
	@t/install-packages test

test-programs: $(SHIM) .build/launch $(UNIT_PROGRAMS) $(if $(PERL_TESTS),$(BINARY))
	@:

$(BUILD)/t/unit/%: t/unit/%.c $(LIBRARY)
	@mkdir -p $(@D)
	$(CC) $(BASE_FLAGS) $(CPPFLAGS) $(CFLAGS) $(LDFLAGS) -MMD -MP -o $@ $< $(LIBRARY) $(LIBS) -lm

# Never built with a sanitizer: it is also loaded into servers.
$(SHIM): t/shim/calls.c t/shim/fault.c t/shim/quota.c t/shim/shim.h
	@mkdir -p $(@D)
	$(CC) $(BASE_FLAGS) -O2 -g -U_FORTIFY_SOURCE -fPIC -fvisibility=hidden -shared \
		-o $@ $(filter %.c,$^) -ldl

# Tests build this on demand, also side by side, so it gets its name only when it is whole.
.build/launch: t/probe/launch.c
	@mkdir -p $(@D)
	$(CC) $(BASE_FLAGS) -O2 -o $@.$$$$ $< && mv $@.$$$$ $@

test: test-packages ## install what the tests need, and run them
	@$(MAKE) --no-print-directory check

check: ## run the tests (TESTS=FOLDER|FILE... for some), and install nothing
	$(if $(UNKNOWN),$(error there is no test in $(UNKNOWN)))
	$(if $(CHOSEN),,$(error no test is chosen))
	@$(SUBMAKE) test-programs
	@$(PERL) -MReltool::Server -e 'Reltool::Server::announce()'
	RELTOOL_HELPERS_ARE_BUILT=1 $(PROVE) $(PERL_TESTS) $(UNIT_PROGRAMS)
	$(if $(ON_OLDER_SERVERS),@$(AGAIN_ON_OLDER_SERVERS))

check-all: test-packages ## run all tests on every server found
	@majors=$$($(PERL) -MReltool::Server=all_servers -le 'print $$_->major for all_servers()') && \
	for major in $$majors; do $(MAKE) --no-print-directory check PG_VERSION=$$major || exit; done

check-sanitize: test-packages ## run the tests under AddressSanitizer and UndefinedBehaviorSanitizer
	@$(MAKE) --no-print-directory check $(call build_in,sanitize) \
		CFLAGS='-O1 -g -fno-omit-frame-pointer -fsanitize=address,undefined -fno-sanitize-recover=all'

check-tsan: test-packages ## run the tests that use threads under ThreadSanitizer
	@$(MAKE) --no-print-directory check $(call build_in,tsan) CFLAGS='-O1 -g -fsanitize=thread' \
		TESTS='$(THREADED_TESTS)'

demo: ## bloat a scratch cluster, shrink it, and let the server check the result
	@t/install-packages demo
	@$(SUBMAKE) -s $(BINARY)
	@$(PERL) t/demo.pl

lint: ## run the formatter's check, the linters and a build with -Werror
	@t/install-packages test lint
	@$(SUBMAKE) -s -k lint-format lint-includes lint-perl lint-shell lint-warnings lint-tidy

lint-format:
	clang-format --dry-run --Werror $(C_FILES)

lint-includes:
	prove -Q t/source/layers.t t/source/rules.t

lint-perl:
	perlcritic --quiet $(PERL_FILES)

lint-shell:
	shellcheck $(SHELL_FILES)

lint-warnings:
	$(MAKE) test-programs $(call build_in,werror) CFLAGS='-O2 -Werror'

lint-tidy: $(patsubst %.c,.build/tidy/%.ok,$(filter %.c,$(C_FILES)))

# A file that needs more flags sets TIDY_FLAGS for its own stamp.
.build/tidy/%.ok: %.c .clang-tidy $(filter %.h,$(C_FILES))
	@mkdir -p $(@D)
	clang-tidy --quiet $< -- $(BASE_FLAGS) $(TIDY_FLAGS) >$@.log 2>&1 || { cat $@.log; exit 1; }
	@touch $@

-include $(UNIT_PROGRAMS:=.d)

# The probe through which tests see what is read from a cluster, and the test of many relations.

PROBE = $(BUILD)/t/probe/probe
RELATIONS ?= 100000

.PHONY: check-many-relations

$(PROBE): t/probe/probe.c $(LIBRARY)
	@mkdir -p $(@D)
	$(CC) $(BASE_FLAGS) $(CPPFLAGS) $(CFLAGS) $(LDFLAGS) -MMD -MP -o $@ $< $(LIBRARY) $(LIBS)

test-programs: $(PROBE)
export RELTOOL_PROBE = $(abspath $(PROBE))

check-many-relations: test-packages ## vacuum and inspect RELATIONS relations with 256 open files
	@$(SUBMAKE) -s $(BINARY)
	$(PERL) t/many_relations.pl $(RELATIONS)

-include $(PROBE).d

# The probe through which tests see how settings are read.

SETTING_PROBE = $(BUILD)/t/probe/setting

$(SETTING_PROBE): t/probe/setting.c $(LIBRARY)
	@mkdir -p $(@D)
	$(CC) $(BASE_FLAGS) $(CPPFLAGS) $(CFLAGS) $(LDFLAGS) -MMD -MP -o $@ $< $(LIBRARY) $(LIBS)

test-programs: $(SETTING_PROBE)
export RELTOOL_SETTING_PROBE = $(abspath $(SETTING_PROBE))

-include $(SETTING_PROBE).d

# Tests of what packaging/ builds, and of the other compilers. docs/internals/testing.md describes them.

PACKAGES ?= source deb static arm64

strict_in = $(call build_in,werror-$(1)) CFLAGS='-O2 -Werror'

.PHONY: check-packages check-arm64 check-compilers unit-tests-in-qemu

check-packages: ## build each of PACKAGES, and have it work on a cluster
	@t/install-packages test packages $(filter-out source,$(PACKAGES))
	JOBS=$(JOBS) prove $(PROVE_FLAGS) $(PACKAGES:%=t/packages/%.t)

check-arm64: arm64-tools ## run the unit tests (or those in TESTS) for arm64 under qemu
	@t/install-packages packages
	@$(SUBMAKE) $(call build_in,arm64-tests) $(FOR_ARM64) unit-tests-in-qemu

unit-tests-in-qemu: $(UNIT_PROGRAMS)
	prove -j$(JOBS) $(PROVE_FLAGS) --exec qemu-aarch64 $(or $^,$(error TESTS names no unit test))

# "make lint" does the same for the default compiler.
check-compilers: static-tools arm64-tools ## build with -Werror under clang, for musl and for arm64
	@t/install-packages clang
	@$(SUBMAKE) $(call strict_in,clang) CC=clang all
	@$(SUBMAKE) $(call strict_in,musl) $(FOR_MUSL) all
	@$(SUBMAKE) $(call strict_in,arm64) $(FOR_ARM64) all

# A real Patroni. docs/internals/testing.md describes this test.

.PHONY: check-patroni

check-patroni: ## run the maintenance-window script against a two-node Patroni, on loopback
	@t/install-packages test patroni
	@$(SUBMAKE) -s $(SHIM) $(BINARY)
	$(PROVE) t/patroni/window.t
