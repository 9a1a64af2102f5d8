# "make demo": bloats a scratch cluster, vacuums it offline, and has the server check the result.

use strict;
use warnings;

use List::Util qw(sum0);
use Reltool::Test;
use Reltool::Workload qw(workload_cluster heap_blocks);

my $ROWS = 200_000;

sub measure {
    my ($cluster) = @_;
    my %figures = (
        'dead tuples' => sum0(values %{ dead_tuples($cluster, tables => ['accounts']) }),
        'table (kB)'  => heap_blocks($cluster) * 8,
    );
    my $copy = $cluster->copy->start;
    $figures{'live rows'} = $copy->psql('SELECT count(*) FROM accounts');
    $copy->destroy;
    return \%figures;
}

STDOUT->autoflush;
printf
  "Making a scratch PostgreSQL %d cluster: a table of %d rows, the last three quarters deleted.\n",
  default_server()->major, $ROWS;
my $cluster  = workload_cluster('tail', $ROWS);
my $snapshot = snapshot($cluster);
my $before   = measure($cluster);

printf "\n\$ pg_reltool vacuum -D %s\n", $cluster->datadir;
my $run = $cluster->reltool('vacuum');
print $run->{stdout}, $run->{stderr};
die "pg_reltool exited with $run->{exit}\n" if $run->{exit};

my $after = measure($cluster);
printf "\n%-12s %10s %10s\n", 'accounts', 'before', 'after';
printf "%-12s %10d %10d\n", $_, $before->{$_}, $after->{$_}
  for 'live rows', 'dead tuples', 'table (kB)';

print
  "\nStarting the server to check rows, checksums, indexes and maps, before and after new writes.\n";
my @complaints = judge($cluster, $snapshot, in_place => 1);
die join("\n", @complaints), "\n" if @complaints;
print "The server finds nothing wrong. The scratch cluster is removed.\n";
