# What rescue offers where recovery alone leaves too little room, on volumes that are really full.

use strict;
use warnings;

use File::Path qw(remove_tree);
use FindBin;
use lib "$FindBin::Bin/../lib";
use Reltool::FullDisk qw(cluster_on small_cluster burn_wal disk_dir split_off);
use Reltool::Shim qw(tree_bytes);
use Reltool::Test;
use Reltool::Volume qw(need_volumes file_systems);
use Test::More;

need_volumes();
plan skip_all => 'a second disk needs ext4' if !file_systems('ext4');

my $MEGABYTE = 1 << 20;

subtest 'a full tablespace' => sub {
    my $cluster = small_cluster();
    $cluster->create_tablespace($_) for qw(large small);
    $cluster->psql(<<~'SQL');
        CREATE TABLE big TABLESPACE large AS SELECT i, repeat('x', 500) FROM generate_series(1, 20000) i;
        CREATE TABLE spared TABLESPACE large AS SELECT * FROM big;
        CREATE TABLE little TABLESPACE small AS SELECT * FROM big WHERE i <= 2000;
        DELETE FROM big WHERE i % 10 > 1;
        DELETE FROM spared WHERE i % 10 > 0;
        DELETE FROM little WHERE i % 10 > 0;
        SQL
    my %size   = map { $_ => -s $cluster->relation_path($_) } qw(spared little);
    $cluster->stop;
    my @links  = glob $cluster->path('pg_tblspc/*');
    my ($large, $small) =
      map { split_off(shift @links, Reltool::Volume->new(megabytes => $_))->fill } 30, 4;

    my @rescue = qw(rescue --target-free=5MB -T spared);
    exits($cluster->reltool(@rescue, '--dry-run'), 0, 'a dry run');
    my $run = $cluster->reltool_json(@rescue);
    exits($run, 0);
    cmp_ok($large->free_bytes, '>=', 5 * $MEGABYTE, 'the room is freed on that volume');
    is(-s $cluster->relation_path($_), $size{$_}, "$_ is left alone") for sort keys %size;
    my ($figures) = grep { $_->{mount_point} eq $small->dir } @{ $run->{json}{volumes} };
    is($figures->{free_bytes_after}, 0, 'a volume that is smaller than the target is only reported');
    like($run->{stderr}, qr/only 0 bytes is free on "\Q@{[ $small->dir ]}\E"/, '... with a warning');

    @rescue = qw(rescue --target-free=25MB -T spared);
    exits($cluster->reltool(@rescue, '--dry-run'), 2, 'a dry run foresees a target out of reach');
    like($cluster->reltool(@rescue)->{stderr}, qr/freed on "\Q@{[ $large->dir ]}\E" to reach/,
        '... and the run names the volume');
    is($cluster->start->psql('SELECT count(*) FROM big'), 4000, 'the rows are there');
    $cluster->destroy;
};

subtest 'a target that is missed only once the last segment has its blocks' => sub {
    my ($cluster, $volume) = cluster_on('tmpfs', free => 20,
        sql => 'CREATE TABLE b AS SELECT t.* FROM t, generate_series(1, 4); DELETE FROM b WHERE id % 9 > 0');
    $cluster->start->psql('SELECT pg_switch_wal()');
    my $segment = $cluster->path('pg_wal/' . $cluster->psql('SELECT pg_walfile_name(pg_current_wal_insert_lsn())'));
    $cluster->stop->reltool('reclaim');
    truncate $segment, $_ or die "truncate: $!\n" for 65_536, $MEGABYTE;
    $volume->fill(leave => 8.25 * $MEGABYTE);
    exits($cluster->reltool(qw(rescue --target-free=8MB)), 0);
    cmp_ok($volume->free_bytes, '>=', 8 * $MEGABYTE, 'a table gives the rest');
    $_->destroy for $volume, $cluster;
};

