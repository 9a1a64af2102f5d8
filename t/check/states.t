# Check on clusters that are not at rest: what the WAL may mend is no finding, and damage still is.

use strict;
use warnings;

use FindBin;
use lib "$FindBin::Bin/../lib";
use Reltool::Check qw(findings_of sound_ok spoil_block);
use Reltool::Test;
use Test::More;

my $cluster = Reltool::Cluster->new(conf => { shared_buffers => '512kB' })->start;
$cluster->psql(
    q{CREATE TABLE quiet (id int PRIMARY KEY, v text); CREATE TABLE busy (LIKE quiet INCLUDING ALL);
    CREATE TABLE dropped (LIKE quiet INCLUDING ALL); CREATE TABLE cut (LIKE quiet INCLUDING ALL);
    CREATE UNLOGGED TABLE unlogged (LIKE quiet INCLUDING ALL);
    INSERT INTO quiet SELECT i, md5(i::text) FROM generate_series(1, 3000) i;
    INSERT INTO busy TABLE quiet; INSERT INTO dropped TABLE quiet; INSERT INTO cut TABLE quiet; VACUUM}
);
$cluster->relation_path($_) for qw(quiet busy);
my $standby = $cluster->standby->start;
$cluster->psql(
    q{CHECKPOINT; UPDATE busy SET v = 'new' WHERE id < 500; DROP TABLE dropped;
    DELETE FROM cut WHERE id > 100; VACUUM cut; INSERT INTO unlogged TABLE quiet;
    INSERT INTO busy SELECT i, (SELECT string_agg(md5(i || '.' || j), '') FROM generate_series(1, 99) j)
      FROM generate_series(5001, 5200) i;
    SELECT FROM quiet LIMIT 0; CREATE TABLE fresh AS TABLE quiet; CREATE INDEX ON fresh (v);
    ALTER TABLE busy ADD w int DEFAULT 3; SELECT count(*) FROM pg_attribute, pg_am}
);
$cluster->wait_for_replay($standby);

sub tells_apart {
    my ($copy, $judged) = @_;
    my $report = sound_ok($copy, 'no finding');
    is($report->{judged}, $judged, "it judges: $judged");
    like($report->{not_checked}[0]{command}, qr/\Apg_amcheck /, '... and says what can check the rest');

    my $file = $copy->relation_path('quiet');
    my $page = read_bytes($file, 8192, 8192);
    write_bytes($file, 8192 + 4096, 'torn');
    is_deeply([ (findings_of($copy))[ 1, 2 ] ], [ 'checksum quiet', undef ], 'a page that no record mends is damaged');
    write_bytes($file, 8192, $page);
    return;
}

sub spares_torn_page {
    my ($copy) = @_;
    write_bytes($copy->relation_path('busy'), 4096, 'torn');
    sound_ok($copy, 'a torn page that the WAL has is not');
    return;
}

subtest 'running' => sub { tells_apart($cluster, 'pages') };
subtest 'a running standby' => sub { sound_ok($standby, 'no finding') };
subtest 'a stopped standby' => sub { tells_apart($standby->stop, 'settled') };

subtest 'crashed' => sub {
    tells_apart($cluster->crash, 'settled');
    spares_torn_page($cluster);
    is(sound_ok($cluster->start->stop, 'recovery has mended it')->{judged}, 'all', '... and all is judged');
};

subtest 'a base backup' => sub {
    my $backup = $cluster->start->base_backup;
    $cluster->stop;
    tells_apart($backup, 'settled');
    unlink glob $backup->path('pg_wal/0*');
    my ($run, @found) = findings_of($backup);
    like("@found", qr/\Abackup_label \S+\z/, 'without its WAL, that is the one finding');
    is($run->{json}{judged}, 'pages', '... and only pages are judged');
};

subtest 'a gap in the WAL that a slot needs' => sub {
    $cluster->start->psql(q{SELECT pg_create_physical_replication_slot('s', true)});
    my $needed = $cluster->psql('CREATE TABLE last_in_segment (); SELECT pg_walfile_name(pg_switch_wal())');
    sound_ok($cluster->stop, 'no finding');
    unlink $cluster->path("pg_wal/$needed");
    is((findings_of($cluster))[1], "wal_gap pg_wal/$needed", 'the segment is named');
};

subtest 'an unlogged index whose concurrent build ended before it began' => sub {
    my $other = Reltool::Cluster->new->start;
    $other->psql('CREATE UNLOGGED TABLE u AS SELECT 1 AS id FROM generate_series(1, 2)');
    my $built = eval { $other->psql('CREATE UNIQUE INDEX CONCURRENTLY u_id ON u (id)'); 1 };
    ok(!$built, 'the build fails');
    ok(!-e $other->relation_path('u_id') . '_init', '... and leaves no init fork');
    sound_ok($other->stop, 'no finding');
};

done_testing;
