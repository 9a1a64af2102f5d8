# Freezing, the oldest XIDs and multixacts that it proves, and wraparound.

use strict;
use warnings;

use FindBin;
use lib "$FindBin::Bin/../lib";
use Reltool::Heap qw(has_flags heap_tuples visibility_bits vacuumed_by_server same_as_server);
use Reltool::Test;
use Test::More;

my $WRAP = 2**32;

sub next_xid {
    my ($cluster) = @_;
    return $cluster->controldata->{"Latest checkpoint's NextXID"} =~ s/.*://r;
}

sub oldest {
    my ($cluster, $what) = @_;
    return $cluster->controldata->{"Latest checkpoint's oldest$what"};
}

# Makes a stopped cluster as old as if it had used all XIDs up to this one.
sub leap_to {
    my ($cluster, $xid) = @_;
    my $oldest = oldest($cluster, 'XID');
    write_file($cluster->path(sprintf 'pg_xact/%04X', $xid / 2**20), "\0" x 2**18);
    run_or_die([ $cluster->bin('pg_resetwal'), '-x', $xid, '-u', $oldest, $cluster->datadir ]);
    return $cluster;
}

sub class_ages {
    my ($cluster, $table) = @_;
    my $row = $cluster->start->psql(
        "SELECT relfrozenxid, relminmxid FROM pg_class WHERE relname = '$table'");
    $cluster->stop;
    return [ split /\|/, $row ];
}

subtest 'only as far as proven' => sub {
    my $cluster = Reltool::Cluster->new->start;
    $cluster->psql(<<~'SQL');
        CREATE TABLE t (k int PRIMARY KEY, pad char(160)) WITH (fillfactor = 10);
        INSERT INTO t SELECT g, '' FROM generate_series(0, 159) g;
        BEGIN; SELECT FROM t WHERE k = 0 FOR KEY SHARE; SAVEPOINT a; SELECT FROM t WHERE k = 0 FOR UPDATE; COMMIT;
        SQL
    $cluster->psql('VACUUM t; SELECT txid_current(); DELETE FROM t WHERE k = 80');
    my $file = $cluster->relation_path('t');
    my $ages = class_ages($cluster->stop, 't');
    my $xmin = (heap_tuples($file))[-1]{xmin};
    cmp_ok has_flags($file, '!frozen'), '>=', 156, 'the rows are not frozen';
    my $before = snapshot($cluster, tables => ['t']);

    my $result = $cluster->reltool_json(qw(vacuum -t t));
    is relation_in($result, 't')->{tuples_frozen}, 3, 'the one page that is written is frozen';
    like visibility_bits($file), qr/\A.1{19}31{19}\z/, 'and the map says so';
    is_deeply class_ages($cluster, 't'), $ages, 'skipped pages prove nothing';

    $cluster->start->psql('UPDATE t SET k = k WHERE k = 81');
    exits $cluster->stop->reltool(qw(vacuum -t t --disable-page-skipping)), 0;
    is class_ages($cluster, 't')->[0], $xmin, 'reading them all proves the oldest xmin';

    my ($horizon, $oldest) = (next_xid($cluster), oldest($cluster, 'XID'));
    exits $cluster->reltool(qw(vacuum -t t --freeze)), 0;
    is_deeply [ has_flags($file, '!frozen'), has_flags($file, 'multi'), visibility_bits($file) ],
      [ 0, 0, '3' x 40 ],
      '--freeze takes every page';
    is_deeply class_ages($cluster, 't'), [ $horizon, 2 ], 'and proves the horizon';
    is oldest($cluster, 'XID'), $oldest, 'one table does not advance the cluster';

    $horizon = next_xid($cluster);
    exits $cluster->reltool(qw(vacuum --freeze)), 0;
    is_deeply [ oldest($cluster, 'XID'), oldest($cluster, 'MultiXid') ], [ $horizon, 2 ],
      'all of them do';
    judge_ok $cluster, $before, 'the judge finds nothing wrong',
      catalogs  => 1,
      databases => ['postgres'];
    is $cluster->start->psql(
        'SELECT DISTINCT datfrozenxid::text, datminmxid::text FROM pg_database'), "$horizon|2",
      'with every database, template0 too';

    # The multixact has to stay, and with it a member that is older than the horizon.
    my $early  = $cluster->session;
    my $member = $early->query('BEGIN; SELECT txid_current()');
    $early->query('SELECT FROM t WHERE k = 1 FOR KEY SHARE');
    $cluster->psql(q{BEGIN; SELECT FROM t WHERE k = 1 FOR KEY SHARE; PREPARE TRANSACTION 'locker'});
    $early->query('COMMIT');
    $early->quit;
    $cluster->stop->reltool(qw(vacuum --freeze -t t));
    is has_flags($file, 'multi'), 1, 'a multixact with a prepared locker stays';
    is_deeply class_ages($cluster, 't'), [ $member, 2 ], 'and holds back both values';
    is $cluster->start->try_psql(q{COMMIT PREPARED 'locker'; VACUUM FREEZE t})->{stderr}, q{},
      'which the server then accepts';
};

