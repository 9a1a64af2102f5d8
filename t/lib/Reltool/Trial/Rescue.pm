package Reltool::Trial::Rescue;

# A Reltool::Trial for rescue and for moves of the WAL. Beside the data directory lie four file
# systems of the shim's: "elsewhere" to borrow or move to, "volume" for a pg_wal that is a link from
# the start, "space" for a tablespace, and "tmp" as TMPDIR. choose() picks a case: a command, its
# first state, and its disks.

use strict;
use warnings;

use Carp qw(croak);
use parent 'Reltool::Trial';
use Reltool::Campaign qw(thorough);
use Reltool::FullDisk qw(small_cluster segments);
use Reltool::Shim     qw(tree_bytes);
use Reltool::System   qw(make_dir read_file write_file);
use Reltool::Tool     qw(start_reltool finish_reltool);
use Reltool::Tree     qw(digest link_text);
use Reltool::Trial::WholeTree;

my $MB       = 1024 * 1024;
my $SEGMENTS = 9;

my $ROWS = <<~'SQL';
    SELECT bt_index_check('t_pkey', true);
    SELECT count(*), sum(hashtext(t::text)) FROM t;
    SELECT count(*), sum(hashtext(grown::text)) FROM grown;
    SELECT count(*), sum(id) FROM hollow;
    SQL

# Replay overwrites "t", fills "grown" from nothing, and makes two tables that are never committed.
sub _crash {
    my ($cluster) = @_;
    $cluster->psql(sprintf q{CREATE TABLESPACE space LOCATION '%s'},
        make_dir($cluster->dir . '/space'));
    $cluster->psql(<<~'SQL');
        CREATE EXTENSION amcheck;
        UPDATE pg_database SET datistemplate = false;
        DROP DATABASE template0;
        DROP DATABASE template1;
        ALTER TABLE t ADD pad text;
        INSERT INTO t (pad) SELECT repeat('x', 1000) FROM generate_series(1, 700);
        CREATE TABLE hollow AS SELECT id, pad FROM t WHERE id <= 100;
        DELETE FROM hollow WHERE id > 10;
        VACUUM (TRUNCATE false) hollow;
        CREATE TABLE grown (id int, pad text) WITH (fillfactor = 10);
        CREATE TABLE statements (id int);
        CREATE UNLOGGED TABLE unlogged (id int);
        SELECT pg_switch_wal();
        CHECKPOINT;
        DELETE FROM t WHERE id % 7 > 0;
        INSERT INTO grown SELECT generate_series(1, 300), repeat('x', 700);
        SQL
    my $session = $cluster->session;

    # On 12 the record that makes a file has an XID only if the transaction had one before.
    $session->query('BEGIN' . ($cluster->major < 13 ? '; SELECT txid_current()' : q{}));
    $session->query(<<~'SQL');
        CREATE TABLE doomed WITH (fillfactor = 10) AS SELECT generate_series(1, 130), repeat('x', 700);
        CREATE TABLE apart WITH (fillfactor = 10) TABLESPACE space AS TABLE doomed LIMIT 30;
        SQL
    $cluster->psql('INSERT INTO t DEFAULT VALUES; SELECT pg_switch_wal();' x $SEGMENTS);
    $cluster->psql('INSERT INTO t DEFAULT VALUES');
    my ($rows, $grown) = ($cluster->psql($ROWS), $cluster->relation_path('grown'));
    $cluster->relation_path('statements');
    unlink $cluster->crash->log_file;
    truncate $_, 0 or croak "truncate $_: $!" for $grown, glob $cluster->dir . '/space/PG_*/*/*';
    return $rows;
}

