# Damage of the kinds that users have reported, as check and inspect --scan tell of it.

use strict;
use warnings;

use FindBin;
use lib "$FindBin::Bin/../lib";
use Reltool::Check qw(findings_of sound_ok paste spoil_block);
use Reltool::Test;
use Test::More;

my $sound = Reltool::Cluster->new->start;
$sound->psql(
    q{CREATE TABLE t (id int PRIMARY KEY, v text) WITH (autovacuum_enabled = off);
    INSERT INTO t SELECT i, md5(i::text) FROM generate_series(1, 6000) i; CREATE INDEX t_v ON t (v);
    DELETE FROM t WHERE id BETWEEN 1000 AND 5000;
    CREATE TABLE other AS SELECT generate_series(1, 30000) i; DELETE FROM other WHERE i % 9 > 0;
    CREATE TABLE docs (id int, body text); ALTER TABLE docs ALTER body SET STORAGE EXTERNAL;
    INSERT INTO docs SELECT i, repeat('x', 9000) FROM generate_series(1, 20) i}
);
my $toast = $sound->psql(q{SELECT reltoastrelid::regclass FROM pg_class WHERE relname = 'docs'});
$sound->relation_path($_) for qw(t t_pkey t_v docs), $toast;
my $cluster = $sound->stop->copy;

sub afresh { $cluster->reset_to($sound); return $cluster }

sub scan_finds {
    my ($table, $relation) = @_;
    my $scan   = $cluster->reltool_json('inspect', '--scan');
    my @advice = map { $_->{action} } @{ $scan->{json}{advice} };
    exits($scan, 0);
    ok(relation_in($scan, $relation)->{problem}, 'inspect --scan finds it too');
    like($advice[0], qr/\Apg_reltool check /, '... points to check');
    is(relation_in($scan, $table)->{reclaimable}{compact}, 0, '... promises no gain');
    my @rewriting = grep { /pg_reltool (?:compact|vacuum|truncate)/ } @advice;
    ok(scalar @rewriting, '... advises on the other tables');
    is_deeply([ grep { !/-T '"postgres"."public"."$table"'/ } @rewriting ], [], '... but not on this one');
    return;
}

subtest 'a zeroed B-tree page' => sub {
    afresh()->write_page($cluster->relation_path('t_pkey'), 2, "\0" x 8192);
    my ($run, @found) = findings_of($cluster);
    exits($run, 2);
    is_deeply([ grep { !/ t_pkey\z/ } @found ], [], 'only the index is blamed');
    scan_finds('t', 't_pkey');
};

subtest 'a heap cut short' => sub {
    truncate afresh()->relation_path('t'), 45 * 8192 or BAIL_OUT("truncate: $!");
    my ($run, @found) = findings_of($cluster);
    is_deeply(\@found, ['lost_page t'], 'is one finding');
    scan_finds('t', 't');
};

subtest 'a TOAST file cut short' => sub {
    truncate afresh()->relation_path($toast), 10 * 8192 or BAIL_OUT("truncate: $!");
    my $name = $toast =~ s/.*[.]//r;
    my ($run, @found) = findings_of($cluster);
    ok((grep { $_ eq "lost_page $name" } @found), 'is found');
    scan_finds('docs', $name);
};

subtest 'a directory in the place of a map' => sub {
    make_dir(afresh()->relation_path('t', fork => 'vm'));
    my (undef, @found) = findings_of($cluster);
    is_deeply(\@found, ['file_kind t'], 'is not taken for a map that is absent');
};