subtest 'wraparound' => sub {
    plan skip_all => 'this pg_resetwal cannot keep the oldest XID' if !default_server()->can_keep_oldest_xid;

    my $cluster = Reltool::Cluster->new(conf => { autovacuum_freeze_max_age => 2e9 })->start;
    $cluster->psql(
        'CREATE TABLE t (k int PRIMARY KEY, v int); INSERT INTO t SELECT generate_series(1, 100)');
    my $file  = $cluster->relation_path('t');
    my $brink = oldest($cluster->stop, 'XID') + 2**31 - 900_000;
    my $write = 'INSERT INTO t VALUES (0)';

    my $indexed = $cluster->copy->start;
    $indexed->psql('CREATE INDEX ON t USING hash (k)');
    $indexed->stop;

    # The server starts to vacuum even with autovacuum off, but cannot finish without template1.
    my $witness = leap_to($cluster, $brink)->copy;
    remove_tree($witness->path('base/1'));
    like $witness->start->try_psql($write)->{stderr}, qr/not accepting commands/,
      'the server refuses to write';
    $witness->destroy;

    leap_to($indexed, oldest($indexed, 'XID') + 2**31 - 1000);
    like $indexed->reltool(qw(compact -t t --reindex --wal=skip))->{stderr},
      qr/too few transaction IDs are left to rebuild/, '--reindex leaves the last XIDs alone';
    $indexed->destroy;

    my $result = $cluster->reltool_json(qw(vacuum --freeze));
    exits $result, 0;
    cmp_ok $result->{json}{xid_age_after}, '<', 1000, 'vacuum --freeze makes the cluster young';
    is $cluster->start->try_psql($write)->{stderr}, q{}, 'and the server writes again';

    exits leap_to($cluster->stop, 3e9)->reltool(qw(vacuum --freeze)), 0;
    leap_to($cluster, $WRAP - 10)->start;
    $cluster->psql(
        join q{},
        (map { "DELETE FROM t WHERE k = $_; UPDATE t SET v = $_ WHERE k = 99;" } 1 .. 4),
        q{BEGIN; SELECT txid_current(); PREPARE TRANSACTION 'before_the_wrap';},
        map { "DELETE FROM t WHERE k = $_; UPDATE t SET v = $_ WHERE k = 99;" } 5 .. 10
    );
    cmp_ok next_xid($cluster->stop), '<', 100, 'the XIDs have wrapped';

    my $before = snapshot($cluster, tables => ['t']);
    $result = $cluster->reltool_json(qw(vacuum --freeze -t t));
    is_deeply [ @{ relation_in($result, 't') }{qw(tuples_removed tuples_kept)} ], [ 8, 12 ],
      'a horizon before the wrap keeps what was deleted after it';
    is class_ages($cluster, 't')->[0], $WRAP - 2, 'relfrozenxid stops there';
    judge_ok $cluster, $before;

    $cluster->start->psql(q{COMMIT PREPARED 'before_the_wrap'});
    my $horizon = next_xid($cluster->stop);
    exits $cluster->reltool(qw(vacuum --freeze -t t)), 0;
    is_deeply [ scalar heap_tuples($file), has_flags($file, '!frozen') ], [ 91, 0 ],
      'without it, all goes or is frozen';
    is class_ages($cluster, 't')->[0], $horizon, 'and relfrozenxid wraps too';
    judge_ok $cluster, $before;
};

subtest 'what holds the oldest XID back is named' => sub {
    my $source = Reltool::Cluster->new(conf => { wal_level => 'logical' });
    my %setups = (
        forgotten_slot =>
          q{SELECT pg_create_logical_replication_slot('forgotten_slot', 'pgoutput')},
        forgotten_xact => q{BEGIN; SELECT txid_current(); PREPARE TRANSACTION 'forgotten_xact'},
        leftover_temp  => 'CREATE TEMPORARY TABLE leftover_temp AS SELECT 1',
        other_method   => <<~'SQL',
            BEGIN;
            CREATE FUNCTION other(internal) RETURNS table_am_handler LANGUAGE internal AS 'heap_tableam_handler';
            CREATE ACCESS METHOD other TYPE TABLE HANDLER other;
            CREATE TABLE other_method USING other AS SELECT 1;
            COMMIT
            SQL
    );
    for my $name (sort keys %setups) {
        my $cluster = $source->copy->start;
        my $session = $cluster->session;
        my $held    = $session->query('SELECT txid_current() + 1');
        $session->query($setups{$name});
        $cluster->psql('SELECT txid_current();' x 5 . 'CHECKPOINT');
        my $result = $cluster->crash->start->stop->reltool(qw(vacuum --freeze));
        like "$result->{stdout}$result->{stderr}", qr/$name/, $name;
        is oldest($cluster, 'XID'), $held, 'and is not passed';
        $cluster->destroy;
    }
};

done_testing;
