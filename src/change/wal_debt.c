#include "change/wal_debt.h"

#include "change/run.h"
#include "format/page.h"

typedef struct Payment
{
    const Storage *storage;
    PageIO *io;
    Lsn stamp;
    uint8_t *pages; /* SCAN_BYTES */
} Payment;

Status
wal_debt_incur(Change *change, const WalDebt *debt)
{
    TRY(change_flush(change));
    change->state.debt = *debt;
    change->state.debt.owed = true;
    change->state.debt.table.wal_deferred = false;
    return commit_state(change);
}

/* Putting the pages again costs a second write, but needs no second way to the WAL. */
static Status
log_fork(const Payment *payment, RelLocator locator, ForkNumber number, Fork *fork)
{
    PageIO *io = payment->io;
    uint32_t block_size = io->layout->block_size;

    TRY(fork_find(payment->storage, locator, number, true, fork));
    for (BlockNumber first = 0, count; first < fork->nblocks; first += count)
    {
        count = Min(fork->nblocks - first, SCAN_BYTES / block_size);
        TRY(io->read(io, fork, first, count, payment->pages));
        for (BlockNumber i = 0; i < count; i++)
        {
            const uint8_t *page = payment->pages + (size_t) i * block_size;

            if (page_lsn(page) != payment->stamp)
                continue;
            TRY(at_block(page_verify(page, block_size, first + i, io->layout->checksums),
                         io->layout, fork, first + i));
            fork->hard_linked = false; /* the first write was allowed */
            TRY(pageio_put(io, fork, first + i, NULL, page));
        }
    }
    return OK;
}

static Status
log_table(const Payment *payment, const WalDebt *debt)
{
    Fork heap;
    Fork other;

    for (unsigned i = 0; i < debt->nindexes; i++)
    {
        TRY(log_fork(payment, debt->indexes[i], MAIN_FORK, &other));
        TRY(log_fork(payment, debt->indexes[i], FSM_FORK, &other));
    }
    TRY(log_fork(payment, debt->table.locator, MAIN_FORK, &heap));
    TRY(log_fork(payment, debt->table.locator, VM_FORK, &other));
    TRY(log_fork(payment, debt->table.locator, FSM_FORK, &other));

    BlockNumber nblocks[INIT_FORK] = {[MAIN_FORK] = heap.nblocks};
    heap.nblocks = debt->nblocks;
    heap.hard_linked = false;
    return payment->io->cut(payment->io, (Fork *[INIT_FORK]){[MAIN_FORK] = &heap}, nblocks);
}

static Status
pay(Change *change, const Payment *payment)
{
    Shift shift = {0, 1};
    Receipt receipt;

    TRY(change_make_durable(change));
    change_enter(change, shift, &change->state.debt.table);
    Status status = log_table(payment, &change->state.debt);
    TRY(first_error(status, change_leave(change, shift, true, &receipt)));
    TRY(change_flush(change));
    change->state.debt.owed = false;
    return commit_state(change);
}

Status
wal_debt_settle(Change *change)
{
    if (!change->state.debt.owed)
        return OK;

    Payment payment = {&change->cluster->storage, change->ios[0], change->info.stamp, NULL};
    Status status = ALLOC(payment.pages, SCAN_BYTES);

    if (status == OK)
        status = pay(change, &payment);
    free(payment.pages);
    if (status == OK)
        return OK;
    return with_hint(error_is_local(status) ? with_kind(status, ERR_WRITE) : status,
                     "A table is changed but not yet logged. Free space and run \"pg_reltool "
                     "resume\", or run \"pg_reltool resume --wal=skip\" and rebuild the standbys.");
}