subtest 'the zeros that a failed extension leaves' => sub {
    append_file(afresh()->relation_path('t'), "\0" x 4096);
    my ($note) = grep { ($_->{name} // q{}) eq 't' } @{ sound_ok($cluster, 'are no damage')->{not_checked} };
    like($note->{reason}, qr/pg_checksums cannot read/, '... but are told of');
    is($note->{command}, undef, '... with no call of pg_amcheck');
};

subtest 'a multixact with an impossible member' => sub {
    afresh()->start->psql(
        'BEGIN; SELECT FROM t WHERE id = 1 FOR KEY SHARE; SAVEPOINT s; UPDATE t SET v = v WHERE id = 1; COMMIT');
    write_bytes($cluster->stop->path('pg_multixact/members/0000'), 1, "\xFF");
    my (undef, @found) = findings_of($cluster);
    is_deeply(\@found, ['multixact_members pg_multixact/members/0000'], 'is the fault of that file');
};

subtest '34 bad checksums' => sub {
    afresh();
    $cluster->patch_page($cluster->relation_path('t'), $_, sub { substr $_, 8000, 1, 'X' }, checksum => 0)
      for 1 .. 34;
    my ($run) = findings_of($cluster);
    is_deeply([ map { "$_->{code} $_->{block}" } @{ $run->{json}{findings} } ],
        [ map { "checksum $_" } 1 .. 34 ], 'are all listed');
    my $text = $cluster->reltool('check')->{stdout};
    is(scalar(() = $text =~ /^  checksum: /mg), 5, 'text shows the first few');
    like($text, qr/and 29 more.*for block in @{[ 1 .. 34 ]};/s, '... and one remedy for all');
    is(scalar(() = $cluster->reltool('check', '--format=csv')->{stdout} =~ /^checksum,/mg), 34, 'CSV has all');
    like($cluster->reltool('vacuum', '-t', 't')->{stdout}, qr/pg_reltool check/, 'vacuum names the next step');
};

subtest 'a value without its chunks' => sub {
    plan skip_all => 'no pg_surgery' if !$sound->server->has_extension('pg_surgery');

    # In two statements, since heap_force_kill() fails on a page that its own query has pinned.
    afresh()->start->psql(<<~"SQL");
        CREATE EXTENSION pg_surgery;
        SELECT array_agg(ctid) AS chunks FROM $toast WHERE chunk_id = (SELECT min(chunk_id::int) + 6 FROM $toast) \\gset
        SELECT heap_force_kill('$toast', :'chunks')
        SQL
    my ($run, @found) = findings_of($cluster->stop);
    is_deeply(\@found, ['toast_value docs'], 'is one finding');
    my $finding = $run->{json}{findings}[0];
    is("$finding->{ctid} $finding->{column}", '(0,7) body', '... with its ctid and column');
    sound_ok(paste($cluster, $finding->{remedy}), 'the remedy works');
    is($cluster->start->psql('SELECT sum(length(md5(body))) / 32 FROM docs'), 19, '... and costs that row');
    $cluster->stop;
};

subtest 'a value without its first chunk, on any version' => sub {
    afresh()->patch_page($cluster->relation_path($toast), 0, sub { set_line_pointer(\$_, 1, flags => 3) });
    my ($run, @found) = findings_of($cluster);
    is_deeply(\@found, ['toast_value docs'], 'is one finding');
    sound_ok(paste($cluster, $run->{json}{findings}[0]{remedy}), 'the remedy works');
};

subtest 'an old file of pg_xact is lost' => sub {
    plan skip_all => 'this pg_resetwal cannot keep the oldest XID' if !$sound->server->can_keep_oldest_xid;
    my $oldest = afresh()->controldata->{"Latest checkpoint's oldestXID"};
    run_or_die([ $cluster->bin('pg_resetwal'), '-x', 2**20 + 9, '-u', $oldest, $cluster->datadir ]);
    write_file($cluster->path('pg_xact/0001'), "\0" x 8192);
    unlink $cluster->path('pg_xact/0000');
    my ($run, @found) = findings_of($cluster);
    is_deeply(\@found, ['status_missing pg_xact/0000'], 'it is one finding');
    sound_ok(paste($cluster, $run->{json}{findings}[0]{remedy}, BACKUP => $sound->datadir), 'the remedy works');
};

subtest 'a block of garbage' => sub {
    my @ids = split /\n/,
      afresh()->start->psql(q{SELECT id FROM t WHERE ctid >= '(2,0)' AND ctid < '(3,0)' ORDER BY ctid});
    spoil_block($cluster->stop, $cluster->relation_path('t'), 2);
    my ($run, @found) = findings_of($cluster);
    is_deeply(\@found, ['checksum t'], 'is one finding');
    my $finding = $run->{json}{findings}[0];
    is_deeply([ map { $_->{key} =~ /(\d+)/ } @{ $finding->{keys} } ], \@ids, '... with the keys of its rows');
    like($finding->{loses}, qr/foreign key/, '... and a word on rows that refer to them');
    like($finding->{remedy}, qr/\A: '# .*t_pkey.*\b$ids[0]\b.*\b$ids[-1]\b/s, '... in the remedy too');
};

subtest 'a changed sort order' => sub {
    afresh()->start->psql(q{UPDATE pg_index SET indoption = '3' WHERE indexrelid = 't_v'::regclass});
    my ($run, @found) = findings_of($cluster->stop);
    is($found[0], 'index_order t_v', 'is found');
    sound_ok(paste($cluster, $run->{json}{findings}[0]{remedy}), 'REINDEX mends it');
};

subtest 'a duplicate in a unique index' => sub {
    afresh()->start->psql(q{UPDATE pg_index SET indisunique = false WHERE indexrelid = 't_pkey'::regclass});
    $cluster->psql(
        q{INSERT INTO t VALUES (7, 'again');
        UPDATE pg_index SET indisunique = true WHERE indexrelid = 't_pkey'::regclass}
    );
    my ($run, @found) = findings_of($cluster->stop);
    is_deeply(\@found, ['index_duplicate t_pkey'], 'is found');
    sound_ok(paste($cluster, $run->{json}{findings}[0]{remedy}), 'the remedy works');
    is($cluster->start->psql('SELECT count(*) FROM t WHERE id + 0 = 7'), 1, '... and keeps one row');
    $cluster->stop;
};

subtest 'a raised relfrozenxid at the wraparound stop' => sub {
    plan skip_all => 'this pg_resetwal cannot keep the oldest XID' if !$sound->server->can_keep_oldest_xid;
    afresh()->start->psql(
        q{UPDATE pg_class SET relfrozenxid = (txid_current() % 4294967296)::text::xid WHERE relname = 't'});
    my $oldest = $cluster->stop->controldata->{"Latest checkpoint's oldestXID"};
    my $next   = 2**31 - 2**19;
    run_or_die([ $cluster->bin('pg_resetwal'), '-x', $next, '-u', $oldest, $cluster->datadir ]);
    write_file($cluster->path('pg_xact/07FF'), "\0" x (32 * 8192));

    # On a copy, since autovacuum starts at once, and may move the cluster's oldest XID.
    my $copy = $cluster->copy->start;
    like($copy->try_psql('SELECT txid_current()')->{stderr}, qr/wraparound/, 'the server has stopped');
    $copy->crash;

    my ($run, @found) = findings_of($cluster->stop);
    is_deeply(\@found, ['frozen_limit t'], 'all its rows are one finding');
    unlike($cluster->reltool('inspect', '--scan')->{stdout}, qr/--freeze/, 'inspect does not advise what would fail');
    sound_ok(paste($cluster, $run->{json}{findings}[0]{remedy}), 'the remedy works');
    exits($cluster->reltool('vacuum', '--freeze'), 0);
    is($cluster->start->psql(q{INSERT INTO t VALUES (0, ''); SELECT count(*) FROM t}),
        2000, 'the server takes writes, and no row has come or gone');
    $cluster->stop;
};

done_testing;
