# The benchmark of the simulated buffer pool. docs/simulate.md describes it.

POOLS ?= 128MB 1GB 20GB 100GB
PATIENCE ?= 5

.PHONY: bench bench-simulate docs-simulate

$(BUILD)/bench/simulate: bench/simulate.c $(LIBRARY)
	@mkdir -p $(@D)
	$(CC) $(BASE_FLAGS) $(CPPFLAGS) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(LIBS)

bench-simulate: $(BUILD)/bench/simulate ## time buffer invalidation (POOLS=SIZE..., PATIENCE=SECONDS)
	@perl bench/simulate.pl $< $(PATIENCE) $(POOLS)

docs-simulate: $(BUILD)/bench/simulate ## the same, and put the figures and the chart into docs/
	@perl bench/simulate.pl --docs $< $(PATIENCE) $(POOLS)

bench: bench-simulate