subtest 'the hint names --target-free where tables can shrink' => sub {
    my ($cluster, $volume) = cluster_on('tmpfs', free => 5,
        sql => 'CREATE TABLE b AS SELECT t.* FROM t, generate_series(1, 4); DELETE FROM b WHERE id % 9 > 0');
    $cluster->reltool(qw(rescue --target-free=1GB -T *));
    unlink((glob $cluster->path('pg_wal/0*'))[ -2, -1 ]);
    $volume->fill(leave => 3 * $MEGABYTE / 2);
    my $run = $cluster->reltool_json('rescue');
    exits($run, 2);
    like("@{ $run->{json}{hint_options} }", qr/\A--target-free=\d+MB\z/, 'and nothing else');
    is_deeply($cluster->reltool_json(qw(rescue --target-free=1MB))->{json}{hint_options},
        $run->{json}{hint_options}, 'also where a lower target is met');
    exits($cluster->reltool('rescue', @{ $run->{json}{hint_options} }), 0, 'which is enough');
    $volume->destroy;
};

subtest 'the hint names --move-wal for a target only if that reaches it' => sub {
    my ($cluster, $volume) = cluster_on('tmpfs', free => 5);
    exits($cluster->reltool('rescue'), 0);
    my $wal     = tree_bytes($cluster->path('pg_wal'));
    my $rescue  = sub { return ('rescue', '--target-free=' . ($volume->free_bytes + $_[0]) . 'B') };
    my $options = sub { $cluster->reltool_json($rescue->(@_))->{json}{hint_options} };

    is_deeply($options->($wal + 3 * $MEGABYTE), [], 'not beyond the size of the WAL');
    is_deeply($options->($MEGABYTE / 2), ['--move-wal=DIR'], 'but within it');
    exits($cluster->reltool($rescue->($MEGABYTE / 2), '--move-wal=' . disk_dir()), 0, 'which works');
    $volume->destroy;
};

subtest 'a standby that is full of WAL still to replay' => sub {
    my $primary = small_cluster();
    my $volume  = Reltool::Volume->new(megabytes => 60);
    my $standby = $primary->standby(slot => 'standby')->move_to($volume)->start;
    $standby->psql('SELECT pg_wal_replay_pause()');
    $volume->fill(leave => 5 * $MEGABYTE);
    burn_wal($primary, 8);
    wait_until('the volume to fill', sub { $standby->log_text =~ /No space left/ });
    $standby->crash;
    $volume->fill;

    my $run = $standby->reltool_json('rescue');
    exits($run, 2);
    like($run->{stderr}, qr/has yet to replay/, 'it says what holds the room');
    is_deeply($run->{json}{hint_options}, ['--move-wal=DIR'], '... and names the way out');

    my $target = disk_dir();
    exits($standby->reltool('rescue', "--move-wal=$target"), 2);
    is(readlink $standby->path('pg_wal'), $target, 'pg_wal is a link');
    exits($standby->reltool('reclaim', "--move-wal=$target"), 0, 'the same again does no harm');
    $primary->wait_for_replay($standby->start);
    is($standby->psql('SELECT pg_is_in_recovery(), count(*) FROM t'), 't|8', 'the standby follows');
    $_->destroy for $standby, $primary, $volume;
};

subtest 'where the WAL may not go' => sub {
    my ($cluster, $volume) = cluster_on('ext4', free => 50);
    my $before   = $cluster->fingerprint;
    my $occupied = disk_dir();
    write_file(make_dir("$occupied/pg_wal") . '/000000010000000000000001', 'of another cluster');
    my %refused = (
        Reltool::Volume->new(megabytes => 100)->dir => qr/kept in memory/,
        $volume->dir . '/wal'                       => qr/volume that has the WAL now/,
        $cluster->path('wal')                       => qr/must not lie within the cluster/,
        $occupied                                   => qr/is not empty/,
        Reltool::Volume->new(type => 'ext4', megabytes => 8)->fill->dir => qr/does not fit/,
    );
    for my $directory (sort keys %refused) {
        my $run = $cluster->reltool('rescue', "--move-wal=$directory");
        like("$run->{exit} $run->{stderr}", qr/\A1 .*$refused{$directory}/s, "$refused{$directory}");
    }
    is_deeply($cluster->fingerprint, $before, 'nothing has changed');

    my $used = disk_dir();
    write_file("$used/other", q{});
    exits($cluster->reltool('reclaim', "--move-wal=$used"), 0);
    is(readlink $cluster->path('pg_wal'), "$used/pg_wal", 'beside other files, it gets a directory');
    is($cluster->start->psql('SELECT count(*) FROM t'), 20_000, 'the server starts');
    $cluster->stop;
    $volume->destroy;
};

