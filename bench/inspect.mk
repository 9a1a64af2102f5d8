# The benchmarks of inspect. docs/speed.md describes them.

RELATIONS ?= 100000
SCAN_ROWS ?= 5000000

.PHONY: bench bench-inspect bench-inspect-files bench-inspect-scan

bench: bench-inspect

bench-inspect: bench-inspect-files bench-inspect-scan ## time inspect against du and pgstattuple (RELATIONS=N, SCAN_ROWS=N)

bench-inspect-files: test-packages
	@command -v /usr/bin/time >/dev/null || t/install-packages extras
	@$(SUBMAKE) -s $(BINARY)
	@$(PERL) bench/inspect.pl files $(RELATIONS) $(RUNS)

bench-inspect-scan: test-packages
	@$(SUBMAKE) -s $(BINARY)
	@$(PERL) bench/inspect.pl scan $(SCAN_ROWS) $(RUNS)
