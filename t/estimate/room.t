# What --estimate says of the disk, on a volume that is really that full.

use strict;
use warnings;

use FindBin;
use lib "$FindBin::Bin/../lib";
use Reltool::Estimate qw(agrees_ok);
use Reltool::FullDisk qw(cluster_on);
use Reltool::Test;
use Reltool::Volume qw(need_volumes);
use Test::More;

need_volumes();

my ($cluster, $volume) = cluster_on('tmpfs', free => 60, conf => { autovacuum => 'off' }, sql => <<~'SQL');
    CREATE TABLE wide (id int PRIMARY KEY, pad char(1000));
    INSERT INTO wide SELECT g, '' FROM generate_series(1, 24000) g;
    DELETE FROM wide WHERE id % 7 = 0;
    SQL
my @vacuum = qw(vacuum -t wide);

# Without the segments that lie ready, the run must make its own.
$cluster->stop->remove_spare_segments;

my $peak = $cluster->reltool_json(@vacuum, '--estimate')->{json}{peak_disk_bytes};
cmp_ok($peak, '>', 16 * 2**20, 'the WAL needs room');

$volume->fill(leave => 2**20);
my $estimate = $cluster->reltool_json(@vacuum, '--estimate');
my $run      = $cluster->reltool_json(@vacuum);
exits($_, 1, 'with too little room') for $estimate, $run;
is($estimate->{json}{error}{message}, $run->{json}{error}{message}, '... for the same reason');

remove_tree($volume->filler_dir);
$volume->fill(leave => $peak);
run_or_die([ qw(chmod -R a-w), $cluster->datadir ]);
$estimate = $cluster->reltool_json(@vacuum, '--estimate');
run_or_die([ qw(chmod -R u+w), $cluster->datadir ]);
exits($estimate, 0, 'with the room that it named, and read-only files');
agrees_ok($estimate, $cluster->reltool_json(@vacuum), 'the run gets through');
$volume->destroy;

done_testing;
