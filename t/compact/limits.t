# Compaction short of memory, disk space or time.

use strict;
use warnings;

use FindBin;
use List::Util qw(first);
use lib "$FindBin::Bin/../lib";
use Reltool::Test;
use Test::More;

# At 64kB the TID map holds some 4,000 blocks, so this takes three rounds.
my $source = Reltool::Cluster->new->start;
$source->psql(<<~'SQL');
    CREATE TABLE t (id int PRIMARY KEY, kind int, pad char(600)) WITH (fillfactor = 10);
    INSERT INTO t SELECT g, g % 3, '' FROM generate_series(1, 9000) g;
    CREATE INDEX t_kind ON t (kind);
    DELETE FROM t WHERE id % 4 = 0 OR id BETWEEN 2000 AND 4000;
    ALTER TABLE t SET (fillfactor = 100);
    SQL
my $before = snapshot($source, tables => ['t']);
my $heap   = $source->relation_path('t') =~ s{.*/base/}{base/}r;
$source->stop;

my $cluster = $source->copy;
my $datadir = $cluster->datadir;
my @compact = qw(compact -t t --no-sync);
my @rounds  = (@compact, qw(-m 64kB));

sub heap_bytes { return -s $cluster->path($heap) }

my $whole = relation_in($cluster->reltool_json(@compact, '--dry-run'), 't');

subtest 'in rounds' => sub {
    my $forecast = $cluster->reltool_json(@rounds, '--dry-run');
    my $run      = $cluster->reltool_json(@rounds);
    my $entry    = relation_in($run, 't');
    exits($run, 0);
    cmp_ok($entry->{index_passes},         '>=', 3,      'there were several');
    cmp_ok($entry->{tid_store_peak_bytes}, '<=', 65_536, 'within the limit');
    is(heap_bytes(), $whole->{bytes_after}, 'to the size of a single round');
    is(relation_in($forecast, 't')->{bytes_after}, heap_bytes(), 'as foretold');
    judge_ok($cluster, $before, 'the judge passes', in_place => 1);
};

subtest 'a signal ends it after the round' => sub {
    $cluster->reset_to($source);

    my $signal = { calls => ['write'], path => "$heap\$", signal_at => 1 };
    my $run    = $cluster->reltool_json(@rounds, { shim => $signal });
    exits($run, 2);
    is(relation_in($run, 't')->{index_passes}, 1, 'one round was done');
    is(relation_in($run, 't', 'unfinished')->{code}, 'run_ended', 'and the report says that it ended');
    ok(!(grep { $_->{name} eq 't' } @{ $run->{json}{skipped} }), 'a table whose rows moved is not called skipped');
    is(heap_bytes(), $whole->{bytes_before}, 'nothing could be cut');
    judge_ok($cluster, $before, 'no row appears twice');
    exits($cluster->reltool(@compact), 0, 'another run');
    is(heap_bytes(), $whole->{bytes_after}, 'finishes the work');
};

subtest 'with no byte free' => sub {
    $cluster->reset_to($source);
    my $run = $cluster->reltool_json(@compact, '--wal=skip',
        { shim => { quota => { $datadir => tree_bytes($datadir) } } });
    exits($run, 0);
    is(heap_bytes(), $whole->{bytes_after}, 'the heap is compacted');
    my $index = relation_in($run, 't_pkey');
    cmp_ok($index->{bytes_after}, '<', $index->{bytes_before}, 'and the index, in its space');
    judge_ok($cluster, $before, 'the judge passes', in_place => 1);
};

subtest 'with no room for a new B-tree' => sub {
    $cluster->reset_to($source);
    my $full = { fail_at => 1, persist => 1, errno => 'ENOSPC', calls => ['write'], path => 'scratch[0-9]*$' };
    my $run  = $cluster->reltool_json(@compact, { shim => $full });
    exits($run, 2);
    like(relation_in($run, 't_pkey', 'skipped')->{reason}, qr/no room/, 'the report says so');
    is(relation_in($run, 't_pkey', 'skipped')->{code}, 'no_room_to_repack', 'with its code');
    is(first(sub { /pg_reltool/ }, keys %{ $cluster->fingerprint }), undef, 'no file is left');
    judge_ok($cluster, $before, 'it is valid as it is', in_place => 1);
};

subtest 'with no room for the WAL on its own disk' => sub {
    my $wal = $cluster->reset_to($source)->path('pg_wal');

    # The rest of a segment would hold this table's WAL.
    $cluster->start->psql(q{SELECT pg_switch_wal(); SELECT pg_logical_emit_message(true, '', repeat('x', 15 << 20))});
    $cluster->stop->remove_spare_segments;

    my $full  = { shim => { quota => { $wal => tree_bytes($wal) } } };
    my $state = $cluster->fingerprint;
    my $run   = $cluster->reltool(@compact, '--wal-compression=none', $full);
    exits($run, 1);
    like($run->{stderr}, qr/needs [\d.]+ MB of WAL.*--wal=skip/s, 'it says how much, and the way on');
    is_deeply($cluster->fingerprint, $state, 'before it changes anything');
    exits($cluster->reltool(@compact, '--wal=skip', $full), 0, 'which works');
};

subtest 'with too little time' => sub {
    $cluster->reset_to($source);
    my $state = $cluster->fingerprint;
    exits($cluster->reltool(@compact, '--time-limit=1ms'), 2);
    is_deeply($cluster->fingerprint, $state, 'nothing was begun');
};

subtest 'undo' => sub {
    my $state = $cluster->fingerprint;
    my $file  = $cluster->dir . '/undo';
    exits($cluster->reltool(@rounds, "--undo-file=$file"), 0, 'compact');
    exits($cluster->reltool('undo', $file, '--no-sync'),   0, 'undo');
    is_deeply($cluster->fingerprint, $state, 'every byte is back');

    my $small = make_dir($cluster->dir . '/small');
    my $run   = $cluster->reltool(@compact, "--undo-file=$small/undo",
        { shim => { quota => { $small => (-s $file) >> 1 } } });
    like($run->{stderr}, qr/No space left/, 'a full undo disk');
    exits($run, 1, 'stops the run before the first row moves');
    is_deeply($cluster->fingerprint, $state, 'with no byte changed');
};

done_testing;
