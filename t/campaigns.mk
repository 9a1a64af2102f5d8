# The long forms of the tests, each a target of its own.

# The long forms of the crash tests. docs/internals/crash-testing.md describes them.

# The first release. Each later one must finish or undo what it left.
REVISION ?= 8e92364

.PHONY: kills power-cuts failing-calls old-release

.build/shim.so: t/shim/place.h t/shim/probes.c t/shim/record.c t/shim/space.c t/shim/steady.c

.build/starve.so: t/preload/starve.c t/shim/shim.h t/shim/place.h
	@mkdir -p $(@D)
	$(CC) $(BASE_FLAGS) -O2 -g -U_FORTIFY_SOURCE -fPIC -fvisibility=hidden -shared -o $@ $< -ldl

.build/file_calls: t/probe/file_calls.c
	@mkdir -p $(@D)
	$(CC) $(BASE_FLAGS) -O2 -o $@ $<

test-programs: .build/starve.so .build/file_calls

# Runs the long form of these tests, and then prints what they counted, even if one has failed.
define campaign
	@mkdir -p .build && : >.build/$@.totals
	@RELTOOL_THOROUGH=1 RELTOOL_TOTALS=$(abspath .build/$@.totals) \
		$(MAKE) --no-print-directory check TESTS='$(1)' PROVE_FLAGS=-v; status=$$?; \
	$(PERL) -MReltool::Campaign -e 'Reltool::Campaign::print_totals(@ARGV)' .build/$@.totals; \
	exit $$status
endef

kills: test-packages ## kill runs, rescues, resume and undo at every write and sync, in many settings
	$(call campaign,t/crash/fences.t t/crash/kills.t t/crash/kill_undo.t t/crash/early_end.t \
		t/crash/kill_rescue.t t/crash/kill_rescue_server.t t/crash/rescue_obstacles.t \
		t/crash/dropped_columns.t t/crash/pgvector.t t/crash/reindex.t)

power-cuts: test-packages ## try thousands of states that a power cut could leave
	$(call campaign,t/crash/power_cuts.t)

failing-calls: test-packages ## make every I/O call and allocation fail in turn
	$(call campaign,t/crash/failing_calls.t)

old-release: test-packages ## kill the runs of an earlier REVISION, and resume and undo them with this one
	@$(SUBMAKE) -s $(BINARY) $(SHIM)
	commit=$$(git rev-parse --verify '$(REVISION)^{commit}') && tree=.build/revision/$$commit && \
	mkdir -p $$tree && git archive $$commit | tar -xC $$tree && \
	$(SUBMAKE) -s -C $$tree BUILD=.build/default BINARY=pg_reltool && \
	$(PERL) t/old_release.pl $$tree/pg_reltool

# The long form of the tests of followers. docs/internals/followers.md describes it.

.PHONY: check-standbys

check-standbys: test-packages ## test standbys at full size: a promotion at each record, 20,000 tables
	RELTOOL_THOROUGH=1 RELTOOL_TIMEOUT=1800 $(MAKE) check TESTS='t/followers t/volumes/wal_full_disk.t \
		t/volumes/wal_archive.t'

# The long forms of the tests in t/random. docs/internals/random-testing.md describes them.

HISTORIES ?= 500
INCIDENTS ?= 100
INJURIES ?= 1000
SEED ?= 1

.PHONY: histories incidents injuries

histories: test-packages ## play HISTORIES random histories, from SEED on, on each server in turn
	RELTOOL_HISTORIES=$(HISTORIES) RELTOOL_SEED=$(SEED) \
		$(MAKE) check TESTS=t/random/histories.t JOBS=1 PROVE_FLAGS=-v

incidents: test-packages ## fill INCIDENTS real volumes at random, from SEED on, and rescue each (needs root)
	RELTOOL_INCIDENTS=$(INCIDENTS) RELTOOL_SEED=$(SEED) RELTOOL_REQUIRE_VOLUMES=1 \
		$(MAKE) check TESTS=t/random/incidents.t JOBS=1 PROVE_FLAGS=-v

injuries: test-packages ## deal INJURIES random injuries, from SEED on, and hold check to amcheck's verdict
	RELTOOL_INJURIES=$(INJURIES) RELTOOL_SEED=$(SEED) \
		$(MAKE) check TESTS=t/random/injuries.t JOBS=1 PROVE_FLAGS=-v

# PostgreSQL's own regression suite. docs/internals/testing.md describes this test.

PG_SOURCE ?=

.PHONY: check-regression

check-regression: test-packages ## run the regression suite of the source tree PG_SOURCE, and then check
	@$(SUBMAKE) -s $(BINARY)
	$(PERL) t/regression.pl '$(PG_SOURCE)'

# Fuzzing. docs/internals/random-testing.md describes it.

FUZZ_SECONDS ?= 600
FUZZ_TARGETS ?=
FUZZ_CORPUS ?= $(or $(TMPDIR),/tmp)/pg_reltool-corpus

FUZZ_OBJECTS := $(patsubst %.c,$(BUILD)/%.o,$(filter-out %/blind.c,$(wildcard t/fuzz/*.c)))
FUZZ_FLAGS = -O1 -g -fno-omit-frame-pointer -fsanitize=address,undefined,fuzzer-no-link \
	-fno-sanitize-recover=all

# See t/fuzz/server_texts.c.
FUZZ_LINK = -pthread -Wl,--wrap=kill,--wrap=shmget

# If the server's own pglz_decompress() is there, it judges the encoder too. See t/fuzz/images.c.
FUZZ_PGCOMMON ?= $(lastword $(wildcard /usr/lib/postgresql/*/lib/libpgcommon.a))
FUZZ_LIBS = $(if $(FUZZ_PGCOMMON),-u pglz_decompress $(FUZZ_PGCOMMON)) $(LIBS)

.PHONY: fuzz

$(BUILD)/t/fuzz/blind: $(BUILD)/t/fuzz/blind.o $(FUZZ_OBJECTS) $(LIBRARY)
	$(CC) $(CFLAGS) $(LDFLAGS) $(FUZZ_LINK) -o $@ $^ $(LIBS)

$(BUILD)/t/fuzz/guided: $(FUZZ_OBJECTS) $(LIBRARY)
	$(CC) $(CFLAGS) $(LDFLAGS) -fsanitize=fuzzer $(FUZZ_LINK) -o $@ $^ $(FUZZ_LIBS)

test-programs: $(BUILD)/t/fuzz/blind
export RELTOOL_BLIND_FUZZER = $(abspath $(BUILD)/t/fuzz/blind)

FUZZ_CC ?= clang

fuzz: ## run libFuzzer on each parser (or on FUZZ_TARGETS) for FUZZ_SECONDS
	@t/install-packages test fuzz
	@$(SUBMAKE) -s $(BINARY)
	@$(SUBMAKE) -s CC='$(FUZZ_CC)' BUILD=.build/fuzz CFLAGS='$(FUZZ_FLAGS)' .build/fuzz/t/fuzz/guided
	$(PERL) t/fuzz.pl .build/fuzz/t/fuzz/guided '$(FUZZ_CORPUS)' $(FUZZ_SECONDS) $(FUZZ_TARGETS)

-include $(wildcard $(BUILD)/t/fuzz/*.d)
