package Reltool::Cluster;

# A scratch cluster. It listens on a private Unix socket only, and is stopped and removed when the
# test ends. The superuser is "postgres", and so is the default database.

use strict;
use warnings;

use Carp            qw(croak);
use Digest::MD5     qw(md5_hex);
use File::Path      ();
use Reltool::Page   qw(page_checksum);
use Reltool::Server qw(default_server);
use Reltool::Session;
use Reltool::System qw(
  checkout scratch_dir give_away make_dir read_file write_file append_file read_bytes write_bytes
  copy_tree remove_tree run_command run_or_die start_daemon stop_daemon daemon_runs wait_until
);
use Reltool::Tool ();

my $BLOCK_BYTES    = 8192;
my $SEGMENT_BLOCKS = 131_072;
my %STOP_SIGNAL    = (smart => 'TERM', fast => 'INT', immediate => 'QUIT', kill => 'KILL');
my %SETTINGS       = (
    listen_addresses            => q{},
    unix_socket_directories     => q{},
    fsync                       => 'off',
    autovacuum                  => 'off',
    jit                         => 'off',
    shared_buffers              => '16MB',
    max_connections             => 20,
    max_prepared_transactions   => 10,
    restart_after_crash         => 'off',
    wal_retrieve_retry_interval => '50ms',
);

