# --estimate on clusters that are not at rest: it judges them as they will be after a clean stop.

use strict;
use warnings;

use Fcntl qw(LOCK_EX LOCK_NB);
use FindBin;
use lib "$FindBin::Bin/../lib";
use Reltool::Estimate qw(agrees_ok near_ok skips_of);
use Reltool::Test;
use Test::More;

my @TABLES = qw(plain open_delete prepared finished);
my @CHOSEN = map { ('-t', $_) } @TABLES;

my $cluster =
  Reltool::Cluster->new(conf => { autovacuum => 'off', max_prepared_transactions => 4 })->start;
$cluster->psql(<<~"SQL") for @TABLES, 'spoilt';
    CREATE TABLE $_ (id int PRIMARY KEY, filler char(200));
    INSERT INTO $_ SELECT g, '' FROM generate_series(1, 3000) g
    SQL
$cluster->relation_path($_) for qw(plain spoilt);

sub estimate {
    my ($of, @options) = @_;
    return $of->reltool_json(@options, '--estimate');
}

sub removed {
    my ($result, $table) = @_;
    return relation_in($result, $table)->{tuples_removed};
}

sub advises_checkpoint {
    my ($result) = @_;
    return scalar grep { /run CHECKPOINT/ } @{ $result->{json}{warnings} };
}

subtest 'pages that the server has not written' => sub {
    ok(advises_checkpoint(estimate($cluster, qw(compact --all))), 'new tables call for a checkpoint');
    $cluster->psql('CHECKPOINT');
    ok(!advises_checkpoint(estimate($cluster, qw(compact --all))), '... and then no more');
    $cluster->psql('UPDATE spoilt SET id = id WHERE id < 300');
    ok(advises_checkpoint(estimate($cluster, qw(compact -t spoilt))), 'so do changed rows');
    ok(!advises_checkpoint(estimate($cluster, qw(compact -t plain))), '... but only for their table');
};

# Each of these has its pages in the files, and ends, if at all, after the checkpoint.
my %session = map { $_ => $cluster->session } @TABLES;
$session{$_}->query("BEGIN; DELETE FROM $_ WHERE id % 3 <> 0") for @TABLES;
$cluster->psql('CHECKPOINT');
$session{plain}->query('COMMIT');
$session{finished}->query(q{PREPARE TRANSACTION 'finished'; COMMIT PREPARED 'finished'});

subtest 'transactions' => sub {
    my $result = estimate($cluster, vacuum => @CHOSEN);

    exits($result, 0, 'beside a running server');
    is($result->{json}{cluster}{state}, 'in production', '... as it says');
    is(removed($result, 'plain'),       2000, 'a commit that only the WAL has counts, past an older snapshot');
    is(removed($result, 'finished'),    2000, '... and so does a COMMIT PREPARED');
    is(removed($result, 'open_delete'), 0,    'the stop will abort a running transaction');
};

