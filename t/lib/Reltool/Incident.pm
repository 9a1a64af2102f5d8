package Reltool::Incident;

# One random incident: clients fill a small real volume until the server dies, and an operator runs
# rescue, at most twice, with no options but those that it names. The server must then run on that
# volume with every commit. All follows from the seed.

use strict;
use warnings;

use File::Basename qw(basename);
use List::Util     qw(any min uniq);
use Reltool::FullDisk qw(drop_failed_extensions);
use Reltool::History::Dice;
use Reltool::Incident::Clients;
use Reltool::Incident::Site;
use Reltool::Judge  qw(judge);
use Reltool::System qw(append_file read_file wait_until);

my $NEW_WAL_BYTES = 32 << 20;
my %OUTCOME       = (0 => 'starts', 2 => 'starts', 1 => 'refused', 4 => 'down');

sub new {
    my ($class, $server, $type, $seed) = @_;
    my $dice = Reltool::History::Dice->new("incident $seed");
    return bless {
        dice    => $dice,
        site    => Reltool::Incident::Site->new($dice, $server, $type),
        cause   => $dice->pick(Reltool::Incident::Clients::causes()),
        runs    => [],
        options => [],
        notes   => [],
    }, $class;
}

# What was met, for the tally.
sub traits {
    my ($self) = @_;
    return $self->{cause}, $self->{site}->traits, @{ $self->{notes} };
}

sub commands { my ($self) = @_; return scalar @{ $self->{runs} } }

