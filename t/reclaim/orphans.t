# Orphans go only when it is certain, and tables shrink for --target-free.

use strict;
use warnings;

use FindBin;
use lib "$FindBin::Bin/../lib";
use Reltool::FullDisk qw(small_cluster quota_for burn_wal paths_with rows);
use Reltool::Test;
use Test::More;

my $cluster = small_cluster();
$cluster->psql(<<~'SQL');
    CREATE TABLE big AS SELECT i, repeat('x', 500) pad FROM generate_series(1, 12000) i;
    CREATE TABLE lesser AS SELECT * FROM big WHERE i <= 2000;
    DELETE FROM big WHERE i % 10 <> 0;
    DELETE FROM lesser WHERE i % 10 <> 0;
    SQL
my %file     = map { $_ => $cluster->relation_path($_) =~ s{.*/data/}{}r } qw(big lesser pg_class);
my $database = $file{big} =~ s{/\d+$}{}r;
my $work     = $cluster->stop->copy;

sub orphans_removed {
    return [ paths_with($work->reltool_json(qw(reclaim --orphans --no-sync)), 'remove', 'orphan') ];
}

subtest 'a crashed VACUUM FULL' => sub {
    my %known   = map { $_ => 1 } glob $work->path("$database/[1-9]*");
    my $session = $work->start->session;
    $work->psql(<<~'SQL');
        CREATE FUNCTION slow(int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN
            PERFORM pg_sleep(600) WHERE current_setting('application_name') = 'slow'; RETURN $1;
        END $$;
        CREATE INDEX big_slow ON big (slow(i));
        CHECKPOINT;
        SQL
    $known{ $work->relation_path('big_slow') } = 1;
    $session->submit(q{SET application_name = 'slow'; VACUUM FULL big});
    $work->poll(q{SELECT count(*) = 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'});
    my @copy = map { s{.*/data/}{}r }
      grep { !$known{$_} && !/_(?:vm|fsm)$/ } glob $work->path("$database/[1-9]*");
    $work->psql('CREATE TABLE fresh AS SELECT 1 i');
    $work->crash;
    write_file($work->path("$copy[0].1"), q{});

    is_deeply(orphans_removed(), [], 'before recovery, nothing is certain');
    my $run = $work->reltool_json(qw(rescue --orphans --no-sync));
    exits($run, 0);
    is_deeply(
        [ sort(paths_with($run, 'remove', 'orphan')) ],
        [ sort @copy, "$copy[0].1" ],
        'after it the copy goes, with all its segments, and nothing else'
    );
    is($work->start->psql('SELECT count(*) FROM big, fresh'), 1200, 'the tables are whole');
};

subtest 'after a crash' => sub {
    $work->reset_to($cluster)->start->psql('CHECKPOINT; INSERT INTO t VALUES (DEFAULT)');
    write_file($work->crash->path("$database/99999"), 'x');
    is_deeply(orphans_removed(), ["$database/99999"], 'one that recovery cannot touch goes');

    # Its row reaches the disk with a checkpoint, and its commit only the WAL.
    $work->start->psql('CREATE DATABASE late' . ($work->major >= 15 ? ' STRATEGY file_copy' : q{}));
    $work->psql('BEGIN; CREATE TABLE late (); CHECKPOINT; COMMIT');
    my $seen = $work->crash->reltool_json('inspect')->{json}{orphans};
    cmp_ok(scalar @{$seen}, '>', 0, 'what was just committed looks like an orphan');
    is_deeply(orphans_removed(), [], '... and stays');
};

subtest 'after a clean shutdown' => sub {
    make_dir($work->reset_to($cluster)->path('base/99999'));
    my @orphans = sort "$database/99999", 'base/99999/1259', 'base/99999/PG_VERSION';
    write_file($work->path($_), 'x') for @orphans;

    rename $work->path($file{lesser}), $work->path("$database/88888");
    is_deeply(orphans_removed(), [], 'none goes while a named file is missing');
    rename $work->path("$database/88888"), $work->path($file{lesser});

    my $classes = $work->path($file{pg_class});
    my $size    = -s $classes;
    truncate $classes, $size + 8192;
    is_deeply(orphans_removed(), [ grep { !/^$database/ } @orphans ], 'a blank catalog page');
    ok(!-e $work->path('base/99999'), '... concerns that database alone');
    truncate $classes, $size;

    for my $path ("/$file{pg_class}\$", '/pg_wal/0') {
        my @words = qw(reclaim --orphans -n);
        my %shim  = (calls => ['read'], path => $path);
        my $reads = @{ $work->reltool(@words, { shim => \%shim })->{calls} };
        my ($orphan) = grep { $_->{path} eq "$database/99999" }
          @{ $work->reltool_json(@words, { shim => { %shim, fail_at => $reads } })->{json}{files} };
        like("$orphan->{action} $orphan->{reason}", qr{^keep a read has failed.*: Input/output error$}, "a failed read of $path is no finding");
    }
    is_deeply(orphans_removed(), ["$database/99999"], 'with no doubt left, it goes');
};

subtest '--target-free' => sub {
    my $before = snapshot($work->reset_to($cluster), tables => [qw(big lesser)]);
    $work->reltool('reclaim', { shim => quota_for($work, 0) });
    my %tight = (shim => quota_for($work, 2 << 20));
    my $run   = $work->reltool_json(qw(rescue --target-free=5MB), \%tight);
    exits($run, 0);
    cmp_ok($run->{json}{free_bytes_after}, '>=', 5 << 20, 'that much is free');
    cmp_ok(-s $work->path($file{big}),     '<',  1 << 20, 'the table with most to give is shrunk');
    cmp_ok(-s $work->path($file{lesser}),  '>',  1 << 20, '... and no other');

    $run = $work->reltool_json(qw(rescue --target-free=1GB), \%tight);
    exits($run, 2, 'a target out of reach');
    is($run->{json}{missing_bytes}, (1 << 30) - $run->{json}{free_bytes_after}, '... by so much');
    judge_ok($work, $before, 'the tables are whole');
};

done_testing();
