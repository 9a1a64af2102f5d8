# rescue takes a server from PANIC to running on volumes that are really full.

use strict;
use warnings;

use FindBin;
use lib "$FindBin::Bin/../lib";
use Reltool::FullDisk qw(cluster_on update_until_panic disk_dir paths_with segments steps_of drop_failed_extensions);
use Reltool::Test;
use Reltool::Volume qw(need_volumes file_systems);
use Test::More;

need_volumes();

my $MEGABYTE = 1 << 20;
my @servers  = all_servers();

sub comes_back {
    my ($cluster, $sum, %start) = @_;
    local $Test::Builder::Level = $Test::Builder::Level + 1;    ## no critic (ProhibitPackageVars)
    is($cluster->start(%start)->psql('SELECT sum(n) FROM t'), $sum, 'the server has every commit');
    is_deeply([ grep { -l } glob $cluster->path('{pg_wal,base/*/*}') ], [], 'no link is left');
    my $copy = $cluster->stop->copy;
    drop_failed_extensions($copy);
    is_deeply([ judge($copy, undef, in_place => 1, catalogs => 0, databases => ['postgres']) ],
        [], 'it passes the judge');
    return $copy->destroy;
}

sub plain_panic {
    my ($type, $server) = @_;
    my ($cluster, $volume) = cluster_on($type, server => $server, wal_segsize => 16, free => $type eq 'btrfs' ? 104 : 72);
    my $sum = update_until_panic($cluster->start);
    $volume->fill;

    my $before = $cluster->fingerprint;
    my $dry    = $cluster->reltool_json(qw(rescue --dry-run));
    is_deeply($cluster->fingerprint, $before, 'a dry run changes nothing');
    my $run = $cluster->reltool_json('rescue');
    exits($run, $type eq 'btrfs' ? 4 : 0);
    is($dry->{exit}, $run->{exit}, '... as the dry run said');
    if ($type eq 'btrfs') {
        like($run->{stderr}, qr/MB more must be freed on "\Q@{[ $volume->dir ]}\E" for recovery/,
            'it says how much replay needs');
        is_deeply($run->{json}{hint_options}, ['--borrow=DIR'], '... and what supplies that');
        my $borrowed = disk_dir();
        exits($cluster->reltool('rescue', "--borrow=$borrowed/new", '--dry-run'), 0, 'a dry run with it');
        exits($run = $cluster->reltool_json('rescue', "--borrow=$borrowed/new"), 0);
        is_deeply([ glob "$borrowed/new/*" ], [], 'the disk is given back');
    }
    my ($figures) = @{ $run->{json}{volumes} };
    is($figures->{mount_point}, $volume->dir, 'the figures name their volume');
    cmp_ok(abs($figures->{free_bytes_after} - $volume->free_bytes), '<', 2 * $MEGABYTE, '... and are true');
    cmp_ok($volume->free_bytes, '>=', 32 * $MEGABYTE, 'there is room for two segments');
    comes_back($cluster, $sum);
    return $volume->destroy;
}

my $turn = 0;
for my $type (file_systems()) {
    for my $server ($ENV{RELTOOL_THOROUGH} ? @servers : $servers[ -1 - 2 * $turn++ % @servers ]) {
        subtest "a table fills $type, on " . $server->major, \&plain_panic, $type, $server;
    }
}

for my $type (file_systems('xfs')) {
    subtest 'two spare segments, and no other room' => sub {
        my ($cluster, $volume) = cluster_on($type, wal_segsize => 16, free => 80);
        $cluster->start->psql('UPDATE t SET n = 1; SELECT pg_switch_wal(); CHECKPOINT;' x 2);
        $cluster->psql('UPDATE t SET n = 2 WHERE id <= 100');
        $cluster->crash;
        unlink glob $cluster->path('{global,base/*}/pg_internal.init');
        my $next = (segments($cluster))[-1] =~ s/(..)$/sprintf '%02X', 1 + hex $1/er;
        write_file($cluster->path("pg_wal/$next"), "\0" x (16 * $MEGABYTE));
        $volume->fill;

        my $run = $cluster->reltool_json('rescue');
        exits($run, 0);
        is(scalar paths_with($run, 'remove', 'future_wal'),     1, 'one spare paid for that');
        is(scalar paths_with($run, 'remove', 'free_space_map'), 0, '... and nothing dearer');
        comes_back($cluster, 20_100);
        $volume->destroy;
    };
}