sub new {
    my ($class) = @_;
    my $cluster =
      small_cluster(conf => { wal_recycle => 'off', archive_mode => 'on', archive_command => q{} });
    my $self = bless { cluster => $cluster, rows => _crash($cluster) }, $class;

    # The archive has all but one segment, and there is one spare.
    my @ready = glob $cluster->path('pg_wal/archive_status/*.ready');
    ($self->{waiting}) = pop(@ready) =~ /(\w+)[.]ready$/;
    rename($_, s/ready$/done/r) or croak "rename $_: $!" for @ready;
    my $redo = $cluster->controldata->{q{Latest checkpoint's REDO WAL file}};
    unlink map { $cluster->path("pg_wal/$_") } map { ($_, "archive_status/$_.done") }
      grep { $_ lt $redo } segments($cluster);
    $self->{spare} = (segments($cluster))[-1] =~ s/(\w{8})$/sprintf '%08X', 1 + hex $1/er;
    write_file($cluster->path("pg_wal/$self->{spare}"), "\0" x $MB);

    make_dir($cluster->dir . "/$_") for qw(elsewhere volume tmp);
    $self->{tree}  = Reltool::Trial::WholeTree->new($cluster->dir);
    $self->{cases} = { $self->_cases };
    return $self;
}

# ---- First states

sub _crashed { return {} }

sub _without_spares {
    my ($self) = @_;
    my @maps = grep { /_fsm$/ } keys %{ $self->tree->first };
    return { map { $_ => undef } "data/pg_wal/$self->{spare}", @maps };
}

sub _linked {
    my ($self) = @_;
    my ($wal, $home) = ($self->cluster->path('pg_wal'), $self->cluster->dir . '/volume/wal');
    $self->restore;
    rename $wal, $home and symlink $home, $wal or croak "move $wal: $!";
    return $self->state;
}

sub _clean {
    my ($self) = @_;
    return $self->{clean} //= do {
        my $cluster = $self->restore->cluster;
        $cluster->start->psql('INSERT INTO unlogged VALUES (1)');
        unlink $cluster->stop->log_file;
        $self->state;
    };
}

sub _standby {
    my ($self) = @_;
    my $cluster = $self->restore($self->_clean)->cluster;
    write_file($cluster->path('standby.signal'), q{});
    $cluster->start->poll('SELECT pg_is_in_recovery()');
    unlink $cluster->crash->log_file;
    return $self->state;
}

sub _in_compact {
    my ($self) = @_;
    my %shim = (tear_at => 2, path => '/base/[0-9]+/[0-9]', calls => ['write']);
    $self->restore($self->_clean)->run(qw(compact -j1 -t t), { shim => \%shim });
    croak 'compact was not killed behind its fence' if !$self->is_fenced;
    write_file($self->cluster->path("pg_wal/xlogtemp.$_"), 'x') for 1, 2;
    return $self->state;
}

# ---- Cases
#
#   from      makes the first state
#   free      bytes on the data's file system, if it is short of them
#   full      another file system, that has none
#   says      what a whole run must report, so that the case is known to take those steps
#   exit      its exit status, if that is not 0 or 2
#   halfway   the shim's settings for a kill that leaves much to resume
#   wal       where the WAL may lie in the end, other than where it lay

sub _cases {
    my ($self) = @_;
    my $other  = $self->elsewhere;
    my @rescue = qw(rescue -j1);
    my %move   = (
        command => [ 'reclaim', "--move-wal=$other/new/wal" ],
        says    => qr/Moved .* of WAL/,
        wal     => "$other/new/wal",
        halfway => { calls => ['rename'], path => '/data/pg_wal$' }
    );
    my %borrow = (command => [ @rescue, "--borrow=$other" ], free => 0);
    my %served = (halfway => { calls => ['unlink'], path => '/tmp/pg_reltool' });
    return (
        'move of the WAL'          => { %move, from => \&_crashed },
        'move of linked WAL'       => { %move, from => \&_linked },
        'move on a standby'        => { %move, from => \&_standby },
        'move behind a compact'    => { %move, from => \&_in_compact, exit => 3 },
        'reclaim behind a compact' => {
            command => ['reclaim'],
            from    => \&_in_compact,
            says    => qr/resume/,
            exit    => 3,
            halfway => { calls => ['unlink'], path => 'xlogtemp.2' }
        },
        'recovery' => {
            %served,
            command => \@rescue,
            from    => \&_crashed,
            free    => 0,
            says    => qr/cache files.*spare WAL.*never commits.*free-space maps.*is recovered/s
        },
        'recovery in a tablespace' => {
            %served,
            command => \@rescue,
            from    => \&_crashed,
            full    => 'space',
            says    => qr/never commits.*is recovered/s
        },
        'loan of the WAL' => {
            %borrow, %served,
            from => \&_without_spares,
            says => qr/for the time of the rescue.*is recovered.*of WAL back/s
        },
        'loan of relations' => {
            %borrow, %served,
            from    => \&_linked,
            free    => 2.6 * $MB,
            fs_type => 'btrfs',
            says    => qr/that replay overwrites.*is recovered/s
        },
        'statements' => {
            %served,
            command => [
                @rescue,
                '--allow-unlogged-loss',
                '--execute=INSERT INTO statements VALUES (1)',
                '--execute=ALTER SYSTEM SET work_mem = 777'
            ],
            from     => \&_clean,
            unlogged => 1,
            says     => qr/Ran: INSERT.*Ran: ALTER/s
        },
        'target' => {
            command  => [ @rescue, '--target-free=100MB' ],
            from     => \&_clean,
            free     => 8 * $MB,
            unlogged => 1,
            says     => qr/Truncating empty blocks.*Compacting/s,
            halfway  => { calls => ['write'], path => '/base/[0-9]+/[0-9]' }
        },
    );
}

# The names of all cases, or in the quick form just these.
sub cases {
    my ($self, @quick) = @_;
    return thorough() ? sort keys %{ $self->{cases} } : @quick;
}

# Leaves the case's first state, and returns the case, which now has that as {start}, and its
# row in the totals as {group}.
sub choose {
    my ($self, $name) = @_;
    my $case = $self->{case} = $self->{cases}{$name} // croak "no case $name";
    my $data = $self->cluster->datadir;
    $case->{quota} =
      { map { $self->cluster->dir . "/$_" => 256 * $MB } qw(elsewhere volume space tmp) };
    $self->restore($case->{start} //= $case->{from}->($self));
    $case->{quota}{$data} = tree_bytes($data) + int($case->{free} // 16 * $MB);
    $case->{quota}{$_} = tree_bytes($_) for map { $self->cluster->dir . "/$_" } $case->{full} // ();
    $case->{group} =
      $case->{command}[0] eq 'rescue' ? 'rescue' : 'reclaim, moving or behind a fence';
    $case->{home} = readlink "$data/pg_wal";
    return $case;
}

sub _disks {
    my ($self) = @_;
    return (
        no_sync => 1,
        quota   => $self->{case}{quota},
        fs_type => $self->{case}{fs_type} // 'ext4'
    );
}

sub steady {
    my ($self) = @_;
    return ($self->_disks, steady => $^T - 60, stop_after_child => 1);
}

# Like run(), but returns a handle for finish_reltool(). The option "data" is another data directory.
sub launch {
    my ($self, $command, @words) = @_;
    my %options = ref $words[-1] ? %{ pop @words } : ();
    $options{shim} = { $self->_disks, %{ $options{shim} // {} } } if !$options{env};
    $options{env}  = { TMPDIR => $self->cluster->dir . '/tmp', %{ $options{env} // {} } };
    my $data = delete $options{data} // $self->cluster->datadir;
    return start_reltool($command, '-D', $data, @words, \%options);
}

sub run { my ($self, @words) = @_; return finish_reltool($self->launch(@words)) }

# Leaves, and returns, the state of the case's command when it was killed halfway, or else at the
# call that these settings of the shim pick.
sub interrupted {
    my ($self, %at) = @_;
    my $case   = $self->{case};
    my $result = $self->restore($case->{start})->run(@{ $case->{command} },
        { shim => { $self->steady, kill_at => 1, %at ? %at : %{ $case->{halfway} } } });
    croak "@{ $case->{command} } was not killed behind its fence"
      if !$result->{hit} || !$self->is_fenced;
    return $self->state;
}

# ---- Verdicts

# Leaves the server running. It is that of the trial's cluster, unless another is given.
sub server_flaws {
    my ($self, $cluster) = @_;
    $cluster //= $self->cluster;
    return 'the server does not start: ' . $cluster->log_text if !$cluster->try_start;
    $cluster->poll('SELECT true');
    my $result =
      $cluster->try_psql($ROWS
          . 'SELECT count(*) FROM statements;'
          . ($self->{case}{unlogged} ? 'TABLE unlogged' : q{}));
    my $unlogged = $self->{case}{unlogged} ? "\n1" : q{};
    return $result->{stdout} =~ /\A\Q$self->{rows}\E\n[01]$unlogged\z/
      ? ()
      : "the rows differ: $result->{stdout}$result->{stderr}";
}

sub _archive_flaws {
    my ($self) = @_;
    my $file = $self->cluster->path("pg_wal/$self->{waiting}");
    return 'WAL that waits for the archive is lost'
      if !-e $file || read_file($file) ne $self->tree->first->{"data/pg_wal/$self->{waiting}"};
    return -e $self->cluster->path("pg_wal/archive_status/$self->{waiting}.ready")
      ? ()
      : 'a segment has lost its .ready file';
}

# What keeps the cluster from being one that the server starts on, with every row.
sub flaws {
    my ($self) = @_;
    return 'the cluster is fenced' if $self->is_fenced;
    my $state    = $self->state;
    my @there    = sort grep { defined $state->{$_} } keys %{$state};
    my $settings = $state->{'data/postgresql.auto.conf'};
    return (
        (
            map  { "$_ is a link" }
            grep { m{^(?:data|space)/(?!pg_wal$)} && link_text($state->{$_}) } @there
        ),
        (
            map    { "$_ is left over" }
              grep { m{^(?:data|space)/.*pg_reltool|^data/postmaster[.]pid} } @there
        ),
        (map { "$_ is left over" } glob $self->cluster->path('pg_wal/pg_reltool.claim*')),
        defined $settings && $settings !~ /^work_mem = '777'\n\z/m ? 'the settings are torn' : (),
        $self->_archive_flaws,
        $self->with_server('rows ' . digest($state, qr{^(?!tmp/)}), sub { $self->server_flaws })
    );
}

# Nothing may lie outside the data directory but the WAL, in its old place or its new one.
sub _litter {
    my ($self, $places) = @_;
    my $root  = $self->tree->root;
    my $wal   = readlink "$root/data/pg_wal";
    my %files = (%{ $self->tree->first }, %{ $self->state });
    my @homes = grep { defined } @{ $self->{case} }{qw(home wal)};
    return "the WAL stays in $wal"
      if 'elsewhere' =~ /$places/ && $wal && !grep { $_ eq $wal } @homes;
    my @litter = grep {
        my $path = "$root/$_";
        defined $files{$_}
          && m{^(?:$places)/.}
          && !($wal && index($path, "$wal/") == 0)
          && !grep { index("$_/", $path) == 0 }
          @homes
    } sort keys %files;
    return @litter ? "$litter[-1] is left over" : ();
}

# The cluster must be whole, or refuse to start until resume has made it whole. "tidy" is a pattern
# for the places that must be free of litter even if there was nothing to resume.
sub flaws_after_resume {
    my ($self, $tidy) = @_;
    $tidy //= 'elsewhere|volume|tmp';
    return ($self->flaws, $self->_litter($tidy)) if !$self->is_fenced;

    # A part of a note is from before the first step or after the last.
    $tidy = 'elsewhere|volume|tmp'
      if read_file($self->cluster->path('PG_VERSION')) =~ /^command r/m;
    my @flaws  = $self->fence_flaws;
    my $result = $self->run(qw(resume -j1));
    push @flaws, 'resume runs a statement' if "$result->{stdout}$result->{stderr}" =~ /Ran: /;
    return (@flaws, "resume exits with $result->{exit}: $result->{stderr}")
      if $result->{exit} != 0 && $result->{exit} != 2;
    return (@flaws, $self->flaws, $self->_litter($tidy));
}

1;
