# What reclaim removes, and what it must keep.

use strict;
use warnings;

use FindBin;
use lib "$FindBin::Bin/../lib";
use Reltool::FullDisk qw(small_cluster quota_for burn_wal segments paths_with rows);
use Reltool::Test;
use Test::More;

# A crashed cluster with old WAL that a slot and wal_keep_size hold, and with recycled segments.
my $cluster = small_cluster(conf => { min_wal_size => '16MB' });
my $keep    = $cluster->major < 13 ? 'wal_keep_segments' : 'wal_keep_size';
burn_wal($cluster, 10)->psql(<<~'SQL');
    CHECKPOINT;
    SELECT pg_create_physical_replication_slot('gone', true);
    CREATE UNLOGGED TABLE u AS SELECT generate_series(1, 1000) i;
    SQL
burn_wal($cluster, 3)->psql('CHECKPOINT; INSERT INTO t VALUES (DEFAULT)');
my $unlogged = $cluster->psql(q{SELECT pg_relation_filepath('u')});
my $database = $unlogged =~ s{/\d+$}{}r;
exits($cluster->reltool('reclaim'), 1, 'a running server is refused');
rename $cluster->path('postmaster.pid'), $cluster->dir . '/pid';
like($cluster->reltool('reclaim')->{stderr}, qr/a server is running/, '... also without its PID');
rename $cluster->dir . '/pid', $cluster->path('postmaster.pid');
$cluster->crash;

my @litter = (
    'base/pgsql_tmp/pgsql_tmp7.0', "$database/t3_99999",
    'pg_wal/xlogtemp.7',           'pg_replslot/gone/xid-9-lsn-0-0.spill'
);
my @precious = ('notes.txt', 'log/a.log', 'pg_wal/00000009.history', 'pg_logical/mappings/m');
make_dir($cluster->path($_)) for qw(base/pgsql_tmp log);
write_file($cluster->path($_), 'x' x 5000) for @litter, @precious;
my $work = $cluster->copy;

sub old_wal {
    my @options = @_;
    return scalar paths_with($work->reltool_json('reclaim', '-n', @options), 'remove', 'old_wal');
}

