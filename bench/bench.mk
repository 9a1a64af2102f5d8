# The benchmarks. Another joins "make bench" with a line "bench: bench-NAME" in bench/NAME.mk.

ROWS ?= 2000000
RUNS ?= 5
PATTERNS ?=

.PHONY: bench bench-vacuum bench-compact

bench: bench-vacuum bench-compact ## run every benchmark

bench-vacuum: test-packages ## time vacuum against the server's (ROWS=N, RUNS=N, PATTERNS=NAME...)
	@$(SUBMAKE) -s $(BINARY)
	@$(PERL) bench/vacuum.pl vacuum $(ROWS) $(RUNS) $(PATTERNS)

bench-compact: test-packages ## likewise, compact against VACUUM FULL
	@$(SUBMAKE) -s $(BINARY)
	@$(PERL) bench/vacuum.pl compact $(ROWS) $(RUNS) $(PATTERNS)
