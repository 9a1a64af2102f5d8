# Faults that the fuzzers found, as a user would have met them.

use strict;
use warnings;

use FindBin;
use lib "$FindBin::Bin/lib";
use Reltool::Test;
use Test::More;

my $cluster = Reltool::Cluster->new->start;
$cluster->psql(<<~'SQL');
    CREATE TABLE t (id int);
    CREATE INDEX t_id ON t (id) WITH (fillfactor = 10);
    INSERT INTO t SELECT generate_series(1, 1000);
    DELETE FROM t WHERE id BETWEEN 20 AND 700;
    SQL
my $index = $cluster->relation_path('t_id');

# The root is block 3. With no room to build the tree anew, its emptied leaves are deleted.
subtest 'a wrong downlink that only the deletion of pages would follow' => sub {
    $cluster->stop->patch_page(
        $index, 3,
        sub {
            my ($one, $other) = map { $_->{offset} } (line_pointers($_))[ 2, 4 ];
            substr $_, $one, 4, substr $_, $other, 4, substr $_, $one, 4;
        }
    );
    my %full = (
        fail_at => 1,
        calls   => [qw(write allocate)],
        errno   => 'ENOSPC',
        path    => 'pg_reltool.scratch'
    );
    my $run = $cluster->reltool(qw(compact -t t), { shim => \%full });
    exits $run, 2, 'does not leave the cluster fenced';
    like $run->{stdout}, qr/block 3: downlink leads to block/, 'is reported';
    is $cluster->start->psql(
        'REINDEX INDEX t_id; SELECT count(*), pg_relation_size(\'t\') / 8192 FROM t'),
      '319|5', 'before any row has moved';
};

done_testing;