subtest 'with no byte free' => sub {
    my %full   = (shim => quota_for($work, 0));
    my $before = $work->fingerprint;
    my $dry    = $work->reltool_json('reclaim', '-n', \%full);
    like(
        $work->reltool('reclaim', '-n')->{stdout},
        qr/xlogtemp.7 +a WAL segment/,
        'a dry run lists'
    );
    is_deeply($work->fingerprint, $before, '... and changes nothing');
    my ($step) =
      grep { $_->{topic} eq 'reclaim' } @{ $work->reltool_json('inspect', \%full)->{json}{advice} };
    is($step->{bytes}, $dry->{json}{bytes_freed}, 'inspect gives the same figure');

    my $run = $work->reltool_json('reclaim', \%full);
    exits($run, 0);
    is_deeply($run->{json}{files}, $dry->{json}{files}, 'the run does what the dry run said');
    my @future = paths_with($run, 'remove', 'future_wal');
    my $after  = $work->fingerprint;
    cmp_ok(scalar @future, '>', 0, 'recycled segments go');
    is(scalar paths_with($run, 'keep', 'future_wal'), 2, '... but for two');
    is_deeply(
        [ sort grep { ($after->{$_} // q{}) ne $before->{$_} } keys %{$before} ],
        [ sort @litter, @future, $unlogged ],
        'litter and unlogged contents go, and nothing else changes'
    );
    is_deeply([ map { paths_with($run, 'keep', $_) } qw(server_log unknown) ],
        [qw(log/a.log notes.txt)], 'logs and unknown files are listed');
    like($run->{stderr}, qr/spill will come back/, 'it warns of the spill');
    is($run->{json}{offers}[0]{option}, '--drop-slot=gone', 'it says what holds the rest');
    is(rows($work->start),              14,                 'the server recovers every row');
    is($work->psql('SELECT slot_name FROM pg_replication_slots'), 'gone', '... and has its slot');
};

subtest 'what is kept' => sub {
    my $roomy = quota_for($work->reset_to($cluster), 1 << 30);
    my $run   = $work->reltool_json(qw(reclaim -n --keep-unlogged), { shim => $roomy });
    is(scalar paths_with($run, 'remove', $_), 0, "$_ files") for qw(future_wal unlogged);

    is(old_wal(), 0, 'WAL of a slot');
    cmp_ok(old_wal('--drop-slot=gone'), '>=', 3, '... unless it is dropped');
    is(old_wal(qw(--drop-slot=gone --keep-wal)), 0, '--keep-wal');
    exits($work->reltool('reclaim', "--drop-slot=$_"), 1, "no slot $_") for qw(other ../base);

    remove_tree($work->path('pg_replslot/gone'));
    my $all  = old_wal();
    my $redo = $work->path('pg_wal/' . $work->controldata->{q{Latest checkpoint's REDO WAL file}});
    rename $redo, $work->dir . '/redo';
    is(old_wal(), 0, 'all, if the checkpoint cannot be read');
    rename $work->dir . '/redo', $redo;
    write_file($work->path('patroni.dynamic.json'), '{}');
    is(old_wal('--supervisor-paused'), 0, 'under a supervisor');
    unlink $work->path('patroni.dynamic.json');
    write_file($work->path('backup_label'), 'START WAL LOCATION: 0/28 (file x)');
    is(old_wal(), 0, 'for a backup_label');
    unlink $work->path('backup_label');
    $work->configure($keep => 100);
    is(old_wal(),                         0,    "for $keep");
    is(old_wal('--ignore-wal-keep-size'), $all, '... unless that is ignored');
    $work->configure($keep => 0, archive_mode => 'on');
    write_file($work->path('pg_wal/archive_status/' . (segments($work))[0] . '.done'), q{});
    is(old_wal(), 1, 'with archiving on, all that has no .done file');
    write_file($work->path('postgresql.conf'), q{});
    is(old_wal(), 0, 'with an empty configuration');

    my $newest = (segments($work))[-1];
    my $page   = read_bytes($work->path('pg_wal/' . (segments($work))[0]), 0, 24);
    substr $page, 8, 8, pack 'Q', (hex(substr $newest, 16) << 20) + 8192;
    write_bytes($work->path("pg_wal/$newest"), 8192, $page);
    my $outside = make_dir($work->dir . '/outside');
    write_file("$outside/pgsql_tmp1.1", 'x');
    remove_tree($work->path('base/pgsql_tmp'));
    symlink $outside, $work->path('base/pgsql_tmp');
    exits($work->reltool('reclaim', { shim => quota_for($work, 0) }), 0);
    ok(-e $work->path("pg_wal/$newest"), 'a segment with one rightly addressed page');
    ok(-e "$outside/pgsql_tmp1.1",       'what lies behind a link');
};

subtest 'a dropped slot, and undo' => sub {
    my $undo   = $work->reset_to($cluster)->dir . '/undo';
    my $before = $work->fingerprint;
    my @run    = ('reclaim', '--drop-slot=gone', "--undo-file=$undo", '--no-sync');
    like($work->reltool(@run)->{stdout}, qr/Rebuild its standby/, 'it says what to rebuild');
    ok(!-e $work->path($_), "$_ is gone") for 'pg_replslot/gone', 'pg_replslot/gone.tmp';
    exits($work->reltool('undo', $undo), 0, 'undo works on a crashed cluster');
    is_deeply($work->fingerprint, $before, '... byte for byte');

    unlink $undo;
    exits($work->reltool(@run), 0);
    is(rows($work->start), 14, 'the server starts without the slot');
    exits($work->crash->reltool('undo', $undo), 1, '... and then undo refuses');
};

subtest 'what cannot be read' => sub {
    my $before = $work->reset_to($cluster)->fingerprint;
    my %fails  = (fail_at => 1, persist => 1, no_sync => 1);
    my @drop   = ('reclaim', '--drop-slot=gone', '--undo-file', $work->dir . '/undo');
    for my $case ([ list => '/pg_replslot$' ], [ list => '/gone$' ], [ stat => '/gone$' ]) {
        my ($call, $path) = @{$case};
        my $run = $work->reltool(@drop, { shim => { %fails, calls => [$call], path => $path } });
        like(
            "$run->{exit} $run->{stderr}",
            qr{\A1 .*error: .*Input/output}s,
            "$call $path: refused"
        );
    }
    my %late  = (calls => ['stat'], path => '/gone/xid');
    my $stats = @{ $work->reltool(qw(reclaim -n --drop-slot=gone), { shim => \%late })->{calls} };

    # A real run first measures every file, for its net gain.
    like(
        $work->reltool(@drop, { shim => { %late, fail_at => $stats + 1 } })->{stderr},
        qr/cannot be examined: Input/,
        'a file that was listed, and then fails'
    );
    is_deeply($work->fingerprint, $before, 'no slot is dropped that undo could not bring back');

    my %no_wal = (%fails, calls => ['list'], path => '/pg_wal$');
    my @spool  = ('reclaim', '--spool-wal', $work->dir . '/spool');
    exits($work->reltool(@spool, { shim => \%no_wal }), 1, 'a server could have that WAL open');
    exits($work->reltool(@spool, '--assume-stopped', { shim => \%no_wal }),
        2, 'WAL that was not listed was not spooled');
};

subtest 'a standby' => sub {
    unlink $work->reset_to($cluster)->path('pg_wal/00000009.history');
    my $standby = $work->start->standby->start;
    burn_wal($work, 2)->wait_for_replay($standby);
    write_file($standby->crash->path("$database/99999"), 'x');

    for my $case ('with its signal file', 'without it') {
        my $run = $standby->reltool_json(qw(rescue --orphans --no-sync),
            { shim => quota_for($standby, 0) });
        exits($run, 2, "rescue stops after reclaim, $case");
        is(
            $standby->controldata->{'Database cluster state'},
            'in archive recovery',
            '... unpromoted'
        );
        unlink $standby->path('standby.signal');
    }
    ok(-e $standby->path("$database/99999"), 'no orphan goes');
    $work->stop;
    write_file($standby->path('standby.signal'), q{});

    # It has also got, and not yet replayed, the WAL of a sibling that was promoted.
    $work->reset_to($standby)->configure($keep => 100)->start->poll('SELECT count(*) = 16 FROM t');
    $work->psql('SELECT pg_promote()');
    burn_wal($work, 2)->crash;
    copy_tree($_, $standby->path('pg_wal')) for glob $work->path('pg_wal/00000002*');
    exits($standby->reltool('reclaim', { shim => quota_for($standby, 0) }), 0);
    $standby->start->poll('SELECT count(*) = 18 FROM t');
    is($standby->psql('SELECT pg_is_in_recovery()'), 't', 'it replays all, on both timelines');
    $standby->destroy;
};

subtest 'damaged WAL stops rescue before recovery' => sub {
    burn_wal($work->reset_to($cluster)->start, 2)->psql('INSERT INTO t VALUES (DEFAULT);' x 20);
    my ($file, $offset) = split /[|]/,
      $work->psql('SELECT * FROM pg_walfile_name_offset(pg_current_wal_lsn())');
    my @names = grep { $_ le $file } segments($work->crash);
    for my $place ([ $names[-2], 70 ], [ $file, $offset - 1000 ]) {
        my ($path, $at) = ($work->path("pg_wal/$place->[0]"), $place->[1]);
        my $bytes = read_bytes($path, $at, 16);
        write_bytes($path, $at, 'damage, damage!!');
        my $run = $work->reltool('rescue', '--no-sync');
        exits($run, 4);
        like($run->{stderr}, qr/damaged at .* goes on/, '... and says where');
        write_bytes($path, $at, $bytes);
    }
    exits($work->reltool(qw(rescue --no-sync --bindir=/nowhere)), 4, 'so does a missing server');

    $work->configure(max_slot_wal_keep_size => '1MB') if $work->major > 12;
    exits($work->reltool(qw(rescue --no-sync)), 0, 'whole again, it is recovered');
    is(rows($work->start), 36,                                                '... with every row');
    is($work->psql('SELECT count(restart_lsn) FROM pg_replication_slots'), 1, '... and its slot');
};

subtest 'a record that an earlier crash cut short is no damage' => sub {
    plan skip_all => 'early releases of 12 and 13 do not mark it' if $work->major < 14;
    $work->reset_to($cluster)
      ->start->psql(q{SELECT pg_logical_emit_message(true, 'x', repeat('x', 1500000))});
    my $newest = $work->psql('SELECT pg_walfile_name(pg_current_wal_lsn())');
    unlink $work->crash->path("pg_wal/$newest");
    my $control = read_file($work->path('global/pg_control'));
    $work->start->psql('INSERT INTO t VALUES (DEFAULT)');
    ok(unpack('x2 S', read_file($work->crash->path("pg_wal/$newest"))) & 8, 'it was written over');
    write_file($work->path('global/pg_control'), $control);
    exits($work->reltool(qw(rescue --no-sync)), 0);
    is(rows($work->start), 15, 'what follows it is replayed');
};

subtest 'the server\'s own links are followed' => sub {
    my $space     = $work->reset_to($cluster)->start->create_tablespace('s');
    my ($version) = glob "$space/PG_*";
    my @files = (make_dir("$version/pgsql_tmp") . '/pgsql_tmp1.1', $work->dir . '/wal/xlogtemp.1');
    rename $work->crash->path('pg_wal'), $work->dir . '/wal';
    symlink $work->dir . '/wal', $work->path('pg_wal');
    write_file($_, 'x') for @files;
    exits($work->reltool(qw(rescue --no-sync)), 0);
    is_deeply([ grep { -e } @files ], [], 'into a tablespace and to pg_wal');
};

subtest '--keep-wal holds through recovery' => sub {
    remove_tree($work->reset_to($cluster)->path('pg_replslot/gone'));
    my ($oldest) = segments($work);
    exits($work->reltool(qw(rescue --keep-wal --keep-unlogged)), 4, 'recovery would empty a table');
    exits($work->reltool(qw(rescue --no-sync --keep-wal)), 0);
    is((segments($work))[0], $oldest, 'the oldest segment is still there');
};

subtest 'died shutting down, and the configuration is lost' => sub {
    remove_tree($work->reset_to($cluster)->path('pg_replslot/gone'));
    $work->configure($keep => 100)->start->psql('INSERT INTO t VALUES (DEFAULT)');
    chmod oct 400, $work->path('pg_xact/0000');
    is($work->stop->controldata->{'Database cluster state'}, 'shutting down',
        'it is in that state');
    chmod oct 600, $work->path('pg_xact/0000');
    my ($oldest) = segments($work);
    my $settings = read_file($work->path('postgresql.conf'));
    write_file($work->path('postgresql.conf'), q{});
    my $run = $work->reltool(qw(rescue --no-sync), { shim => { fs_type => 'zfs' } });
    exits($run, 0);
    like($run->{stderr}, qr/what a snapshot still holds/, 'on ZFS it warns of snapshots');
    is((segments($work))[0], $oldest, 'no old WAL goes');
    write_file($work->path('postgresql.conf'), $settings);
    is(rows($work->start), 15, 'every row is there');
};

done_testing();