subtest 'it takes no lock, and opens nothing for writing' => sub {
    open my $directory, '<', $cluster->datadir or BAIL_OUT("open: $!");
    ok(flock($directory, LOCK_EX | LOCK_NB), 'another run holds the lock');
    exits(estimate($cluster, compact => @CHOSEN), 0, '... and is not in its way');
    close $directory or BAIL_OUT("close: $!");

    plan skip_all => 'no strace' if run_command([qw(sh -c), 'strace -o /dev/null true'])->{exit};
    my $trace = scratch_dir('trace') . '/calls';

    # LeakSanitizer cannot work under ptrace.
    my %traced = (wrapper => [ qw(strace -f -o), $trace ], env => { LSAN_OPTIONS => 'detect_leaks=0' });
    exits($cluster->reltool(compact => @CHOSEN, '--estimate', \%traced), 0, 'under strace');
    my @calls = split /\n/, read_file($trace);
    ok(scalar(grep { /pg_control.*O_RDONLY/ } @calls), 'the trace has its calls');
    is_deeply([ grep { /O_WRONLY|O_RDWR|O_CREAT|flock\(|F_SETLK|F_SETLEASE|unlink|rename|truncate\(/ } @calls ],
        [], '... and none that writes or locks');
};

subtest 'damage' => sub {
    my $file = $cluster->relation_path('spoilt');
    my $page = read_bytes($file, 8192, 8192);

    write_bytes($file, 8192 + 4096, 'torn');
    is_deeply(skips_of(estimate($cluster, qw(compact -t spoilt))),
        ['damage spoilt'], 'a bad page that the server is not writing is a skip');
    $cluster->psql(q{UPDATE spoilt SET filler = 'new' WHERE id = 2999});

    my $result = estimate($cluster, qw(compact -t spoilt));
    exits($result, 0, 'one of a table that it has changed may be torn');
    like("@{ $result->{json}{notes} }", qr/1 page was being written/, '... and is left out');
    write_bytes($file, 8192, $page);
};

subtest 'refusals' => sub {
    write_file($cluster->path('patroni.dynamic.json'), '{}');

    my $result = estimate($cluster, compact => @CHOSEN);
    exits($result, 1, 'a supervisor stays after the stop');
    like($result->{json}{error}{hint}, qr/--supervisor-paused/, '... with the hint of the run');
    cmp_ok($result->{json}{bytes_freed}, '>', 0, '... and the figures all the same');
    exits(estimate($cluster, compact => @CHOSEN, '--supervisor-paused'), 0, '... unless it is paused');
    unlink $cluster->path('patroni.dynamic.json') or BAIL_OUT("unlink: $!");

    exits(estimate($cluster, qw(vacuum -t no_such_table)), 1, 'a pattern that matches nothing');
};

subtest 'an unlogged table, which no checkpoint writes' => sub {
    $cluster->psql(<<~'SQL');
        CREATE UNLOGGED TABLE unlogged (id int);
        INSERT INTO unlogged SELECT generate_series(1, 10000);
        CREATE INDEX plain_hash ON plain USING hash (id);
        CHECKPOINT
        SQL
    is(estimate($cluster, $_, qw(-t unlogged))->{json}{bytes_freed}, 0, "$_ gains nothing from its blank pages")
      for qw(compact vacuum truncate);

    my @reindex = qw(compact -t plain --reindex);
    my $result  = estimate($cluster, @reindex);
    exits($result, 1, '--reindex would be refused for it');
    like($result->{json}{error}{hint}, qr/--allow-unlogged-loss/, '... with the hint of the run');
    push @reindex, '--allow-unlogged-loss';
    exits(estimate($cluster, @reindex), 0, '... unless its loss is allowed');
    like(estimate($cluster, @reindex, '--bindir=' . scratch_dir('empty'))->{json}{error}{message},
        qr/could not execute/, 'so it would for a missing binary');
    $cluster->psql('DROP TABLE unlogged; DROP INDEX plain_hash; CHECKPOINT');
};

subtest 'a TOAST table whose pages are wholly dead or alive' => sub {
    $cluster->psql(<<~'SQL');
        CREATE TABLE wide (id int, value text);
        ALTER TABLE wide ALTER value SET STORAGE EXTERNAL;
        INSERT INTO wide SELECT g, repeat(md5(g::text), 230) FROM generate_series(1, 1100) g;
        DELETE FROM wide WHERE id % 2 = 0;
        CHECKPOINT
        SQL
    my $relations = estimate($cluster, qw(compact -t wide))->{json}{relations};
    my ($toast) = grep { $_->{name} =~ /^pg_toast_\d+$/ } @{$relations};
    is($toast->{tuples_removed}, 550 * 4, 'is read whole, since half of it leaves the gain too rough');
    $cluster->psql('DROP TABLE wide; CHECKPOINT');
};

$session{prepared}->query(q{PREPARE TRANSACTION 'stays'});

subtest 'a prepared transaction, and a crash' => sub {
    my $running = estimate($cluster, compact => @CHOSEN);
    my $crashed = estimate($cluster->crash, compact => @CHOSEN);

    ok(scalar(grep { /prepared$/ } @{ skips_of($running) }), 'one that only the WAL has is in the way');
    like("@{ $crashed->{json}{warnings} }", qr/needs it recovered/, 'the crash is told of');

    my $run = $cluster->start->stop->copy->reltool_json(compact => @CHOSEN, '--no-sync');
    agrees_ok($running, $run, 'running');
    agrees_ok($crashed, $run, 'crashed');
};

subtest 'a standby that trails' => sub {
    $cluster->start->psql(q{ROLLBACK PREPARED 'stays'});

    my $standby = $cluster->standby(slot => 'behind')->start(conf => { hot_standby_feedback => 'on' });
    $cluster->poll(q{SELECT xmin IS NOT NULL FROM pg_replication_slots});
    like(estimate($standby, 'vacuum')->{stderr}, qr/cluster is a standby/, 'is refused itself');
    $standby->stop;
    $cluster->psql('DELETE FROM open_delete WHERE id % 3 <> 0; CHECKPOINT');

    my $result = estimate($cluster, qw(compact -t open_delete));
    is_deeply(skips_of($result), ['old_row_versions open_delete'], 'its slot is in the way');
    $cluster->psql(q{SELECT pg_drop_replication_slot('behind')});

    my $run = $cluster->stop->reltool_json(qw(compact -t open_delete --no-sync));
    cmp_ok($run->{json}{bytes_freed}, '>', 400_000, 'without the slot the run gains');
    near_ok($result->{json}{if_standbys_catch_up}{$_}, $run->{json}{$_}, 0.05, "... with the $_ foretold")
      for qw(bytes_freed wal_bytes);
};

subtest 'a server that archives goes on to a new segment as it stops' => sub {
    my $archiving = Reltool::Cluster->new(archive => 1, wal_segsize => 1, conf => { wal_recycle => 'off' })->start;
    $archiving->psql(<<~'SQL');
        CREATE TABLE t AS SELECT g, md5(g::text) FROM generate_series(1, 15000) g;
        DELETE FROM t WHERE g % 3 = 0;
        CHECKPOINT;
        SELECT pg_switch_wal();
        SELECT pg_logical_emit_message(true, '', repeat('x', 900000));
        SQL
    my $estimate = $archiving->reltool_json(qw(compact -t t --estimate))->{json};
    my $run      = $archiving->stop->reltool_json(qw(compact -t t))->{json};
    cmp_ok(abs($estimate->{wal_bytes} / $run->{wal_bytes} - 1), '<', 0.15, 'so the run needs no switch');
    $archiving->destroy;
};

done_testing;
