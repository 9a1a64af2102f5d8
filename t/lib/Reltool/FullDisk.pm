package Reltool::FullDisk;

# Brings real servers down, for the tests of reclaim and rescue.

use strict;
use warnings;

use Carp           qw(croak);
use Exporter       qw(import);
use File::Basename qw(basename);
use Reltool::Cluster;
use Reltool::Shim   qw(tree_bytes);
use Reltool::System qw(wait_until);

our @EXPORT_OK = qw(small_cluster quota_for fill_until_panic burn_wal segments paths_with rows);

# A running cluster with 1 MB segments and a table "t". The options are those of Reltool::Cluster;
# "start" has those of its start().
sub small_cluster {
    my (%options) = @_;
    my $cluster =
      Reltool::Cluster->new(wal_segsize => 1, %options)->start(%{ $options{start} // {} });
    $cluster->psql('CREATE TABLE t (id serial PRIMARY KEY)');
    return $cluster;
}

# Shim settings under which the cluster's directory, with its spool, has so many bytes free.
sub quota_for {
    my ($cluster, $free) = @_;
    return {
        quota   => { $cluster->dir => tree_bytes($cluster->dir) + $free },
        no_sync => 1,
        program => undef,
        path    => '^$'
    };
}

# Commits rows, each with much WAL, until the server dies. Returns how many it acknowledged.
sub fill_until_panic {
    my ($cluster) = @_;
    my $row = q{BEGIN; SAVEPOINT s; INSERT INTO t VALUES (DEFAULT); COMMIT;
        \echo committed
        SELECT pg_logical_emit_message(true, 'x', repeat('x', 300000));
    };

    # A checkpoint may run out of space first, which the server survives.
    my $checkpoint = "\\set ON_ERROR_STOP 0\nCHECKPOINT;\n\\set ON_ERROR_STOP 1\n";
    my $result     = $cluster->try_psql(join q{}, ($row x 3 . $checkpoint) x 40);
    croak "the server did not die: $result->{stderr}" if $result->{stderr} !~ /PANIC|connection/;
    wait_until('the server to die', sub { !$cluster->is_running });
    return scalar grep { $_ eq 'committed' } split /\n/, $result->{stdout};
}

# Closes so many segments, each with a new row of "t".
sub burn_wal {
    my ($cluster, $count) = @_;
    $cluster->psql('INSERT INTO t VALUES (DEFAULT); SELECT pg_switch_wal();' x $count);
    return $cluster;
}

sub segments {
    my ($cluster) = @_;
    return grep { /^[0-9A-F]{24}$/ } map { basename($_) } glob $cluster->path('pg_wal/*');
}

# The files in a JSON report that have this action, and this kind if one is given.
sub paths_with {
    my ($result, $action, $kind) = @_;
    return map { $_->{path} }
      grep     { $_->{action} eq $action && (!$kind || $_->{kind} eq $kind) }
      @{ $result->{json}{files} };
}

sub rows {
    my ($cluster) = @_;
    return $cluster->psql('SELECT count(*) FROM t');
}

1;
