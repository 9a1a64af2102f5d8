# compact --reindex: which indexes the server's binary rebuilds, and what refuses it.

use strict;
use warnings;

use FindBin;
use lib "$FindBin::Bin/../lib";
use List::Util       qw(sum0);
use Reltool::Campaign qw(thorough);
use Reltool::DryRun  qw(agrees_ok);
use Reltool::Index   qw(unknown_method);
use Reltool::Reindex qw(bloated_table invalid_indexes rebuilds required_steps);
use Reltool::Test;
use Test::More;

my @REINDEX = qw(compact --all --reindex --no-sync);

sub with_tables {
    my ($sql, %options) = @_;
    my $cluster = Reltool::Cluster->new(%options)->start;
    $cluster->psql($sql);
    return $cluster;
}

subtest 'each kind of index' => sub {
    my $cluster = with_tables(unknown_method() . <<~'SQL');
        CREATE EXTENSION bloom;
        CREATE FUNCTION twice(int) RETURNS int[] IMMUTABLE LANGUAGE sql AS 'SELECT ARRAY[$1, -$1]';
        CREATE FUNCTION yes(int, int) RETURNS bool IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN true; END';
        CREATE OPERATOR === (FUNCTION = yes, LEFTARG = int, RIGHTARG = int);
        CREATE DOMAIN checked AS int CHECK (yes(VALUE, 0));
        CREATE FUNCTION own_hash(int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT hashint4($1)';
        CREATE OPERATOR CLASS own_ops FOR TYPE int USING hash AS OPERATOR 1 =, FUNCTION 1 own_hash(int);
        SQL
    my %emptied = (
        gin     => 'gin (tags) WITH (fastupdate = off)',
        gist    => 'gist (area)',
        spgist  => 'spgist (word)',
        hash    => 'hash (word)',
        bloom   => 'bloom (id, word) WITH (length = 400)',
        unknown => 'other (area)',
        builtin => q{gin (to_tsvector('simple', lpad(word, 40)))},
    );
    my %beside = (
        function => 'gin (twice(id))',
        operator => 'gist (area) WHERE id === 1',
        domain   => 'gist (area) WHERE id::checked > 0',
        class    => 'hash (id own_ops)',
    );
    $cluster->psql(
        bloated_table('t', 6000, %emptied, %beside,
            brin => 'brin (id) WITH (pages_per_range = 1)', invalid => 'gist (area)')
          . bloated_table('booked', 10, gist => 'gist (area)') . <<~'SQL');
        UPDATE pg_index SET indisvalid = false WHERE indexrelid = 't_invalid'::regclass;
        CREATE TABLE slots (during int4range, CONSTRAINT apart EXCLUDE USING gist (during WITH &&));
        INSERT INTO slots SELECT int4range(i, i + 1) FROM generate_series(1, 4000) i;
        DELETE FROM slots WHERE lower(during) % 9 > 0;
        SQL
    my $before = snapshot($cluster, tables => [qw(t booked slots)]);
    my %how    = (
        (map { ("t_$_" => 'empty and rebuild') } keys %emptied),
        (map { ("t_$_" => 'rebuild') } keys %beside),
        apart  => 'rebuild',
        t_brin => 'summarize'
    );
    my $files = $cluster->stop->fingerprint;

    my $dry = $cluster->reltool_json(@REINDEX, '-n');
    exits($dry, 0, 'a dry run');
    is_deeply(rebuilds($dry), { map { $_ => "$how{$_}: planned" } keys %how }, 'tells of each');
    like($cluster->reltool(@REINDEX, '-n')->{stdout},
        qr/the server would rebuild.*public[.]t_gin .* gin +empty and rebuild/s, 'also as text');
    is_deeply($cluster->fingerprint, $files, 'and changes nothing');

    my $run = $cluster->reltool_json(@REINDEX);
    my $json = $run->{json};
    exits($run, 0, 'the run');
    is_deeply(rebuilds($run), { map { $_ => "$how{$_}: done" } keys %how }, 'does as foreseen');
    is_deeply([ [ grep { $_->{sql} !~ /^ANALYZE / } @{ $json->{after} } ], @{$json}{qw(next_steps bloated_indexes)} ],
        [ [], [], [] ], 'and leaves no index');
    like("@{ $_->{json}{notes} }", qr/in 1 invalid index .*"public[.]t_invalid"/, 'but the invalid one')
      for $dry, $run;
    cmp_ok($json->{wal_bytes}, '<=', $dry->{json}{wal_budget_bytes}, 'within the budget');
    is(
        $json->{bytes_freed},
        sum0(map { $_->{bytes_before} - $_->{bytes_after} } @{ $json->{relations} }),
        'the figures add up'
    );
    is_deeply([ grep { $_->{bytes_after} != -s $cluster->path($_->{path}) } grep { $how{ $_->{name} } }
          @{ $json->{relations} } ], [], 'and are those of the new files');
    is_deeply([ grep { $_->{action} ne 'summarize' && $_->{bytes_after} > $_->{bytes_before} * 0.8 }
          @{ $json->{rebuilds} } ], [], 'each has shrunk');
    exits($cluster->reltool('check'), 0, 'check finds nothing');
    is_deeply(rebuilds($cluster->reltool_json(@REINDEX)), {}, 'a second run rebuilds none');

    is(invalid_indexes($cluster->start), 't_invalid', 'one that was invalid stays so');
    is($cluster->psql(q{SELECT brin_summarize_new_values('t_brin')}), 0, 'BRIN has its summaries');
    judge_ok($cluster->stop, $before);
    $cluster->destroy;
};

subtest 'names stay names' => sub {
    my $name = qq{a";\n\nDROP TABLE t; --\\'};
    my $sql  = $name =~ s/"/""/gr;
    my $cluster = with_tables('SELECT', conf => { standard_conforming_strings => 'off' });
    $cluster->psql(bloated_table('t', 3000, gist => 'gist (area)')
          . qq{ALTER INDEX t_gist RENAME TO "$sql"});
    for my $database ([ 'raw', 'SQL_ASCII' ], [ 'latin', 'LATIN1' ]) {
        my ($db, $encoding) = @{$database};
        $cluster->psql(
            "CREATE DATABASE $db ENCODING '$encoding' LC_COLLATE 'C' LC_CTYPE 'C' TEMPLATE template0");
        $cluster->psql(bloated_table('t', 3000, gist => 'gist (area)')
              . qq{ALTER INDEX t_gist RENAME TO "caf\xE9"},
            db => $db, env => { PGCLIENTENCODING => $encoding });
    }
    $cluster->psql(qq{ALTER DATABASE latin ALLOW_CONNECTIONS false; ALTER DATABASE latin RENAME TO "l\xE9"},
        db => 'raw', env => { PGCLIENTENCODING => 'SQL_ASCII' });
    $cluster->psql('ALTER DATABASE raw RENAME TO "-c x=y"');
    my $run = $cluster->stop->reltool_json(@REINDEX);
    exits($run, 0, 'in any encoding');
    is_deeply([ map { $_->{outcome} } @{ $run->{json}{rebuilds} } ], [ ('done') x 3 ], 'all are rebuilt');
    is($cluster->start->psql('SELECT count(*) FROM t') . invalid_indexes($cluster), 600, 'and no more');
    $cluster->destroy;
};

my $plain = with_tables('CREATE EXTENSION pg_trgm;'
      . bloated_table('t', 3000, gist => 'gist (area)', words => 'gin (word gin_trgm_ops)'));
my $rows = snapshot($plain, tables => ['t']);
my @files = map { $plain->relation_path($_) =~ s{.*/data/}{}r } qw(t t_gist t_words);
$plain->stop;

sub altered {
    my ($sql) = @_;
    my $cluster = $plain->copy->start;
    $cluster->psql($sql);
    return $cluster->stop;
}

# The run must refuse with this message, and leave the relations and no fence.
sub is_refused {
    my ($cluster, $message, $name, @options) = @_;
    my $sizes = sub { [ map { -s $cluster->path($_) } @files ] };
    my $had   = $sizes->();
    my $run   = $cluster->reltool(@REINDEX, @options);
    exits($run, 1, $name);
    like($run->{stderr}, $message, 'and says so');
    is_deeply([ $sizes->(), $cluster->reltool('status')->{exit} ], [ $had, 0 ], 'nothing is lost');
    return;
}

subtest 'refusals before the server starts' => sub {
    my $files = $plain->fingerprint;
    my $bin   = make_dir($plain->dir . '/bin');
    is_refused($plain, qr/cannot be used together/, 'an undo file', '--undo-file', "$bin/undo");
    is_refused($plain, qr/could not execute.*--bindir/s, 'no binary', "--bindir=$bin");
    symlink '/bin/true', "$bin/postgres" or BAIL_OUT("symlink: $!");
    is_refused($plain, qr/is no server of version/, 'another program', "--bindir=$bin");
    is_refused($plain, qr/no room for --bindir/, 'too long a setting',
        '--server-option=application_name=' . 'x' x 400);
    like($plain->reltool(qw(compact --all), "--bindir=$bin")->{stderr}, qr/needs --reindex/,
        '--bindir alone');
    is_deeply($plain->fingerprint, $files, 'no byte has changed');

    my $cluster = altered('CREATE UNLOGGED TABLE cache AS SELECT 1 id; ALTER TABLE t SET UNLOGGED;'
          . 'INSERT INTO t SELECT id + 1, tags, area, word FROM t; DELETE FROM t WHERE id % 50 > 0');
    is_refused($cluster, qr/table "public[.]\w+" of database "\w+".*--allow-unlogged-loss/s, 'unlogged rows');
    exits($cluster->reltool(qw(compact --reindex -t cache)), 0, 'but not where no server is needed');
    my $run = $cluster->reltool_json(@REINDEX, '--allow-unlogged-loss');
    is(rebuilds($run)->{t_words}, 'empty and rebuild: done', 'or with that option');
    is($cluster->start->psql('TABLE cache') . invalid_indexes($cluster), 1, 'and they stay');
    $cluster->destroy;
};

subtest 'the proof' => sub {
    my %faults = (
        'a library that does not load' => [
            q{UPDATE pg_proc SET probin = 'absent' WHERE proname = 'gin_extract_value_trgm'},
            qr/not fit.*"absent"/
        ],
        'another version of a collation' => [ <<~'SQL', qr/collation own has version 0[.]1/ ],
            CREATE COLLATION own (locale = 'C');
            CREATE INDEX ON t USING spgist (word COLLATE own);
            UPDATE pg_collation SET collversion = '0.1' WHERE collname = 'own'
            SQL
    );
    $faults{'or of the default one'} =
      [ q{UPDATE pg_database SET datcollversion = '0.1'}, qr/default collation has version 0[.]1/ ]
      if $plain->major >= 15;
    for my $name (sort keys %faults) {
        my $cluster = altered($faults{$name}[0]);
        is_refused($cluster, $faults{$name}[1], $name);
        $cluster->destroy;
    }
    is_refused($plain->copy, qr/not fit.*"nonsense"/, 'a server that does not start',
        '--server-option=nonsense=1');
};

subtest 'a proof that no rebuild follows' => sub {
    my $cluster = altered('VACUUM FULL t');
    $cluster->start->psql('VACUUM t');
    exits($cluster->stop->reltool(qw(compact -t t --no-sync)), 0, 'leaves the next run nothing to do');
    write_file($cluster->path('base/1/pg_internal.init'), 'x' x 50_001);    # every start removes it
    my ($dry, $run) = agrees_ok($cluster, [qw(compact -t t --reindex)]);
    is_deeply([ @{$run}{qw(rebuilds wal_bytes)} ], [ [], 0 ], 'only the server has run');
    isnt($run->{bytes_freed_net}, $dry->{bytes_freed_net}, 'and its cache files count in the net gain');
    $cluster->destroy;
};

subtest 'a rebuild that fails' => sub {
    my $cluster = $plain->copy;
    my $next    = $cluster->controldata->{q{Latest checkpoint's NextOID}};
    my $run     = $cluster->reltool_json(@REINDEX, {
        shim => { program => 'postgres', calls => ['open'], path => "/base/[0-9]+/$next\$", fail_at => 1 } });
    exits($run, 2, 'ends the run with status 2');
    is_deeply(rebuilds($run),
        { t_gist => 'empty and rebuild: failed', t_words => 'empty and rebuild: done' }, 'the other is done');
    is_deeply(required_steps($run), ['REINDEX INDEX CONCURRENTLY public.t_gist'], 'its REINDEX is required');
    like(relation_in($run, 't_gist', 'skipped')->{reason}, qr/empty and invalid: could not create/,
        q{with the server's words});
    is(invalid_indexes($cluster->start), 't_gist', 'the server starts');

    $cluster->stop;
    is_deeply(required_steps($cluster->reltool_json(qw(compact --all --no-sync))),
        ['REINDEX INDEX CONCURRENTLY public.t_gist'], 'a plain compact repeats the step');
    is_deeply(
        [ map { $_->{action} } grep { $_->{topic} eq 'emptied_index' }
              @{ $cluster->reltool_json('inspect')->{json}{advice} } ],
        ['REINDEX INDEX public.t_gist;'], 'and so does inspect');

    $run = $cluster->reltool_json(@REINDEX);
    is_deeply([ grep { $_->{sql} !~ /^ANALYZE / } @{ $run->{json}{after} } ], [], 'but not one that rebuilds it');
    is_deeply(rebuilds($run), { t_gist => 'empty and rebuild: done' }, 'another run makes up for it');
    judge_ok($cluster, $rows);
    $cluster->destroy;
};

subtest 'a signal' => sub {
    my $cluster = $plain->copy;
    my $run     = $cluster->reltool_json(@REINDEX, {
        shim => { calls => ['unlink'], path => 'pg_reltool[.]journal', signal_at => 1, signal => 'TERM' } });
    exits($run, 2, 'a stop after the compaction');
    is_deeply(required_steps($run), [ map { "REINDEX INDEX CONCURRENTLY public.t_$_" } qw(gist words) ],
        'leaves the statements');
    $cluster->start->psql(join ';', @{ required_steps($run) });
    is(invalid_indexes($cluster), q{}, 'which the server runs');
    $cluster->destroy;
};

subtest 'a time limit' => sub {
    my $cluster = $plain->copy;
    my $next    = $cluster->controldata->{q{Latest checkpoint's NextOID}};
    my %slow    = (program => 'postgres', calls => ['open'], path => "/base/[0-9]+/$next\$");
    my $run     = $cluster->reltool_json(@REINDEX, '--time-limit=10s',
        { shim => { %slow, sleep_at => 1, seconds => 11 } });
    exits($run, 2, 'runs out within a build');
    is_deeply(required_steps($run), [ map { "REINDEX INDEX CONCURRENTLY public.t_$_" } qw(gist words) ],
        'which is cancelled');
    is($cluster->controldata->{'Database cluster state'}, 'shut down', 'cleanly');
    $cluster->destroy;
} if thorough();

subtest 'a prepared transaction' => sub {
    my $cluster = $plain->copy->start(conf => { max_prepared_transactions => 1 });
    $cluster->psql(q{VACUUM t; BEGIN; LOCK t IN ROW EXCLUSIVE MODE; PREPARE TRANSACTION 'p'});
    is_deeply(rebuilds($cluster->stop->reltool_json(@REINDEX)), {}, 'keeps the indexes of its table');
    $cluster->destroy;
};

subtest 'within a rescue' => sub {
    like($plain->reltool(qw(rescue -n --reindex --target-free=1000000GB))->{stdout},
        qr/Would remove .* Would write .* of WAL/, 'a dry run claims no WAL');

    my $cluster = $plain->copy->start->crash;
    my $run     = $cluster->reltool_json(qw(rescue --reindex --target-free=1000000GB --no-sync));
    is_deeply(rebuilds($run), { map { ("t_$_" => 'empty and rebuild: done') } qw(gist words) },
        'both are rebuilt after the recovery') or diag $run->{stderr};
    is_deeply(required_steps($run), [], 'nothing is left');
    judge_ok($cluster, $rows);
};

my %EXTENSIONS = (
    postgis => [ 'gist (st_makepoint(id, id % 97))', 'spgist (st_makepoint(id, id % 97))' ],
    vector  => [
        q{hnsw ((ARRAY[id, id % 97, 1]::vector(3)) vector_l2_ops) WITH (m = 4, ef_construction = 8)},
        q{ivfflat ((array_fill(id, '{60}')::vector(60)) vector_l2_ops) WITH (lists = 1)}
    ]
);
for my $extension (grep { $plain->server->has_extension($_) } sort keys %EXTENSIONS) {
    my %indexes = map { ("n$_" => $EXTENSIONS{$extension}[$_]) } 0, 1;
    my $cluster = with_tables("CREATE EXTENSION $extension;" . bloated_table('t', 5000, %indexes));
    my $before  = snapshot($cluster, tables => ['t']);
    
    # That is too little for IVFFlat, which must be given more.
    my $run = $cluster->stop->configure(maintenance_work_mem => '1MB')->reltool_json(@REINDEX);
    is_deeply([ rebuilds($run), [ grep { $_->{sql} !~ /^ANALYZE / } @{ $run->{json}{after} } ] ],
        [ { map { ("t_$_" => 'empty and rebuild: done') } keys %indexes }, [] ], "the indexes of $extension")
      or diag $run->{stderr};
    judge_ok($cluster, $before);
    $cluster->destroy;
}

done_testing;
