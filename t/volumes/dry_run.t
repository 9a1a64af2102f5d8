# What a dry run and an estimate foresee on a volume that is really full.

use strict;
use warnings;

use FindBin;
use lib "$FindBin::Bin/../lib";
use Reltool::DryRun qw(agrees_ok);
use Reltool::Test;
use Reltool::Volume qw(need_volumes);
use Test::More;

need_volumes();

my $MB     = 2**20;
my $source = Reltool::Cluster->new(wal_segsize => 1)->start;
$source->psql(<<~'SQL');
    CREATE TABLE t AS SELECT id, repeat(md5(id::text), 4) AS word FROM generate_series(1, 15000) id;
    CREATE INDEX large ON t (word) WITH (fillfactor = 60);
    CREATE INDEX small ON t (id) WITH (fillfactor = 60);
    ALTER INDEX large RESET (fillfactor);
    ALTER INDEX small RESET (fillfactor);
    SQL
$source->stop;

for my $case ([ 1, 'large' ], [5]) {
    my ($megabytes, @skipped) = @{$case};
    my $volume  = Reltool::Volume->new(megabytes => 80);
    my $cluster = $source->copy->move_to($volume);
    my $journal = make_dir($cluster->dir . '/journal');
    $volume->fill(leave => $megabytes * $MB);

    my ($dry, $run) = agrees_ok($cluster, [ qw(compact -t t --wal=skip --journal-dir), $journal ]);
    is_deeply([ map { $_->{name} } @{ $dry->{skipped} } ], \@skipped, "the skips with $megabytes MB free");
    is_deeply($dry->{$_}, $run->{$_}, "the run's $_ is the same") for qw(skipped relations);
    $volume->destroy;
}

subtest 'no room for the journal' => sub {
    my $volume  = Reltool::Volume->new(megabytes => 80);
    my $cluster = $source->copy->remove_spare_segments->move_to($volume);
    $volume->fill;
    for my $how (qw(--estimate --dry-run --no-sync)) {
        my $run = $cluster->reltool(qw(truncate -t t), $how);
        exits($run, 1, $how);
        like($run->{stderr}, qr/no room for the journal/, '... names the cause');
    }
    $volume->destroy;
};

subtest 'no room for a visibility map' => sub {
    my $volume  = Reltool::Volume->new(megabytes => 80);
    my $cluster = $source->copy->move_to($volume);
    my $journal = make_dir($cluster->dir . '/journal');
    $volume->fill(leave => $MB / 4);

    my (undef, $run) = agrees_ok($cluster, [ qw(vacuum -t t --wal=skip --journal-dir), $journal ]);
    ok((grep { /too full for visibility/ } @{ $run->{warnings} }), 'the run says so');
    remove_tree($volume->filler_dir);
    is($cluster->start->psql(q{SELECT relallvisible, pg_relation_size(oid, 'vm') FROM pg_class WHERE relname = 't'}),
        '0|0', 'and pg_class does not count on the map');
    $cluster->stop;
    $volume->destroy;
};

subtest 'no room for a rebuild' => sub {
    my $volume  = Reltool::Volume->new(megabytes => 80);
    my $cluster = $source->copy->start;
    $cluster->psql(<<~'SQL');
        CREATE TABLE h AS SELECT generate_series(1, 200000) id;
        CREATE INDEX hashed ON h USING hash (id);
        DELETE FROM h WHERE id % 3 > 0;
        VACUUM h
        SQL
    $cluster->stop->remove_spare_segments->move_to($volume);
    $volume->fill(leave => 4 * $MB);

    my ($estimate, $dry) =
      map { $cluster->reltool_json(qw(compact -t h --reindex --wal=skip), $_) } qw(--estimate --dry-run);
    for my $run ($estimate, $dry) {
        ok((grep { $_->{code} eq 'no_room_to_rebuild' } @{ $run->{json}{skipped} }), 'is foreseen');
        exits($run, 2);
    }
    my %inexact = map { $_->{key} => 1 } @{ $dry->{json}{inexact} };
    ok($inexact{$_}, "$_ is not called exact") for qw(skipped bytes_freed);
    $volume->destroy;
};

done_testing;