# Makes a stopped cluster. Options:
#   server        a Reltool::Server; default_server() by default
#   checksums     0 turns them off
#   group_access, wal_segsize (in MB), encoding, initdb (a list of further arguments)
#   fresh         run initdb anew; other clusters share a cached one, and its system identifier
#   conf          a hash of settings
#   archive       archive WAL into archive_dir()
sub new {
    my ($class, %options) = @_;
    my $self = $class->_blank(
        { server => $options{server} // default_server(), checksums => $options{checksums} // 1 });
    my @initdb = (
        qw(--no-sync --auth=trust --username=postgres --locale=C),
        '--encoding=' . ($options{encoding} // 'UTF8'),
        $self->{checksums}                        ? '--data-checksums'                    : (),
        !$self->{checksums} && $self->major >= 18 ? '--no-data-checksums'                 : (),
        $options{group_access}                    ? '--allow-group-access'                : (),
        $options{wal_segsize}                     ? "--wal-segsize=$options{wal_segsize}" : (),
        @{ $options{initdb} // [] },
    );
    if   ($options{fresh}) { $self->_initdb(@initdb) }
    else                   { $self->_initdb_cached(@initdb) }
    $self->configure(%SETTINGS, %{ $options{conf} // {} });
    $self->_enable_archive if $options{archive};
    return $self;
}

sub _blank {
    my ($class, $like) = @_;
    return bless {
        dir       => scratch_dir('cluster'),
        server    => $like->{server},
        checksums => $like->{checksums},
        paths     => { %{ $like->{paths} // {} } },
      },
      ref $class || $class;
}

sub _initdb {
    my ($self, @arguments) = @_;
    run_or_die([ $self->bin('initdb'), @arguments, $self->datadir ]);
    return;
}

sub _initdb_cached {
    my ($self, @arguments) = @_;
    my $binary = $self->bin('postgres');
    my $key = md5_hex(join "\0", $binary, (stat $binary)[ 7, 9 ], (stat $self->dir)[4], @arguments);
    my $cache    = checkout() . '/.build/initdb';
    my $template = "$cache/" . $self->major . "-$key";
    return copy_tree($template, $self->datadir) if -d $template;

    $self->_initdb(@arguments);
    File::Path::make_path($cache, { error => \my $ignored });
    return if !-w $cache;

    # Tests run side by side: the first to finish its copy provides the template.
    copy_tree($self->datadir, "$template.$$");
    rename "$template.$$", $template or remove_tree("$template.$$");
    return;
}

sub _enable_archive {
    my ($self) = @_;
    make_dir($self->archive_dir);

    # Relative to the data directory, so that a copy archives into its own.
    $self->configure(
        archive_mode    => 'on',
        archive_command => 'cp %p ../archive/%f.part && mv ../archive/%f.part ../archive/%f'
    );
    return;
}

sub server      { my ($self) = @_; return $self->{server} }
sub major       { my ($self) = @_; return $self->{server}->major }
sub dir         { my ($self) = @_; return $self->{dir} }
sub datadir     { my ($self) = @_; return $self->{datadir} // "$self->{dir}/data" }
sub archive_dir { my ($self) = @_; return "$self->{dir}/archive" }
sub log_file    { my ($self) = @_; return "$self->{dir}/server.log" }
sub pid         { my ($self) = @_; return $self->{pid} }
sub bin         { my ($self, $name)     = @_; return $self->{server}->bin($name) }
sub path        { my ($self, $relative) = @_; return $self->datadir . "/$relative" }

# What the server has logged since it was last started.
sub log_text {
    my ($self) = @_;
    return -e $self->log_file ? substr read_file($self->log_file), $self->{log_start} // 0 : q{};
}

# Appends settings to postgresql.conf.
sub configure {
    my ($self, %settings) = @_;
    append_file($self->path('postgresql.conf'),
        join q{},
        map { "$_ = '" . ($settings{$_} =~ s/(['\\])/$1$1/gr) . "'\n" } sort keys %settings);
    return $self;
}

# ---- The server

sub is_running {
    my ($self) = @_;
    return $self->{pid} && daemon_runs($self->{pid});
}

# Starts the server in PID and IPC namespaces of its own, as in a container, and does not wait for
# it. That takes root. Options: conf, shim. The caller must kill_apart() it.
sub start_apart {
    my ($self, %options) = @_;
    my %settings = (%{ $options{conf} // {} }, unix_socket_directories => scratch_dir('socket'));
    my ($uid, $gid) = (stat $self->datadir)[ 4, 5 ];
    $self->{log_start} = -s $self->log_file || 0;
    my $unshare = start_daemon(
        [
            qw(unshare --pid --ipc --fork), "--setuid=$uid", "--setgid=$gid",
            $self->bin('postgres'), '-D', $self->datadir,
            map { "--$_=$settings{$_}" } keys %settings
        ],
        $self->log_file, %options{shim}, as_root => 1
    );
    my $children = "/proc/$unshare/task/$unshare/children";
    $self->{apart} = [ $unshare, wait_until('the server', sub { (read_file($children) =~ /(\d+)/)[0] }) ];
    return $self;
}

# Whether a signal has stopped one of that server's children.
sub stands_still_apart {
    my ($self) = @_;
    my $postmaster = $self->{apart}[1];
    return scalar grep { (eval { read_file("/proc/$_/stat") } // q{}) =~ /[)] T / }
      split q{ }, read_file("/proc/$postmaster/task/$postmaster/children");
}

# As when its container is killed: every process ends, and the shared memory goes.
sub kill_apart {
    my ($self) = @_;
    my ($unshare, $postmaster) = @{ delete $self->{apart} // return $self };
    kill 'KILL', $postmaster if daemon_runs($unshare);
    wait_until('the namespace to end', sub { !daemon_runs($unshare) });
    return $self;
}

# Returns whether the server came up. Options: conf (settings for this start only), env, shim.
sub try_start {
    my ($self, %options) = @_;
    croak 'the server is already running' if $self->is_running;
    my %settings = (%{ $options{conf} // {} }, unix_socket_directories => $self->dir);
    $self->{log_start} = -s $self->log_file || 0;
    $self->{pid}       = start_daemon(
        [
            $self->bin('postgres'), '-D',
            $self->datadir,         map { "--$_=$settings{$_}" } keys %settings
        ],
        $self->log_file,
        %options{qw(env shim)}
    );
    wait_until('the server to start', sub { !$self->is_running || $self->_is_ready });
    return $self->is_running ? 1 : 0;
}

sub _is_ready {
    my ($self) = @_;
    my $lock = eval { read_file($self->path('postmaster.pid')) } // q{};
    return $lock =~ /\A$self->{pid}\n.*^(?:ready|standby) *$/ms;
}

sub start {
    my ($self, %options) = @_;
    $self->try_start(%options) or croak "the server did not start:\n" . $self->log_text;
    return $self;
}

# Does nothing if the server is not running. The mode is fast, smart, immediate or kill.
sub stop {
    my ($self, $mode) = @_;
    stop_daemon(delete $self->{pid}, $STOP_SIGNAL{ $mode // 'fast' }) if $self->{pid};
    return $self;
}

# Of a server that was shut down: the segments after that of its checkpoint.
sub remove_spare_segments {
    my ($self) = @_;
    my $current = $self->controldata->{q{Latest checkpoint's REDO WAL file}};
    unlink grep { m{/([0-9A-F]{24})\z} && $1 gt $current } glob $self->path('pg_wal/*');
    return $self;
}

sub crash { my ($self) = @_; return $self->stop('immediate') }
sub restart { my ($self, %options) = @_; return $self->stop->start(%options) }

# Runs statements, one to a line, in a single-user server. Options: db, conf, env, shim.
sub single_user {
    my ($self, $sql, %options) = @_;
    my %settings = (exit_on_error => 'on', %{ $options{conf} // {} });
    return run_command(
        [
            $self->bin('postgres'),
            '--single', '-D', $self->datadir,
            (map { "--$_=$settings{$_}" } keys %settings),
            $options{db} // 'postgres'
        ],
        %options,
        stdin => "$sql\n"
    );
}

# pg_controldata's lines, as a hash by their labels.
sub controldata {
    my ($self) = @_;
    my $text = run_or_die([ $self->bin('pg_controldata'), $self->datadir ]);
    return { $text =~ /^([^:\n]+): *(.*)$/mg };
}

# As run_command(). pg_waldump takes the segment size from whichever file it lists first, and fails if
# that is one which was only prepared. So it is shown the others alone.
sub waldump {
    my ($self, @arguments) = @_;
    my $links = scratch_dir('wal');
    for my $file (grep { m{/[[:xdigit:]]{24}\z} } glob $self->path('pg_wal/*')) {
        next if -s $file < 2 || read_bytes($file, 0, 2) eq "\0\0";
        symlink $file, $links . ($file =~ s{.*/}{/}r) or croak "symlink: $!";
    }
    return run_command([ $self->bin('pg_waldump'), '-p', $links, @arguments ]);
}

# ---- SQL

sub conninfo {
    my ($self) = @_;
    return "host=$self->{dir} port=5432 user=postgres";
}

# The environment in which a client program reaches this cluster and no other.
sub client_env {
    my ($self, $database) = @_;
    return {
        PGHOST     => $self->dir,
        PGPORT     => 5432,
        PGUSER     => 'postgres',
        PGDATABASE => $database // 'postgres',
    };
}

# Runs one of the server's client programs against this cluster.
sub client {
    my ($self, $program, @arguments) = @_;
    return run_command([ $self->bin($program), @arguments ], env => $self->client_env);
}

# Returns {exit, stdout, stderr}. Options: db, vars (a hash of psql variables), env, timeout.
sub try_psql {
    my ($self, $sql, %options) = @_;
    my %vars   = (ON_ERROR_STOP => 1, %{ $options{vars} // {} });
    my $result = run_command(
        [ $self->bin('psql'), '-XAtq', map { "--set=$_=$vars{$_}" } keys %vars ],
        %options,
        stdin => "$sql\n",
        env   => { %{ $self->client_env($options{db}) }, %{ $options{env} // {} } }
    );
    chomp $result->{stdout};
    return $result;
}

# Runs a script, each statement in its own transaction, and returns its rows as "a|b\nc|d".
sub psql {
    my ($self, $sql, %options) = @_;
    my $result = $self->try_psql($sql, %options);
    croak "$result->{stderr}in: " . substr $sql, 0, 2000 if $result->{exit};
    return $result->{stdout};
}

sub session {
    my ($self, %options) = @_;
    return Reltool::Session->new([ $self->bin('psql'), '-XAtq' ],
        %options, env => { %{ $self->client_env($options{db}) }, %{ $options{env} // {} } });
}

# Waits until the query returns true.
sub poll {
    my ($self, $sql, %options) = @_;
    wait_until($sql, sub { $self->try_psql($sql, %options)->{stdout} eq 't' });
    return $self;
}

# Creates a tablespace that copy() and base_backup() take along, and returns its directory.
sub create_tablespace {
    my ($self, $name) = @_;
    my $location = make_dir("$self->{dir}/tablespaces/$name");
    $self->psql(qq{CREATE TABLESPACE "$name" LOCATION '$location'});
    return $location;
}

# ---- The tool

# reltool(COMMAND, ARGUMENT..., {OPTIONS}) on this cluster: see Reltool::Tool.
sub reltool {
    my ($self, $command, @arguments) = @_;
    return Reltool::Tool::reltool($command, '-D', $self->datadir, @arguments);
}

# The same with --format=json, so that the result has {json}.
sub reltool_json {
    my ($self, $command, @arguments) = @_;
    return $self->reltool($command, '--format=json', @arguments);
}

# ---- Files

# The full path of a relation's first segment. Options: db, fork (fsm, vm or init). A stopped
# cluster is started for a moment, unless the path was asked for before; copies remember it too.
sub relation_path {
    my ($self, $relation, %options) = @_;
    my $key     = ($options{db} // 'postgres') . "\0$relation";
    my $running = $self->is_running;
    if ($running || !$self->{paths}{$key}) {
        $self->start if !$running;
        $self->{paths}{$key} = $self->psql(
            q{SELECT pg_relation_filepath(:'name')},
            db   => $options{db},
            vars => { name => $relation }
        );
        $self->stop if !$running;
    }
    my $fork = $options{fork} // 'main';
    return $self->path($self->{paths}{$key}) . ($fork eq 'main' ? q{} : "_$fork");
}

# From here on, $file is what relation_path() returned.

sub block_count {
    my ($self,  $file)    = @_;
    my ($bytes, $segment) = (-s $file || 0, 1);
    $bytes += -s _ || 0 while -e "$file." . $segment++;
    return $bytes / $BLOCK_BYTES;
}

sub _locate {
    my ($file, $block) = @_;
    my $segment = int($block / $SEGMENT_BLOCKS);
    return ($segment ? "$file.$segment" : $file, $block % $SEGMENT_BLOCKS * $BLOCK_BYTES);
}

sub read_page {
    my ($self, $file, $block) = @_;
    return read_bytes(_locate($file, $block), $BLOCK_BYTES);
}

# Gives the page a valid checksum, unless the option checksum is 0 or the page is all zeros.
sub write_page {
    my ($self, $file, $block, $page, %options) = @_;
    croak 'the server is running' if $self->is_running;
    croak 'not a whole page'      if length $page != $BLOCK_BYTES;
    substr $page, 8, 2, pack 'S', page_checksum($page, $block)
      if ($options{checksum} // $self->{checksums}) && $page =~ /[^\0]/;
    write_bytes(_locate($file, $block), $page);
    return $self;
}

# Calls the code with the page in $_, and writes back what it leaves there.
sub patch_page {
    my ($self, $file, $block, $code, %options) = @_;
    local $_ = $self->read_page($file, $block);
    $code->();
    return $self->write_page($file, $block, $_, %options);
}

# Equal for a cluster and its copy, though the postmaster.opts of each names its own directory.
sub fingerprint {
    my ($self)  = @_;
    my $data    = $self->datadir;
    my $print   = Reltool::System::fingerprint($data);
    my $options = $self->path('postmaster.opts');
    $print->{'postmaster.opts'} =~ s{ .*}{q{ } . read_file($options) =~ s/"\Q$data\E"//gr}e
      if -f $options;
    return $print;
}

# ---- Copies

# A new cluster with the same files, tablespaces and archive. This one must not be running.
sub copy {
    my ($self) = @_;
    return $self->_blank($self)->reset_to($self);
}

# Replaces this cluster's files by those of another, for loops that need a fresh copy each time.
sub reset_to {
    my ($self, $source) = @_;
    croak 'cannot copy a running cluster' if $source->is_running;
    $self->crash;
    remove_tree(glob "$self->{dir}/*");
    copy_tree($_, $self->dir) for grep { $_ ne $source->log_file } glob "$source->{dir}/*";
    copy_tree($source->datadir, $self->datadir) if $source->{datadir};
    for my $link (grep { -l } $self->path('pg_wal'), glob $self->path('pg_tblspc/*')) {
        my $target = readlink $link;
        if ($target !~ s/^\Q$source->{dir}\E(?=\/)/$self->{dir}/) {
            next if !$source->{datadir};
            my $copy = "$self->{dir}/" . md5_hex($target);
            copy_tree($target, $copy);
            $target = $copy;
        }
        unlink $link and symlink $target, $link or croak "relink $link: $!";
        give_away($link);
    }
    $self->_note_move_from($source->datadir);
    $self->{log_start} = 0;
    return $self;
}

# Moves the data directory of this stopped cluster onto a Reltool::Volume. Its log, its socket and
# its archive stay where they are. A copy() lies on no volume, and takes along all that is linked.
sub move_to {
    my ($self, $volume) = @_;
    my ($from, $to)     = ($self->datadir, $volume->dir . '/data');
    my $archive = $self->archive_dir;
    $self->configure(archive_command => "cp %p $archive/%f.part && mv $archive/%f.part $archive/%f")
      if -d $archive;
    copy_tree($from, $to);
    remove_tree($from);
    $self->{datadir} = $to;
    return $self->_note_move_from($from);
}

# The links are this cluster's own, so postmaster.opts is left as a start here would leave it.
sub _note_move_from {
    my ($self,    $from) = @_;
    my ($options, $to)   = ($self->path('postmaster.opts'), $self->datadir);
    write_file($options, read_file($options) =~ s/"\Q$from\E"/"$to"/gr) if -f $options;
    return $self;
}

# Frees the disk space now instead of at the end of the test.
sub destroy {
    my ($self) = @_;
    remove_tree($self->crash->dir);
    return;
}

# A stopped cluster made by pg_basebackup from this running one; it still has its backup_label.
sub base_backup {
    my ($self, @arguments) = @_;
    my $backup = $self->_blank($self);
    my @mapping =
      map { "--tablespace-mapping=$_=" . s/^\Q$self->{dir}\E/$backup->{dir}/r }
      map { readlink } grep { -l } glob $self->path('pg_tblspc/*');
    run_or_die(
        [
            $self->bin('pg_basebackup'),
            qw(--no-sync --checkpoint=fast),
            '-D', $backup->datadir, @mapping, @arguments
        ],
        env => $self->client_env
    );
    make_dir($backup->archive_dir) if -d $self->archive_dir;
    return $backup;
}

# A stopped standby that will stream from this running cluster. Options: slot (created here).
sub standby {
    my ($self, %options) = @_;
    my $slot    = $options{slot};
    my $standby = $self->base_backup($slot ? ('--create-slot', "--slot=$slot") : ());
    $standby->configure(
        primary_conninfo => $self->conninfo,
        $slot ? (primary_slot_name => $slot) : ()
    );
    write_file($standby->path('standby.signal'), q{});
    return $standby;
}

# Waits until the standby has replayed all that this cluster has written.
sub wait_for_replay {
    my ($self, $standby) = @_;

    # A commit flushes whatever came before it.
    my $lsn = $self->psql(q{SELECT pg_logical_emit_message(true, 'flush', '')});
    wait_until(
        "replay of $lsn",
        sub {
            croak "the standby has stopped:\n" . $standby->log_text if !$standby->is_running;
            $standby->try_psql("SELECT pg_last_wal_replay_lsn() >= '$lsn'")->{stdout} eq 't';
        }
    );
    return $self;
}

# Closes the current WAL segment, waits until it is in the archive, and returns its name.
sub archive_wal {
    my ($self) = @_;
    my $segment = $self->psql(<<~'SQL');
        SELECT pg_logical_emit_message(true, 'flush', '') \gset
        SELECT pg_walfile_name(pg_switch_wal())
        SQL
    wait_until("$segment in the archive", sub { -e $self->archive_dir . "/$segment" });
    return $segment;
}

# Sets up this base backup to recover from another cluster's archive when it is started.
sub restore_from {
    my ($self, $source, %settings) = @_;
    $self->configure(restore_command => 'cp ' . $source->archive_dir . '/%f %p', %settings);
    write_file($self->path('recovery.signal'), q{});
    return $self;
}

# Waits for the end of archive recovery, and returns whether the server survived it.
sub wait_for_recovery {
    my ($self) = @_;
    wait_until(
        'the end of recovery',
        sub { !$self->is_running || $self->try_psql('SELECT pg_is_in_recovery()')->{stdout} eq 'f' }
    );
    return $self->is_running ? 1 : 0;
}

1;
