# The benchmarks. Another joins "make bench" with a line "bench: bench-NAME" in bench/NAME.mk.

ROWS ?= 2000000
RUNS ?= 5
PATTERNS ?=

.PHONY: bench bench-vacuum

bench: bench-vacuum ## run every benchmark

bench-vacuum: test-packages ## time vacuum against the server's (ROWS=N, RUNS=N, PATTERNS=NAME...)
	@$(SUBMAKE) -s $(BINARY)
	@$(PERL) bench/vacuum.pl $(ROWS) $(RUNS) $(PATTERNS)