subtest 'two slots hold the same WAL' => sub {
    my $cluster = small_cluster();
    $cluster->psql("SELECT pg_create_physical_replication_slot('$_', true)") for qw(one two);
    burn_wal($cluster, 3)->stop;
    my $before = $cluster->fingerprint;
    for my $command (qw(reclaim rescue)) {
        my $run = $cluster->reltool($command, '--drop-slot=one');
        exits($run, 1, "$command refuses to drop one");
        like($run->{stderr}, qr/--drop-slot=two/, '... and names the other');
    }
    is_deeply($cluster->fingerprint, $before, 'nothing has changed');
    cmp_ok($cluster->reltool_json(qw(rescue --drop-slot=one --drop-slot=two))->{json}{bytes_freed},
        '>=', 3 * $MEGABYTE, 'together they free it');
    $cluster->destroy;
};

subtest 'the archiver holds what a slot holds' => sub {
    my $cluster = small_cluster(conf => { archive_mode => 'on', archive_command => 'false' });
    $cluster->psql(q{SELECT pg_create_physical_replication_slot('one', true)});
    my $run = burn_wal($cluster, 3)->crash->reltool(qw(reclaim --drop-slot=one));
    like("$run->{exit} $run->{stderr}", qr/\A1 .*add --spool-wal=DIR/s, 'the slot is not given up for nothing');
    $cluster->destroy;
};

subtest 'pg_wal is a full mount point, and the archiver fails' => sub {
    my $cluster = small_cluster(archive => 1, conf => { max_wal_size => '1GB' });
    my $command = $cluster->psql('SHOW archive_command');
    my $message = q{SELECT pg_logical_emit_message(true, 'x', repeat('x', 300000));};
    $cluster->stop->configure(archive_command => 'false');

    # What initdb has left may not fit into the volume.
    $cluster->remove_spare_segments;

    my $moved = $cluster->dir . '/wal';
    rename $cluster->path('pg_wal'), $moved or die "rename: $!\n";
    my $volume = Reltool::Volume->new(megabytes => 8, dir => make_dir($cluster->path('pg_wal')));
    run_or_die([ 'cp', '-R', "$moved/.", $volume->dir ]);
    burn_wal($cluster->start, 1)->psql("$message $message CHECKPOINT");
    my $redo = $cluster->psql('SELECT redo_wal_file FROM pg_control_checkpoint()');
    $cluster->try_psql("$message\n" x 50);
    wait_until('the server to die', sub { !$cluster->is_running });

    my $spool = disk_dir();
    $cluster->reltool('reclaim', "--spool-wal=$spool");
    $volume->fill;
    my $whole = read_file($cluster->path("pg_wal/$redo"));
    my $run   = $cluster->reltool_json('rescue');
    exits($run, 4);
    is_deeply($run->{json}{hint_options}, ['--spool-wal=DIR'], 'no loan is offered, since none can be made');
    exits($cluster->reltool('rescue', "--spool-wal=$spool", '--borrow=' . disk_dir()), 2);
    $cluster->configure(archive_command => $command);
    exits($cluster->reltool('unspool', $spool), 0);
    ok(read_file($cluster->archive_dir . "/$redo") eq $whole, 'the archive gets the redo segment whole');
    is($cluster->start->psql('SELECT count(*) FROM t'), 1, 'the server starts');
    $cluster->stop;
    $_->destroy for $volume, $cluster;
};

subtest 'a table that only the WAL knows is no orphan' => sub {
    my $cluster = small_cluster();
    $cluster->psql('CREATE TABLE new AS SELECT generate_series(1, 1000)');
    my $report = $cluster->crash->reltool_json(qw(rescue --dry-run))->{json};
    is_deeply([ grep { $_->{kind} eq 'orphan' } @{ $report->{files} } ], [], 'in a dry run');
    $cluster->destroy;
};

