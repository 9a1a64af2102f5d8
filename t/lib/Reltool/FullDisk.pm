package Reltool::FullDisk;

# Brings real servers down, for the tests of reclaim and rescue.

use strict;
use warnings;

use Carp           qw(croak);
use Exporter       qw(import);
use File::Basename qw(basename);
use Reltool::Cluster;
use Reltool::Shim   qw(tree_bytes);
use Reltool::System qw(wait_until read_file make_dir copy_tree remove_tree give_away);
use Reltool::Volume;

our @EXPORT_OK = qw(
  small_cluster quota_for fill_until_panic burn_wal segments paths_with rows
  cluster_on update_until_panic disk_dir split_off steps_of drop_failed_extensions
);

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
    my $result     = $cluster->try_psql(join q{}, ($row x 3 . $checkpoint) x 60);
    croak "the server did not die: $result->{stderr}" if $result->{stderr} !~ /PANIC|connection/;
    wait_until('the server to die', sub { !$cluster->is_running });
    return scalar grep { $_ eq 'committed' } split /\n/, $result->{stdout};
}

# A stopped cluster on a new real volume of this type, and the volume, which has about "free"
# megabytes left. Table "t" has 20,000 rows, whose "n" add up to the number of committed updates.
# Other options: inodes, sql (to run before the move), and those of Reltool::Cluster.
sub cluster_on {
    my ($type, %options) = @_;
    my $cluster = Reltool::Cluster->new(wal_segsize => 1, %options)->start;
    $cluster->psql(<<~'SQL' . ($options{sql} // q{}));
        CREATE TABLE t (id int PRIMARY KEY, n int, pad text);
        INSERT INTO t SELECT i, 0, repeat('x', 100) FROM generate_series(1, 20000) i;
        SQL
    my $used   = tree_bytes($cluster->stop->datadir) >> 20;
    my $volume = Reltool::Volume->new(
        type      => $type,
        megabytes => $type eq 'tmpfs' ? $used + $options{free} + 1 : 320,
        inodes    => $options{inodes}
    );
    $cluster->move_to($volume);
    return ($cluster, $volume->add_ballast(leave => $options{free} << 20));
}

# Updates all of "t" until the server dies of its full disk. Returns the sum that "n" must have.
sub update_until_panic {
    my ($cluster) = @_;
    my $update    = $cluster->try_psql("UPDATE t SET n = n + 1;\n\\echo committed\n" x 100);
    my $message   = q{SELECT pg_logical_emit_message(true, 'x', repeat('x', 300000));};

    # A table that cannot grow is only an error. WAL that cannot be written is the end.
    my $final = $update->{stderr} =~ /PANIC|connection/ ? $update : $cluster->try_psql("$message\n" x 500);

    # On btrfs even an overwrite can fail. With no buffer to be had, the server neither works nor dies.
    my $is_stuck = $final->{stderr} =~ /could not write block .*No space left/ && $final->{stderr} !~ /PANIC/;
    $cluster->crash if $is_stuck;
    wait_until('the server to die', sub { !$cluster->is_running });
    croak 'the server did not PANIC: ' . $cluster->log_text
      if !$is_stuck && $cluster->log_text !~ /PANIC: .*No space left/;
    return 20_000 * grep { $_ eq 'committed' } split /\n/, $update->{stdout};
}

# A new directory on a second real disk, which is not memory.
my ($second_disk, $directories);

sub disk_dir {
    $second_disk //= Reltool::Volume->new(type => 'ext4', megabytes => 1000);
    return make_dir($second_disk->dir . '/dir' . ++$directories);
}

# Moves the directory at, or behind, this entry of a stopped cluster to a volume, and links to it.
sub split_off {
    my ($entry, $volume) = @_;
    my ($from,  $to)     = (readlink($entry) // $entry, $volume->dir . q{/} . basename($entry));
    copy_tree($from, $to);
    remove_tree($from, $entry);
    symlink $to, $entry or croak "symlink $entry: $!";
    give_away($entry);
    return $volume;
}

sub steps_of {
    my ($result) = @_;
    return join "\n", @{ $result->{json}{steps} };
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

# A server that cannot extend a file leaves part of a block of zeros. It ignores that itself, but
# pg_checksums does not.
sub drop_failed_extensions {
    my ($cluster) = @_;
    for my $file (grep { m{/\d+(?:_\w+)?\z} } glob $cluster->path('{base,pg_tblspc/*/*}/*/*')) {
        my $part = (-s $file || 0) % 8192 or next;
        next if substr(read_file($file), -$part) =~ /[^\0]/;
        truncate $file, (-s $file) - $part or die "truncate $file: $!\n";
    }
    return;
}

1;
