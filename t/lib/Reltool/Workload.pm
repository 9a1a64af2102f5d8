package Reltool::Workload;

# The bloated table of bench/bench.sql, for the benchmarks, the demo and the tests.

use strict;
use warnings;

use Carp     qw(croak);
use Exporter qw(import);
use Reltool::Cluster;
use Reltool::System qw(checkout read_file);

our @EXPORT_OK = qw(patterns workload_cluster server_vacuum heap_blocks);

sub patterns { return qw(dense sparse tail churn) }

# A stopped cluster with the table "accounts". Takes the options of Reltool::Cluster->new.
sub workload_cluster {
    my ($pattern, $rows, %options) = @_;
    croak "unknown pattern \"$pattern\"" if !grep { $_ eq $pattern } patterns();
    my $cluster =
      Reltool::Cluster->new(%options)->start(conf => { fsync => 'off', max_wal_size => '128MB' });
    $cluster->psql(
        read_file(checkout() . '/bench/bench.sql'),
        vars => { rows => $rows, pattern => $pattern }
    );
    $cluster->relation_path('accounts');
    return $cluster->stop;
}

sub server_vacuum {
    my ($cluster, $how) = @_;
    my $result = $cluster->single_user('VACUUM ' . ($how // q{}) . ' accounts');
    croak "the server's VACUUM failed: $result->{stderr}" if $result->{exit};
    return $cluster;
}

sub heap_blocks {
    my ($cluster) = @_;
    return $cluster->block_count($cluster->relation_path('accounts'));
}

1;