sub options {
    my ($self) = @_;
    return uniq map { s/=.*//r } @{ $self->{options} };
}

sub had_second_disk {
    my ($self) = @_;
    return any { /=DIR\z/ } @{ $self->{options} };
}

sub dry_run_missed {
    my ($self) = @_;
    return $self->commands
      && ($OUTCOME{ $self->{dry_run}{exit} } // q{}) ne
      ($OUTCOME{ $self->{runs}[0]{exit} } // q{?});
}

# The exit statuses, and the options of the second command.
sub summary {
    my ($self) = @_;
    my ($one, $two) = @{ $self->{runs} };
    return 'no rescue' if !$one;
    return "dry run $self->{dry_run}{exit}, rescue $one->{exit}"
      . ($two ? ", with @{ $self->{options} } $two->{exit}" : q{});
}

sub _log {
    my ($self, $line) = @_;
    return append_file($self->{site}->cluster->dir . '/incident.log', "$line\n");
}

sub _fill_until_death {
    my ($self)  = @_;
    my $site    = $self->{site};
    my $cluster = $site->prepare;
    my $clients = $self->{clients} = Reltool::Incident::Clients->new(
        %{$self}{qw(dice cause)},
        cluster    => $cluster,
        transcript => sub { $self->_log(@_) }
    );
    $cluster->psql(
        $clients->creation(
            tablespace => $site->has('tablespace volume') && 'annex',
            unlogged   => $site->has('unlogged table')
        )
    );
    $site->go_live;

    # While checkpoints keep recycling its WAL, a server can outlive a full disk.
    my $died = $clients->write_until_full || $clients->write_only_wal(80);
    if (!$died) {
        $site->fill_up(all => 1);
        $died = $clients->write_only_wal(40);
    }
    push @{ $self->{notes} }, 'killed' if !$died;
    $cluster->crash;
    $clients->disconnect;
    die "the server died, but not for lack of space:\n" . substr($cluster->log_text, -2000) . "\n"
      if $cluster->log_text !~ /No space left on device|disk space/;
    return $site->decay;
}

sub _rescue {
    my ($self, @options) = @_;
    my $site = $self->{site};
    $self->_log('-- free: ' . $site->free_space) if $ENV{RELTOOL_KEEP};

    # Unlike the option of that name, this also ends a server that hangs behind the tool.
    my @timeout = (qw(timeout --signal=KILL), $ENV{RELTOOL_TIMEOUT} || 120);
    my $run     = $site->cluster->reltool_json('rescue', $site->vouching_options, @options,
        { wrapper => \@timeout, timeout => $timeout[-1] + 60 });
    $self->_log("-- $run->{command} exits with $run->{exit}\n$run->{stderr}$run->{stdout}");
    return $run;
}

sub _named_options {
    my ($run) = @_;
    my $report = $run->{json} // {};
    return uniq @{ $report->{hint_options} // [] },
      ($report->{error}{hint} // q{}) =~ /--(?:supervisor-paused|assume-stopped)/g;
}

# Files that no recovery needs, and that must therefore be gone before a second disk is asked for.
sub _needless_files {
    my ($self) = @_;
    my $data = $self->{site}->cluster->datadir;
    return grep { -s } glob("$data/pg_wal/xlogtemp.*"),
      map { glob "$_/pgsql_tmp/* $_/*/t[0-9]*_*" } "$data/base", glob "$data/pg_tblspc/*/*";
}

sub _operate {
    my ($self) = @_;
    $self->{dry_run} = $self->_rescue('--dry-run');
    my $runs = $self->{runs};
    push @{$runs}, $self->_rescue;
    my @options = $runs->[0]{exit} ? _named_options($runs->[0]) : ();
    my @flaws;
    if (@options) {
        $self->{options} = [@options];
        push @flaws, map { "a second disk is asked for, while $_ could go" } $self->_needless_files
          if $self->had_second_disk;
        s/=DIR\z/'=' . $self->{site}->second_disk_dir/e for @options;
        ($self->{spool}) = map { /\A--spool-wal=(.*)/ } @options;
        push @{$runs}, $self->_rescue(@options);
    }
    my $run = $runs->[-1];
    die "rescue exits with $run->{exit}; free: " . $self->{site}->free_space . "\n$run->{stderr}\n"
      if ($OUTCOME{ $run->{exit} } // q{}) ne 'starts';
    return @flaws;
}

sub _check_slots {
    my ($self)  = @_;
    my %dropped = map  { /\A--drop-slot=(.*)/ ? ($1 => 1) : () } @{ $self->{options} };
    my @kept    = grep { !$dropped{$_} } $self->{site}->slots;
    my $found   = $self->{site}->cluster->psql(<<~'SQL');
        SELECT string_agg(slot_name, ' ' ORDER BY slot_name) FROM pg_replication_slots
        WHERE pg_walfile_name(restart_lsn) IN (SELECT name FROM pg_ls_waldir())
        SQL
    return $found eq "@kept" ? () : "the slots that have their WAL are ($found), not (@kept)";
}

sub _wait_for_archiver {
    my ($self) = @_;
    my $cluster = $self->{site}->cluster;
    return wait_until(
        'the archiver',
        sub {
            !$cluster->is_running || !(() = glob $cluster->path('pg_wal/archive_status/*.ready'));
        }
    );
}

# Exit status 0 promises room for two more segments, so that much comes with no help at all. Then
# the slots let go, and after each further segment the archiver catches up and a checkpoint recycles.
sub _write_new_wal {
    my ($self)  = @_;
    my $site    = $self->{site};
    my $segment = $site->segment_bytes;
    my $session = $site->cluster->session;
    my $written = 0;
    my $write   = sub {
        my ($segments) = @_;

        # Page and record headers take the rest.
        my $bytes = int($segments * $segment * 0.99 / 16);
        $session->query("SELECT count(pg_logical_emit_message(true, 'new', repeat('x', $bytes))) "
              . 'FROM generate_series(1, 16)');
        $written += 16 * $bytes;
    };
    my $worked = eval {
        local $SIG{PIPE} = 'IGNORE';
        $write->(2) if $self->{runs}[-1]{exit} == 0;
        $session->query('SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots');
        while ($written < $NEW_WAL_BYTES) {
            $self->_wait_for_archiver if $site->has('archiver');
            $session->query('CHECKPOINT');
            $write->(min(1, ($NEW_WAL_BYTES - $written) / $segment + 0.02));
        }
        1;
    };
    my $error = $@;
    $session->quit;
    return if $worked;
    die "after $written bytes of new WAL; free: " . $site->free_space . "\n$error\n";
}

sub _asks_for_room {
    my ($run) = @_;
    return $run->{stderr} =~ /not enough free (?:space|inodes) in "pg_wal"/;
}

# The segment in use and the two spare ones that reclaim keeps can be all that the volume takes.
sub _holds_only_spares {
    my ($report) = @_;
    my @kept = grep { $_->{action} eq 'keep' && $_->{kind} =~ /_wal$/ } @{ $report->{files} };
    return @kept == 2 && !grep { $_->{kind} ne 'future_wal' } @kept;
}

# A segment passes through pg_wal on its way. If unspool finds no room there, the ballast and
# the old WAL go, and the server is stopped, or it would take that room for itself.
sub _unspool {
    my ($self) = @_;
    return if !$self->{spool} || !(() = glob "$self->{spool}/*");
    my $site    = $self->{site};
    my $cluster = $site->cluster;
    my $run     = $cluster->reltool('unspool', $self->{spool});
    if (_asks_for_room($run)) {
        push @{ $self->{notes} }, 'unspool asked for room';
        $site->drop_ballast;
        my @granted = grep { $_ eq '--ignore-wal-keep-size' } @{ $self->{options} };
        my @reclaim = ('reclaim', @granted, $site->vouching_options);
        my $report  = $cluster->stop->reltool_json(@reclaim)->{json};
        $run = $cluster->reltool('unspool', $self->{spool});
        if (_asks_for_room($run) && _holds_only_spares($report)) {
            push @{ $self->{notes} }, 'WAL moved for unspool';
            $cluster->reltool(@reclaim, '--move-wal=' . $site->second_disk_dir);
            $run = $cluster->reltool('unspool', $self->{spool});
        }
        $site->try_start_mended or return 'the server does not start after unspool';
    }
    return $run->{exit} ? "unspool exits with $run->{exit}: $run->{stderr}" : ();
}

# With the spool emptied into it, the archive must have every segment from the first on.
sub _check_archive {
    my ($self) = @_;
    my $cluster = $self->{site}->cluster;
    $self->_wait_for_archiver;
    my %archived = map { hex substr(basename($_), -8) => 1 } glob $cluster->archive_dir . '/0*';
    my $current  = $cluster->psql('SELECT pg_walfile_name(pg_current_wal_lsn())');
    my ($first, $next) = map { hex substr $_, -8 } $self->{site}->first_archived, $current;
    my @missing = grep { !$archived{$_} } $first .. $next - 1;
    return @missing ? "the archive lacks the segments @missing" : ();
}

# Reading every row writes WAL for hint bits, and the judge writes more: both need a roomy copy.
sub _judge_copy {
    my ($self) = @_;
    my $copy   = $self->{copy} = $self->{site}->cluster->stop->copy;
    drop_failed_extensions($copy);
    my @flaws  = $self->{clients}->check_rows($copy->start(conf => { archive_mode => 'off' }));
    return @flaws,
      judge(
        $copy->stop, undef,
        in_place  => 1,
        catalogs  => $self->{dice}->one_in(8) ? 1 : 0,
        databases => ['postgres']
      );
}

sub _play {
    my ($self, $flaws) = @_;
    my $site = $self->{site};
    $self->_fill_until_death;
    push @{$flaws}, $self->_operate;
    $site->try_start_mended or die "the server does not start:\n" . $site->cluster->log_text . "\n";
    push @{$flaws}, $self->{clients}->check_ledger($site->cluster), $self->_check_slots;
    $self->_write_new_wal;
    push @{$flaws}, $self->_unspool, $self->_check_archive if $site->has('archiver');
    push @{$flaws}, $self->_judge_copy;
    return;
}

# Returns what is wrong. Under RELTOOL_KEEP, a failed incident leaves its logs and its images.
sub play {
    my ($self) = @_;
    my @flaws;
    eval { $self->_play(\@flaws); 1 } or push @flaws, $@;
    if (@flaws && $ENV{RELTOOL_KEEP}) {
        $_->crash for grep { defined } $self->{site}->cluster, $self->{copy};
    }
    else {
        $_->destroy for grep { defined } $self->{site}, $self->{copy};
    }
    return @flaws;
}

1;