subtest 'the verdict is of the settings that a statement leaves' => sub {
    my $cluster = small_cluster()->stop;
    my $run     = $cluster->reltool('rescue', '--execute=ALTER SYSTEM SET wal_level = minimal');
    like("$run->{exit} $run->{stderr}", qr/\A4 .*wal_level/s, 'one that keeps the server from starting');
    exits($cluster->reltool('rescue', '--execute=ALTER SYSTEM RESET wal_level'), 0, 'one that mends that');
    $cluster->start->destroy;
};

subtest 'a rescue that is stopped with the WAL on loan' => sub {
    my ($cluster, $volume) = cluster_on('tmpfs', free => 30);
    $cluster->start->psql('CREATE TABLE u AS TABLE t; INSERT INTO u SELECT t.* FROM t, generate_series(1, 2)');
    my $file = $cluster->relation_path('u');
    $cluster->crash;
    truncate $file, 0 or die "truncate: $!\n";    # as if no write had reached the disk
    $volume->fill;

    my $borrowed = disk_dir();
    my $stop     = { signal_at => 1, signal => 'TERM', calls => ['unlink'], path => 'old_wal' };
    my $run      = $cluster->reltool('rescue', "--borrow=$borrowed", '--execute=DROP TABLE u', { shim => $stop });
    like($run->{stderr}, qr/--execute were not run/, 'says what it has not done');
    like($_->{stdout} . $_->{stderr}, qr/do not remove "\Q$borrowed/, 'the loan is told of')
      for $run, map { $cluster->reltool($_) } qw(status inspect);
    $volume->destroy;
};

sub statements {
    my ($server) = @_;
    my ($cluster, $volume) = cluster_on(
        'tmpfs',
        server  => $server,
        archive => 1,
        free    => 12,
        sql     => q{CREATE INDEX "wide one" ON t (pad, id, n); CREATE DATABASE "-spare";}
    );
    $cluster->configure(synchronous_standby_names => 'absent', archive_command => 'false');
    $cluster->start->psql('SET synchronous_commit = local; UPDATE t SET n = 1 WHERE id <= 10');
    $cluster->crash;
    $volume->fill;

    my @sql = (
        qq{DROP INDEX -- a comment\n"wide one"},
        'DROP DATABASE "-spare";',
        q{ALTER SYSTEM SET synchronous_standby_names = ''},
        'TRUNCATE absent', 'TRUNCATE t'
    );
    my $run = $cluster->reltool_json('rescue', map { "--execute=$_" } @sql);
    exits($run, 2, 'a statement that fails');
    is_deeply([ map { $_->{outcome} } @{ $run->{json}{statements} } ],
        [ 'done', 'done', 'done', 'failed', 'not run' ], '... ends the list');
    like($run->{stderr}, qr/relation "absent" does not exist/, '... and is reported');
    cmp_ok($volume->free_bytes, '>', 7 * $MEGABYTE, 'the others have freed their room');
    is($cluster->start->psql(<<~'SQL'), '10||3|', 'the server starts, with what they did');
        SELECT sum(n), to_regclass('"wide one"'), (SELECT count(*) FROM pg_database),
            current_setting('synchronous_standby_names') FROM t
        SQL
    $cluster->stop;
    return $volume->destroy;
}

my @servers = all_servers();
subtest '--execute on ' . $_->major, \&statements, $_
  for $ENV{RELTOOL_THOROUGH} || @servers < 3 ? @servers : @servers[ 0, -1 ];

subtest '--execute on a cluster that is shut down' => sub {
    my $cluster = small_cluster(group_access => 1);
    $cluster->psql('CREATE DATABASE app');
    $cluster->psql(<<~'SQL', db => 'app');
        CREATE UNLOGGED TABLE cache AS SELECT 1 i;
        CREATE TABLE old AS SELECT 1 i;
        CREATE FUNCTION audit() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN END';
        CREATE EVENT TRIGGER audit ON sql_drop EXECUTE FUNCTION audit();
        SQL
    my @rescue = ('rescue', '-d', 'app', '--execute=TRUNCATE old');
    my $run    = $cluster->stop->reltool(@rescue);
    exits($run, 1, 'is refused while an unlogged table has rows');
    like($run->{stderr}, qr/"public.cache".*--allow-unlogged-loss/s, '... naming it, and the option');

    $run = $cluster->reltool(@rescue, '--allow-unlogged-loss');
    exits($run, 0);
    like($run->{stderr}, qr/event triggers of database "app" did not fire/, 'it tells of triggers');
    is_deeply([ grep { ((stat)[2] & oct 777) != oct 640 } glob $cluster->path('base/*/[1-9]*') ],
        [], 'new files keep group access');
    is($cluster->start->psql('SELECT count(*), (TABLE cache) FROM old', db => 'app'),
        '0|1', 'the statement ran, and the unlogged row is there');
    exits($cluster->stop->reltool(qw(rescue -d app)), 1, '-d alone is refused');
    $cluster->destroy;
};

subtest 'statements that would not do what they seem to' => sub {
    my $cluster = small_cluster();
    $cluster->psql(<<~'SQL');
        CREATE TABLE u AS SELECT 1 i;
        BEGIN; INSERT INTO t VALUES (DEFAULT); PREPARE TRANSACTION 'forgotten';
        SQL
    $cluster->stop;
    my $kept;
    for my $case (
        [ 2, qr/leaves a transaction open/,    'BEGIN; DROP TABLE u' ],
        [ 1, qr/empty line after a semicolon/, "DROP TABLE u;\n\nDROP TABLE absent" ],
        [ 2, qr/ROLLBACK PREPARED/,            'TRUNCATE t' ],
        [ 2, qr/wrote to a relative path/, q{COPY u TO PROGRAM 'cat > u.copy'}, 'DROP TABLE u' ],
      )
    {
        my ($status, $message, @sql) = @{$case};
        my $run = $cluster->reltool('rescue', map { "--execute=$_" } @sql);
        ($kept) = $run->{stderr} =~ /temporary directory "([^"]+)"/;
        like("$run->{exit} $run->{stderr}", qr/\A$status .*$message/s, $sql[0] =~ s/\n/ /gr);
    }
    is(read_file("$kept/u.copy"),        "1\n", 'the file that was written is kept');
    is($cluster->start->psql('TABLE u'), 1,     'and the table is still there');
    remove_tree($kept);
    $cluster->destroy;
};

