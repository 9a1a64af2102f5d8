.PHONY: check-standbys

check-standbys: ## test standbys at full size: a promotion at each record, 20,000 tables
	RELTOOL_FULL=1 RELTOOL_TIMEOUT=1800 $(MAKE) check TESTS='$(sort $(wildcard t/3[7-9]*.t))'
