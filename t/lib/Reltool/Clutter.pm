package Reltool::Clutter;

# A running cluster with files of every category, each made by the server, and helpers that check
# the report of inspect against the files themselves.

use strict;
use warnings;

use Carp       qw(croak);
use Exporter   qw(import);
use File::Find qw(find);
use List::Util qw(sum0);
use Reltool::Cluster;
use Reltool::System qw(give_away spawn finish wait_until);
use Test::More      ();

our @EXPORT_OK = qw(cluttered_cluster crash_cluttered next_segments walk_files adds_up files_in);

# Ends so many WAL segments, and returns their names.
sub next_segments {
    my ($cluster, $count) = @_;
    return split /\n/, $cluster->psql(<<~'SQL' x $count);
        SELECT pg_logical_emit_message(true, 'fill', '') \gset
        SELECT pg_walfile_name(pg_switch_wal());
        SQL
}

sub _archive_all {
    my ($cluster, @segments) = @_;
    wait_until('the archiver',
        sub { -e $cluster->path("pg_wal/archive_status/$segments[-1].done") });
    return @segments;
}

# Leaves recycled segments, then some that nothing needs, that a slot holds, and that wait for the
# archiver. Returns their names, which include those that a command spills into.
sub _clutter_wal {
    my ($cluster) = @_;
    my %wal;
    _archive_all($cluster, next_segments($cluster, 18));
    $cluster->psql(q{CHECKPOINT; SELECT pg_create_physical_replication_slot('gone', true)});
    $wal{wal_unneeded} = [ next_segments($cluster, 2) ];
    $cluster->psql(q{CHECKPOINT; SELECT pg_create_physical_replication_slot('standby_1', true)});
    $wal{wal_slots} = [ _archive_all($cluster, next_segments($cluster, 3)) ];
    Reltool::System::write_file($cluster->dir . '/archive_is_down', q{});
    $wal{wal_archiver} = [ next_segments($cluster, 4) ];
    return \%wal;
}

# Returns the cluster, and what was made: {wal => {CATEGORY => [NAME...]}, orphan => PATH}.
sub cluttered_cluster {
    my (%options) = @_;
    my $cluster = Reltool::Cluster->new(wal_segsize => 1, %options);
    $cluster->configure(
        wal_level         => 'logical',
        min_wal_size      => '32MB',
        archive_mode      => 'on',
        archive_command   => 'test ! -e ../archive_is_down',
        logging_collector => 'on',
        log_directory     => '../logs',
        $cluster->major >= 13 ? (logical_decoding_work_mem => '64kB') : (),
    );
    rename $cluster->path('pg_wal'), $cluster->dir . '/wal'
      and symlink $cluster->dir . '/wal', $cluster->path('pg_wal')
      or croak "move pg_wal: $!";
    give_away($cluster->path('pg_wal'));

    $cluster->start->create_tablespace('outside');
    $cluster->psql(<<~'SQL');
        CREATE TABLE events (id int PRIMARY KEY USING INDEX TABLESPACE outside, body text);
        ALTER TABLE events ALTER body SET STORAGE EXTERNAL;
        INSERT INTO events SELECT g, repeat('x', CASE WHEN g % 100 = 0 THEN 9000 ELSE 500 END)
        FROM generate_series(1, 3000) g;
        DELETE FROM events WHERE id > 2000;
        SQL
    my %made = (wal => _clutter_wal($cluster));

    $cluster->psql(q{SELECT pg_create_logical_replication_slot('feed', 'test_decoding')});
    $cluster->psql(q{BEGIN; CREATE TABLE pending AS SELECT 1 AS id; PREPARE TRANSACTION 'it''s'});
    $made{decoder} = spawn(
        [ $cluster->bin('pg_recvlogical'), qw(-d postgres -S feed --start --no-loop -f /dev/null) ],
        env => $cluster->client_env
    );
    $made{session} = $cluster->session;
    $made{orphan}  = $made{session}->query(<<~'SQL');
        SET work_mem = '64kB';
        SET temp_tablespaces = outside;
        CREATE TEMP TABLE scratch AS SELECT generate_series(1, 5000);
        RESET temp_tablespaces;
        BEGIN;
        DECLARE sorted CURSOR FOR SELECT g FROM generate_series(1, 20000) g ORDER BY -g;
        MOVE 1 IN sorted;
        CREATE TABLE half_made AS SELECT generate_series(1, 5000);
        SELECT pg_relation_filepath('half_made')
        SQL
    $cluster->psql('CHECKPOINT');
    wait_until('spill', sub { my @files = glob $cluster->path('pg_replslot/feed/xid-*') });
    $cluster->psql(q{SELECT pg_drop_replication_slot('gone')});
    return ($cluster, \%made);
}

sub crash_cluttered {
    my ($cluster, $made) = @_;
    $cluster->crash;
    finish($made->{decoder});
    $made->{session}->quit;
    return $cluster;
}

# Maps the path of each regular file to its size, following the links to directories.
sub walk_files {
    my ($directory, $prefix) = @_;
    my %files;
    my $visit = sub {
        my $name = ($prefix // q{}) . substr $_, length "$directory/./";
        if (-l && -d) { %files = (%files, %{ walk_files($_, "$name/") }) }
        elsif (!-l && -f) { $files{$name} = -s _ || 0 }
    };
    find({ wanted => sub { $visit->() if $_ ne "$directory/." }, no_chdir => 1 }, "$directory/.");
    return \%files;
}

# The paths in a category, sorted, from a report made with -v.
sub files_in {
    my ($report, $category) = @_;
    my @paths = sort map { $_->{path} } grep { $_->{category} eq $category } @{ $report->{files} };
    return @paths;
}

# Tests that a report made with -v lists exactly these files, and that all its sums agree.
sub adds_up {
    my ($report, $files, $name) = @_;
    local $Test::Builder::Level = $Test::Builder::Level + 1;    ## no critic (ProhibitPackageVars)
    my @listed = grep { $_->{reason} !~ /special file/ } @{ $report->{files} };
    my %sums   = map  { $_ => 0 } keys %{ $report->{categories} };
    $sums{ $_->{category} } += $_->{bytes} for @listed;
    return Test::More::is_deeply(
        {
            files      => { map { $_->{path} => $_->{bytes} } @listed },
            count      => scalar @listed,
            total      => $report->{total_bytes},
            categories => $report->{categories},
            relations  => sum0(map { $_->{bytes} } @{ $report->{relations} }),
            forks      => sum0(map { values %{ $_->{forks} } } @{ $report->{relations} }),
            orphans    => sum0(map { $_->{bytes} } @{ $report->{orphans} }),
        },
        {
            files      => $files,
            count      => scalar keys %{$files},
            total      => sum0(values %{$files}),
            categories => \%sums,
            relations  => $sums{relations},
            forks      => $sums{relations},
            orphans    => $sums{orphans},
        },
        $name
    );
}

1;
