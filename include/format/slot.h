/* The state file of a replication slot. */
#ifndef FORMAT_SLOT_H
#define FORMAT_SLOT_H

#include "format/version.h"
#include "util/error.h"

/* Magic number, CRC, format version and length of the data. */
#define SLOT_HEADER_SIZE 16

/* Offsets in the data, which starts with the name. */
enum
{
    SLOT_DATABASE = 64,
    SLOT_PERSISTENCY = 68,
    SLOT_XMIN = 72,
    SLOT_CATALOG_XMIN = 76,
    SLOT_RESTART_LSN = 80,
    SLOT_INVALIDATION = 88 /* 8 bytes, where the version has it; confirmed_flush follows */
};

typedef enum SlotKind
{
    SLOT_PHYSICAL,
    SLOT_LOGICAL
} SlotKind;

typedef struct Slot
{
    char name[NAME_SIZE];
    SlotKind kind;
    Oid database;     /* of a logical one */
    bool persistent;  /* the server deletes any other when it starts */
    bool invalidated; /* it then holds back nothing, whatever its XIDs */
    Xid xmin;         /* INVALID_XID if none */
    Xid catalog_xmin;
    Lsn restart_lsn; /* 0 if it holds no WAL */
    Lsn confirmed_flush;
    int64_t saved_at; /* Unix time of the file's last change; slot_parse() leaves 0 */
} Slot;

MUST_USE Status slot_parse(const Version *version, const uint8_t *bytes, size_t length, Slot *slot);

#endif
