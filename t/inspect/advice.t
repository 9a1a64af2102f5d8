# The advice of inspect and status, pasted into a shell, on clusters that are crashed, full,
# supervised or a standby.

use strict;
use warnings;

use File::Basename qw(dirname);
use FindBin;
use lib "$FindBin::Bin/../lib";
use Reltool::Doubt    qw(holds_in_doubt);
use Reltool::FullDisk qw(small_cluster disk_dir burn_wal segments rows);
use Reltool::Test;
use Reltool::Volume qw(need_volumes);
use Test::More;

need_volumes();

my $MEGABYTE = 1 << 20;

sub steps {
    my ($cluster, @options) = @_;
    return @{ $cluster->reltool_json('inspect', @options)->{json}{advice} };
}

sub step {
    my ($cluster, $topic) = @_;
    return (grep { $_->{topic} eq $topic } steps($cluster))[0];
}

sub paste {
    my ($command, $other_disk, %env) = @_;
    return run_command(
        [ 'sh', '-c', $command =~ s/^pg_reltool/tool_path()/er ],
        env => { OTHER_DISK => $other_disk // disk_dir(), %env }
    );
}

sub filled {
    my ($cluster) = @_;
    my $volume = Reltool::Volume->new(megabytes => 80);
    $cluster->move_to($volume);
    return $volume->fill(leave => 64 * 1024);
}

subtest 'a table made since the last checkpoint, then a crash' => sub {
    my $cluster = small_cluster();
    $cluster->psql('CHECKPOINT; CREATE TABLE fresh AS SELECT generate_series(1, 5000) i');
    my $path = $cluster->psql(q{SELECT pg_relation_filepath('fresh')});
    write_file(dirname($cluster->crash->path($path)) . '/99999', 'x');

    my $run = $cluster->reltool_json(qw(inspect -v));
    is_deeply([ map { $_->{path} =~ s{.*/}{}r } @{ $run->{json}{orphans} } ],
        [99_999], 'is no orphan');
    my ($file) = grep { $_->{path} eq $path } @{ $run->{json}{files} };
    is($file->{reason}, 'known to the WAL only: do not remove', '... but known to the WAL');
    like(
        $cluster->reltool(qw(inspect -t), $path)->{stdout},
        qr/WAL only: do not remove/,
        'also when asked for'
    );
    like(
        $cluster->reltool(qw(inspect -t fresh))->{stderr},
        qr/only the WAL may hold it/,
        'its name is not known yet'
    );
    exits(paste(step($cluster, 'rescue')->{action}), 0, 'the advice recovers it');
    is($cluster->start->psql('SELECT count(*) FROM fresh'), 5000, '... with its rows');
};

subtest 'a .ready file whose segment is gone' => sub {
    my $cluster = small_cluster(conf => { archive_mode => 'on', archive_command => 'false' });
    my ($first, $second) = segments(burn_wal($cluster, 3)->stop);
    ok(!step($cluster, 'archive_gap'), 'no gap while all are there');
    unlink $cluster->path("pg_wal/$first");
    like($cluster->reltool('inspect')->{stderr}, qr/gap: segment $first waits/, 'the gap is named');
    unlink $cluster->path("pg_wal/$second");
    like(
        $cluster->reltool('inspect')->{stderr},
        qr/2 segments, from $first to $second/,
        '... from end to end'
    );
    like(step($cluster, 'archive_gap')->{action}, qr/new base backup/, '... with the next step');
};

subtest 'full and crashed, with two slots, a failing archiver and a supervisor' => sub {
    my $cluster = small_cluster(conf => { archive_mode => 'on', archive_command => 'false' });
    $cluster->psql("SELECT pg_create_physical_replication_slot('$_', true)") for qw(one two);
    burn_wal($cluster, 8)->psql('CHECKPOINT');
    write_file($cluster->crash->path('patroni.dynamic.json'), '{}');
    my $volume = filled($cluster);

    my @steps = steps($cluster);
    is($steps[0]{topic}, 'supervisor', 'the supervisor comes first');
    is_deeply([ grep { $_->{kind} eq 'sql' } @steps ], [], 'no SQL is advised');
    my $step = step($cluster, 'slot');
    like(
        $step->{action},
        qr/--spool-wal=\S+ --drop-slot=one --drop-slot=two /,
        'all holders go together'
    );
    isnt(paste($step->{action}, q{})->{exit}, 0, 'without another disk the command does not run');
    exits(paste($step->{action}), 2, 'with one it does, and leaves a spool');
    cmp_ok($volume->free_bytes, '>=', $step->{bytes} - $MEGABYTE, '... and frees what it said');
    is(rows($cluster->start), 8, '... and the server starts');
    $cluster->stop;
    $volume->destroy;
};

subtest 'full and crashed, with nothing to give up' => sub {
    my $cluster = burn_wal(small_cluster(), 3)->crash;
    my $volume  = filled($cluster);
    is((steps($cluster))[0]{topic}, 'rescue', 'rescue comes first');
    exits(paste(step($cluster, 'borrow')->{action}), 0, 'and works with a borrowed disk too');
    is(rows($cluster->start), 3, '... so that the server starts');
    $cluster->stop;
    $volume->destroy;
};

subtest 'full, with nothing bloated' => sub {
    my $source = small_cluster();
    $source->psql(<<~'SQL');
        CREATE TABLE notes AS SELECT g AS id, repeat(md5(g::text), 8) AS body FROM generate_series(1, 15000) g;
        CREATE INDEX notes_body ON notes (body);
        SQL
    ok(!step($source->stop, 'drop'), 'with room, nothing is to be dropped');
    exits($source->reltool(qw(compact --all --no-sync --wal=skip)), 0, 'compact');
    exits($source->reltool(qw(reclaim --no-sync)),                  0, 'reclaim');

    my $cluster = $source->copy;
    my $volume  = filled($cluster);
    $cluster->reltool('reclaim');
    $volume->fill(leave => 64 * 1024);
    ok(step($cluster, 'move_wal'), 'without, the WAL can be moved');
    my $drop = (steps($cluster, '--scan'))[-1];
    is($drop->{topic}, 'drop', 'and the last resort is to drop something');
    my $state = $cluster->fingerprint;
    isnt(paste($drop->{action}, undef, DATABASE => 'postgres')->{exit}, 0, 'the line alone fails');
    is_deeply($cluster->fingerprint, $state, '... and changes nothing');
    exits(paste($drop->{action}, undef, DATABASE => 'postgres', SPARE => 'notes_body'),
        0, 'with an index named, it makes room to work');
    is($cluster->start->psql(q{SELECT count(*), to_regclass('notes_body') FROM notes}),
        '15000|', '... and the rows stay');

    $cluster->psql('CHECKPOINT');
    $cluster->crash->reltool('reclaim');
    $volume->fill(leave => 64 * 1024);
    $cluster->reltool('reclaim');
    $volume->fill(leave => 64 * 1024);
    ok(step($cluster, 'drop'), 'after a crash, that is advised too');
    my $move = step($cluster, 'move_wal');
    like($move->{action}, qr/ rescue --move-wal=/, 'and so is moving the WAL for good');
    exits(paste($move->{action}), 0, 'which recovers it');
    is($cluster->start->psql('SELECT count(*) FROM notes'), 15_000, '... so that the server starts');
    $cluster->stop;
    $volume->destroy;
};

subtest 'a full pg_wal that is a mount point' => sub {
    my $cluster = small_cluster()->stop;
    my ($wal, $aside) = ($cluster->path('pg_wal'), $cluster->dir . '/aside');
    rename $wal, $aside or BAIL_OUT("rename: $!");
    my $volume = Reltool::Volume->new(megabytes => 20, dir => make_dir($wal));
    run_or_die([ 'cp', '-a', "$aside/.", $wal ]);
    $volume->fill;
    like(
        $cluster->reltool('reclaim', '--move-wal=' . disk_dir() . '/wal')->{stderr},
        qr/is a mount point/,
        'cannot be moved'
    );
    is_deeply([ grep { $_->{topic} =~ /move_wal|drop/ } steps($cluster) ],
        [], 'so that is not advised, and neither is dropping a table on another volume');
    $volume->destroy;
};

subtest 'a full standby' => sub {
    my $primary = small_cluster();
    $primary->psql('INSERT INTO t SELECT generate_series(1, 20000); DELETE FROM t');
    my $standby = $primary->standby->start;
    $primary->wait_for_replay($standby);
    my $volume = filled($standby->stop);
    is_deeply(
        [
            grep { $_->{action} =~ /pg_reltool (?:vacuum|truncate|compact|rescue)/ }
              steps($standby, '--scan')
        ],
        [],
        'nothing is advised that a standby refuses'
    );
    my $step = step($standby, 'move_wal');
    exits(paste($step->{action}), 0, 'its WAL can be moved');
    cmp_ok($volume->free_bytes, '>=', $step->{bytes} - $MEGABYTE, '... which frees what was said');
    $primary->psql('INSERT INTO t VALUES (DEFAULT)');
    $primary->wait_for_replay($standby->start);
    is(rows($standby), 1, '... and it follows again');
    $_->stop for $standby, $primary;
    $volume->destroy;
};

subtest q{large files that are not the cluster's} => sub {
    my $cluster = small_cluster()->stop;
    my $volume  = Reltool::Volume->new(megabytes => 80);
    my $top     = $volume->dir;
    $cluster->move_to($volume);
    make_dir("$top/$_") for qw(dumps neighbour neighbour/base space space/PG_16_1 archive repository);
    my %megabytes = (
        $cluster->path('core.123')    => 4,
        "$top/dumps/it's \$(big).sql" => 3,
        $cluster->path('server.log')  => 2,
    );
    write_file($_,        'x' x ($megabytes{$_} * $MEGABYTE)) for keys %megabytes;

    # Large enough to be among the five that are named.
    write_file("$top/$_", 'x' x (2.5 * $MEGABYTE))
      for
      qw(neighbour/PG_VERSION neighbour/base/1 space/PG_16_1/1 repository/backup.info linked archive/000000010000000000000001);
    write_file($cluster->path('global/ptrack.map'), 'x' x $MEGABYTE);
    symlink "$top/linked", $cluster->path('extension.data') or BAIL_OUT("symlink: $!");

    my $found = sub { @{ $cluster->reltool_json('inspect')->{json}{foreign_files} } };
    is(scalar $found->(), 2, 'with room, only those in the data directory are named');
    $volume->fill;
    my @files = grep { $_->{path} !~ /filler/ } $found->();
    is_deeply(
        [ map { [ @{$_}{qw(path bytes)} ] } @files ],
        [
            map  { [ $_, $megabytes{$_} * $MEGABYTE ] }
            sort { $megabytes{$b} <=> $megabytes{$a} } keys %megabytes
        ],
        'on a full volume all are, largest first, and none of any cluster'
    );
    like(
        $cluster->reltool('inspect')->{stdout},
        qr/free inodes.*mv -i /s,
        'the overview has the command'
    );
    holds_in_doubt(
        'neither a backup nor what a link leads to is named',
        'backup[.]info|extension[.]data',
        sub { $cluster->reltool_json(qw(inspect -j1), { shim => $_[0] }) },
        sub { !grep { $_->{path} =~ m{/(?:repository/|linked$)} } @{ $_[0]{json}{foreign_files} } }
    );
    my $other = scratch_dir('other');
    exits(paste($_->{command}, $other), 0, 'which moves the file') for @files;
    is($volume->free_bytes, 9 * $MEGABYTE, 'and frees its bytes');
    ok(-e "$other/it's \$(big).sql", '... under its own name');
    $volume->destroy;
};

subtest 'a fenced cluster under a supervisor' => sub {
    my $cluster = small_cluster()->stop;
    unlike($cluster->reltool('status')->{stdout}, qr/may start/, 'status promises no start');
    write_file($cluster->path('patroni.dynamic.json'), '{}');
    for my $command (qw(status inspect)) {
        write_file($cluster->path('PG_VERSION'), '0-u');
        my ($advice) = $cluster->reltool($command)->{stdout} =~ /(pg_reltool resume [^"\n]*)/;
        exits(paste($advice),              0, "the advice of $command lifts the fence");
        exits($cluster->reltool('status'), 0, '... as status agrees');
    }
};

done_testing;
