/* What a batch does to the relation files. */
#ifndef JOURNAL_APPLY_H
#define JOURNAL_APPLY_H

#include "files/files.h"
#include "journal/batch.h"
#include "undo/log.h"

/* With less free than this, no map grows. */
#define MAP_PLENTY_BYTES ((uint64_t) 32 * 1024 * 1024)

/* Lengthens the maps that the batch writes past the end of. Short of room, drops those pages. */
MUST_USE Status batch_grow_maps(Batch *batch, const Storage *storage, Files *files);

/* Saves all that batch_grow_maps() and batch_apply() may change. */
MUST_USE Status batch_save(const Batch *batch, const Storage *storage, UndoLog *undo);

/* Writes the pages and makes the truncations, in order. It can be done again. */
MUST_USE Status batch_apply(const Batch *batch, const Storage *storage, Files *files);

/* Makes the next sync cover each file that an earlier process may have made or truncated for it. */
MUST_USE Status batch_adopt(const Batch *batch, const Storage *storage, Files *files);

/* Reads the images that the journal left in the files, and seals them with "stamp". */
MUST_USE Status batch_read_images(Batch *batch, const Storage *storage, Lsn stamp);

#endif
