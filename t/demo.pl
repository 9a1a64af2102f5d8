# "make demo": bloats a scratch cluster, vacuums and compacts it, and has the server check it.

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

sub show_run {
    my ($cluster, $command, @options) = @_;
    print "\n\$ pg_reltool $command @options -D ", $cluster->datadir, "\n";
    my $run = $cluster->reltool($command, @options);
    print $run->{stdout}, $run->{stderr};
    die "pg_reltool exited with $run->{exit}\n" if $run->{exit};
    return measure($cluster);
}

STDOUT->autoflush;
printf "Making a scratch PostgreSQL %d cluster: a table of %d rows, four in five deleted.\n",
  default_server()->major, $ROWS;
my $cluster  = workload_cluster('dense', $ROWS);
my $snapshot = snapshot($cluster);
my @stages =
  (measure($cluster), map { show_run($cluster, $_, qw(-t accounts)) } qw(vacuum compact));

my $LINE = "%-12s %10s %14s %14s\n";
printf "\n$LINE", 'accounts', 'before', 'after vacuum', 'after compact';
for my $figure ('live rows', 'dead tuples', 'table (kB)') {
    printf $LINE, $figure, map { $_->{$figure} } @stages;
}

print
  "\nStarting the server to check rows, checksums, indexes and maps, before and after new writes.\n";
my @complaints = judge($cluster, $snapshot, in_place => 1);
die join("\n", @complaints), "\n" if @complaints;
print "The server finds nothing wrong. The scratch cluster is removed.\n";
