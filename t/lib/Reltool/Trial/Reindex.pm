package Reltool::Trial::Reindex;

# A Reltool::Trial::Rescue for --reindex. Its table has an index that is emptied, one that is rebuilt
# beside its old file, a BRIN index, and one that was invalid already. The server's WAL fills a
# segment that the archive has yet to get.

use strict;
use warnings;

use parent 'Reltool::Trial::Rescue';
use Digest::MD5 qw(md5_hex);
use Reltool::Cluster;
use Reltool::Judge   qw(snapshot judge);
use Reltool::Reindex qw(bloated_table invalid_indexes);
use Reltool::System  qw(make_dir write_file);
use Reltool::Tree    qw(digest);
use Reltool::Trial::WholeTree;

my $MB = 1024 * 1024;

sub new {
    my ($class) = @_;
    my $cluster = Reltool::Cluster->new(
        wal_segsize => 1,
        conf        => { wal_recycle => 'off', shared_buffers => '2MB', min_wal_size => '2MB' }
    )->start;
    $cluster->psql(
        q{CREATE FUNCTION same(box) RETURNS box IMMUTABLE LANGUAGE sql AS 'SELECT $1';}
          . bloated_table(
            't', 2000,
            emptied => 'gist (area)',
            beside  => 'gist (same(area))',
            brin    => 'brin (id) WITH (pages_per_range = 1)',
            invalid => 'hash (id) WHERE id < 0'
          )
          . <<~'SQL');
        UPDATE pg_index SET indisvalid = false, indisready = false WHERE indexrelid = 't_invalid'::regclass;
        UPDATE pg_database SET datistemplate = false;
        DROP DATABASE template0;
        DROP DATABASE template1;
        SELECT pg_switch_wal();
        CHECKPOINT;
        SELECT pg_logical_emit_message(false, '', repeat('x', 800 * 1024));
        SQL
    my $self = bless { cluster => $cluster }, $class;
    unlink $cluster->stop->log_file;
    $cluster->configure(archive_mode => 'on', archive_command => q{});
    @{$self}{qw(start segment)} =
      @{ $cluster->controldata }{ 'Latest checkpoint location', q{Latest checkpoint's REDO WAL file} };
    $self->{before} = snapshot($cluster, tables => ['t'], catalogs => 0);
    make_dir($cluster->dir . "/$_") for qw(elsewhere volume space tmp);
    $self->{tree} = Reltool::Trial::WholeTree->new($cluster->dir);

    my %common = (
        from    => sub { {} },
        says    => qr/t_emptied .* empty and rebuild.*t_beside .* rebuild.*t_brin .* summarize/s,
        halfway => { calls => ['write'], path => '/base/[0-9]+/[0-9]', kill_at => 3 }
    );
    $self->{cases} = {
        'compact --reindex' => { %common, command => [qw(compact -j1 -t t --reindex)] },
        'compact --reindex --wal=skip' =>
          { %common, command => [qw(compact -j1 -t t --reindex --wal=skip)], skips_wal => 1 },
        'rescue --reindex' =>
          { %common, command => [qw(rescue -j1 --reindex --target-free=100MB -S pg_catalog)] },
    };
    return $self;
}

sub choose {
    my ($self, $name) = @_;
    my $case = $self->SUPER::choose($name);
    $case->{group} = '--reindex';
    return $case;
}

# No segment may be gone, each full one must wait for the archiver, and no other.
sub _wal_flaws {
    my ($self)  = @_;
    my $cluster = $self->cluster;
    my $end     = $cluster->controldata->{q{Latest checkpoint's REDO WAL file}};
    my @flaws;
    for my $number (hex(substr $self->{segment}, -8) .. hex substr $end, -8) {
        my $name     = sprintf '%s%08X', substr($end, 0, 16), $number;
        my $is_ready = -e $cluster->path("pg_wal/archive_status/$name.ready");
        push @flaws, "segment $name is lost" if !-e $cluster->path("pg_wal/$name");
        push @flaws, "segment $name " . ($is_ready ? 'is' : 'is not') . ' marked ready'
          if $is_ready xor $name lt $end;
    }
    return @flaws;
}

# Leaves the server running, once it has run the steps that a report requires.
sub server_flaws {
    my ($self, @steps) = @_;
    my $cluster = $self->cluster;
    return 'the server does not start: ' . $cluster->log_text if !$cluster->try_start;
    $cluster->wait_for_recovery or return 'replay fails: ' . $cluster->log_text;
    $cluster->psql($_) for @steps;
    my $invalid = invalid_indexes($cluster);
    return "the invalid indexes are: $invalid" if $invalid ne 't_invalid';
    return judge($cluster->stop, $self->{before}, in_place => 1);
}

sub _follower_flaws {
    my ($self, $state, @steps) = @_;
    $self->restore({ map { $_ => $state->{$_} } grep { m{^data/pg_wal/0} && defined $state->{$_} } keys %{$state} });
    write_file($self->cluster->path('recovery.signal'), q{});
    $self->cluster->configure(restore_command => 'false', archive_mode => 'off');
    return map { "a follower: $_" } $self->server_flaws(@steps);
}

# Equal for states that differ only in times, and in the cache files that a server removes as it starts.
# WAL that cannot be listed up to its last checkpoint counts with all its bytes.
sub _verdict_key {
    my ($self, $state, $control) = @_;
    my $records = $self->cluster->waldump('-s', $self->{start})->{stdout} =~ s/\d{4}-\d\d-\d\d [\d:.]+//gr;
    my $end     = sprintf '%X/%08X', map { hex } split m{/}, $control->{'Latest checkpoint location'};
    return md5_hex(
        digest($state, qr{^data/(?:base|global|pg_xact)/(?!.*pg_(?:internal|control))}),
        @{$control}{ sort grep { !/Time of|last modified/ } keys %{$control} },
        $records =~ /lsn: $end,.*CHECKPOINT_SHUTDOWN.*\n\z/ ? $records : digest($state, qr{^data/pg_wal/})
    );
}

# What keeps the cluster from being whole. An index may be invalid only if what the run has printed
# holds its REINDEX.
sub flaws {
    my ($self, $printed) = @_;
    return 'the cluster is fenced' if $self->is_fenced;
    my $control = $self->cluster->controldata;
    my $phase   = $control->{'Database cluster state'};
    return "the cluster is $phase" if $phase ne 'shut down';

    my @steps   = ($printed // q{}) =~ /was emptied: (REINDEX .*);/g;
    my $state   = $self->state;
    my $key     = "@steps " . $self->_verdict_key($state, $control);
    my @orphans = @{ $self->run(qw(inspect --format=json))->{json}{orphans} };
    return (
        (map { "$_ is left over" } grep { defined $state->{$_} && m{^data/(?:.*pg_reltool|postmaster[.]pid)} } keys %{$state}),
        (map { "$_->{path} is an orphan" } @orphans),
        $self->_wal_flaws,
        $self->with_server("primary $key", sub { $self->server_flaws(@steps) }),
        $self->{case}{skips_wal}
        ? ()
        : $self->with_server("follower $key", sub { $self->_follower_flaws($state, @steps) })
    );
}

sub flaws_after_resume {
    my ($self) = @_;
    return $self->flaws if !$self->is_fenced;
    my @flaws  = $self->fence_flaws;
    my $result = $self->run(qw(resume -j1));
    return (@flaws, "resume exits with $result->{exit}: $result->{stderr}") if $result->{exit};
    return (@flaws, $self->flaws);
}

1;
