# Until every command is written: weak references pull nothing out of an archive.
$(BINARY): override LDFLAGS += -no-pie -Wl,--warn-unresolved-symbols -Wl,--whole-archive
$(BINARY): private override LIBS += -Wl,--no-whole-archive