subtest 'a signal before the first step' => sub {
    my $cluster = small_cluster()->crash;
    my $run = $cluster->reltool('rescue', { shim => { signal_at => 1, signal => 'TERM' } });
    exits($run, 4, 'does not say that a crashed cluster can start');
    $cluster->destroy;
};

subtest 'large files that are not the cluster\'s' => sub {
    my ($cluster, $volume) = cluster_on('tmpfs', free => 12);
    my $dump = write_file($volume->dir . q{/last night's.dump}, 'x' x (11 * $MEGABYTE));
    my $run  = $cluster->reltool_json('rescue');
    my ($file) = grep { $_->{path} eq $dump } @{ $run->{json}{foreign_files} };
    ok($file && -e $dump, 'are named, and stay');
    my $other = disk_dir();
    run_or_die([ 'sh', '-c', $file->{command} =~ s/ \S+\z/ $other/r ]);
    ok(!-e $dump && -e "$other/last night's.dump", 'the command moves it');
    $volume->destroy;
};

subtest 'replay shows its progress' => sub {
    my $cluster = small_cluster();
    burn_wal($cluster, 3)->crash;
    like($cluster->reltool(qw(rescue --progress))->{stderr}, qr/replaying the WAL.*%/, 'in percent');
    $cluster->destroy;
};

subtest 'abbreviations of the last release' => sub {
    my $cluster = small_cluster()->stop;
    my $bindir  = $cluster->server->bindir;
    exits($cluster->reltool(qw(rescue -n --m=1MB --allow --al), "--b=$bindir"), 0, 'of rescue');
    exits($cluster->reltool(qw(reclaim -n --a)),                                0, 'of reclaim');
    exits($cluster->reltool(qw(vacuum -n --allow-)),                            0, 'of vacuum');
};

done_testing();