subtest 'VACUUM FULL fills the disk' => sub {
    my ($cluster, $volume) =
      cluster_on('tmpfs', free => 12, sql => 'CREATE TABLE big AS SELECT t.* FROM t, generate_series(1, 4)');
    my @files = glob $cluster->path('base/*/[1-9]*');
    like($cluster->start->try_psql('VACUUM FULL big')->{stderr}, qr/No space left|Check free disk space/, 'it fails');
    my $sum = update_until_panic($cluster);
    $volume->fill;

    my $run = $cluster->reltool_json(qw(rescue --orphans));
    exits($run, 0);
    is_deeply([ grep { !/_(?:fsm|vm)$/ } glob $cluster->path('base/*/[1-9]*') ],
        [ grep { !/_(?:fsm|vm)$/ } @files ], 'the copy is gone, and nothing else');
    comes_back($cluster, $sum);
    $volume->destroy;
};

sub rolled_back_table {
    my ($server) = @_;
    my ($cluster, $volume) = cluster_on('tmpfs', server => $server, free => 100);
    $cluster->start->psql(<<~'SQL');
        BEGIN; CREATE TABLE never AS SELECT t.* FROM t, generate_series(1, 3); ROLLBACK;
        BEGIN; SAVEPOINT s; CREATE TABLE nested AS SELECT * FROM t WHERE id <= 5000; COMMIT;
        BEGIN; CREATE TABLE retried (LIKE t); SAVEPOINT s; INSERT INTO retried SELECT * FROM t LIMIT 1;
            ROLLBACK TO s; INSERT INTO retried SELECT t.* FROM t, generate_series(1, 4); COMMIT;
        BEGIN; CREATE TABLE prepared AS SELECT t.* FROM t, generate_series(1, 4); PREPARE TRANSACTION 'p';
        UPDATE t SET n = 1 WHERE id = 1;
        SQL
    $cluster->crash;
    $volume->fill(leave => $MEGABYTE);
    my $scratch = scratch_dir();
    my $run     = $cluster->reltool_json('rescue', { env => { TMPDIR => $scratch } });
    exits($run, 0);
    like(steps_of($run), qr/Sending up to .* to "\Q$scratch\E/, 'its replay goes to scratch space');
    is_deeply([ glob "$scratch/*" ], [], '... which is removed');
    is($cluster->start->psql(<<~'SQL'), "5000\n80000\n80000", 'those that commit are whole');
        COMMIT PREPARED 'p';
        SELECT count(*) FROM nested; SELECT count(*) FROM retried; SELECT count(*) FROM prepared;
        DROP TABLE retried, prepared;
        SQL
    comes_back($cluster->stop, 1);
    return $volume->destroy;
}

subtest 'a table that was rolled back, on ' . $_->major, \&rolled_back_table, $_
  for grep { $_->major <= 13 || $_ == $servers[-1] } @servers;

# The WAL does not show that this table is doomed, so replay really runs out of room.
sub hanging_server {
    my ($server) = @_;
    my ($cluster, $volume) = cluster_on('tmpfs', server => $server, free => 40);
    $cluster->start->psql('CREATE TABLE late AS SELECT t.* FROM t, generate_series(1, 3)');
    my $file = $cluster->relation_path('late');
    $cluster->crash;

    # A file without blocks, as a copy that keeps holes makes it, looks as if it needed no room.
    my $size = -s $file;
    truncate $file, 0;
    truncate $file, $size;
    $volume->fill(leave => $MEGABYTE / 2);
    my $run = $cluster->reltool_json(qw(rescue --server-option=shared_buffers=1MB));
    exits($run, 4, 'rescue ends, though the server runs out of room');
    like($run->{stderr}, qr/ran out of room.*--borrow=DIR/s, '... and names the way on');
    exits($cluster->reltool('rescue', '--borrow=' . disk_dir()), 0);
    unlink glob $volume->filler_dir . '/*';    # with checksums, the first read logs every page
    is($cluster->start->psql('SELECT count(*) FROM late'), 60_000, 'which works');
    $cluster->stop;
    return $volume->destroy;
}

subtest 'replay runs out of room, on ' . $servers[0]->major, \&hanging_server, $servers[0];

for my $type (file_systems('btrfs')) {
    subtest 'a failing archiver on btrfs' => sub {
        my ($cluster, $volume) = cluster_on($type, free => 30,
            conf => { archive_mode => 'on', archive_command => 'false' });
        $cluster->start->psql('UPDATE t SET n = 1; UPDATE t SET n = 0; CHECKPOINT');
        $cluster->psql('UPDATE t SET n = 1 WHERE id = 1');
        $cluster->crash;
        $volume->fill;
        exits($cluster->reltool('rescue', '--spool-wal=' . disk_dir()), 2);
        comes_back($cluster, 1);
        $volume->destroy;
    };
}

for my $type (file_systems('ext4')) {
    subtest 'no inode' => sub {
        my ($cluster, $volume) = cluster_on($type, free => 200, inodes => 2000);
        $cluster->start->psql('UPDATE t SET n = 1 WHERE id <= 10');
        $cluster->crash;
        $volume->fill_inodes;
        my $run = $cluster->reltool_json('rescue');
        exits($run, 0);
        is($run->{json}{volumes}[0]{free_inodes_before}, 0, 'the report counts inodes');
        comes_back($cluster, 10);

        unlink glob $cluster->path('{global,base/*}/{pg_internal.init,*_fsm}');
        $volume->fill_inodes;
        $run = $cluster->reltool_json('rescue');
        exits($run, 4, 'with none to be had');
        like($run->{stderr}, qr/error: \d+ inodes more must be freed/, '... it names inodes');
        $volume->destroy;
    };
}

subtest 'a configuration that went with its container' => sub {
    my ($cluster, $volume) = cluster_on('tmpfs', free => 30);
    my $outside = make_dir($cluster->dir . '/etc') . '/postgresql.conf';
    my $text    = read_file($cluster->path('postgresql.conf')) . "max_replication_slots = 20\n";
    unlink $cluster->path('postgresql.conf');
    write_file($outside, $text);
    my %start = (conf => { config_file => $outside });
    $cluster->start(%start)
      ->psql(q{SELECT pg_create_physical_replication_slot('s' || i) FROM generate_series(1, 15) i;}
          . 'UPDATE t SET n = 1');
    $cluster->crash;
    $volume->fill(leave => 3 * $MEGABYTE);
    my @segments = segments($cluster);

    unlink $outside;
    exits($cluster->reltool('rescue'), 0);
    is($cluster->controldata->{'Database cluster state'}, 'shut down', 'it is recovered');
    is_deeply([ grep { !-e $cluster->path("pg_wal/$_") } @segments[ 0 .. 3 ] ], [], 'the WAL is kept');

    write_file($outside, $text);
    my $run = $cluster->reltool_json('rescue');
    exits($run, 0, 'with the configuration back');
    my ($line) = map { /with: (.*pg_ctl .*)/ } @{ $run->{json}{next_steps} };
    exits(run_command([ 'sh', '-c', "$line >/dev/null 2>&1" ]), 0, 'the command that it prints works');
    is($cluster->psql('SELECT sum(n), (SELECT count(*) FROM pg_replication_slots) FROM t'),
        '20000|15', '... with the rows and the slots');
    run_or_die([ $cluster->bin('pg_ctl'), '-D', $cluster->datadir, 'stop' ]);
    $volume->destroy;
};

done_testing();
