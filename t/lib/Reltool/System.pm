package Reltool::System;

# Scratch space, files and child processes.
#
# PostgreSQL does not run as root. When the tests do, the test process stays root, so that it can
# read the checkout, while its children and all scratch files belong to an unprivileged user.

use strict;
use warnings;

use Carp qw(croak);
use Cwd  qw(abs_path);
use Digest::MD5;
use Exporter       qw(import);
use File::Basename qw(basename dirname);
use File::Find     qw(find);
use File::Spec;
use File::Temp qw(tempdir);
use POSIX         ();
use Proc::FastSpawn ();
use Reltool::Child;
use Reltool::Shim qw(shim_environment shim_calls);
use Time::HiRes   qw(sleep time);

our @EXPORT_OK = qw(
  checkout is_root scratch_dir stage give_away make_dir
  read_file write_file append_file read_bytes write_bytes copy_tree remove_tree fingerprint
  spawn finish run_command run_or_die start_daemon stop_daemon daemon_runs wait_until
);

my $CHECKOUT = abs_path(dirname(__FILE__) . '/../../..');
my $TIMEOUT  = $ENV{RELTOOL_TIMEOUT} || 300;
my $MAIN_PID = $$;

my ($scratch_root, @owner, %built, %names_used, %staged, %daemons, %children);

sub checkout { return $CHECKOUT }
sub is_root  { return $> == 0 }

# The name, UID and GID of the user who runs servers when the tests run as root.
sub _owner {
    return @owner if @owner;
    for my $name ($ENV{RELTOOL_USER} || qw(postgres nobody)) {
        my ($uid, $gid) = (getpwnam $name)[ 2, 3 ];
        return @owner = ($name, $uid, $gid) if $uid;
    }
    croak 'found no unprivileged user: name one in RELTOOL_USER';
}

sub give_away {
    my @paths = @_;
    return if !is_root();
    my (undef, $uid, $gid) = _owner();
    POSIX::lchown($uid, $gid, $_) or croak "chown $_: $!" for @paths;
    return;
}

sub make_dir {
    my ($path) = @_;
    return $path if -d $path;
    make_dir(dirname($path));
    mkdir $path, oct 700 or croak "mkdir $path: $!";
    give_away($path);
    return $path;
}

sub _scratch_root {
    if (!$scratch_root) {
        $scratch_root = abs_path(tempdir('reltool-XXXXXX', DIR => File::Spec->tmpdir));
        give_away($scratch_root);
    }
    return $scratch_root;
}

# A new, empty directory that is removed when the test ends.
sub scratch_dir {
    my ($name) = @_;
    $name //= 'tmp';
    return make_dir(_scratch_root() . "/$name" . ++$names_used{$name});
}

# A path to the given file that the unprivileged user can read and execute.
sub stage {
    my ($path) = @_;
    return abs_path($path) if !is_root();
    return $staged{$path} //= do {
        my $copy = write_file(scratch_dir('staged') . '/' . basename($path), read_file($path));
        chmod oct 755, $copy or croak "chmod $copy: $!";
        $copy;
    };
}

sub read_file {
    my ($path) = @_;
    open my $file, '<:unix', $path or croak "open $path: $!";
    my ($content, $step) = (q{}, (-s $file || 0) + 4096);
    $step = 4096 while sysread($file, $content, $step, length $content) // croak "read $path: $!";
    close $file or croak "close $path: $!";
    return $content;
}

sub _put {
    my ($mode, $path, $content) = @_;
    my $is_new = !-e $path;
    open my $file, $mode, $path or croak "open $path: $!";
    my $done = 0;
    while ($done < length $content) {
        $done += syswrite($file, $content, length($content) - $done, $done) // croak "write $path: $!";
    }
    close $file or croak "write $path: $!";
    if ($is_new) {
        chmod oct 600, $path or croak "chmod $path: $!";
        give_away($path);
    }
    return $path;
}

sub write_file  { my ($path, $content) = @_; return _put('>:unix',  $path, $content) }
sub append_file { my ($path, $content) = @_; return _put('>>:unix', $path, $content) }

sub read_bytes {
    my ($path, $offset, $length) = @_;
    open my $file, '<:raw', $path or croak "open $path: $!";
    sysseek $file, $offset, 0 or croak "seek $path: $!";
    my $bytes;
    my $got = sysread $file, $bytes, $length;
    croak "$path has no $length bytes at $offset" if ($got // -1) != $length;
    close $file or croak "close $path: $!";
    return $bytes;
}

sub write_bytes {
    my ($path, $offset, $bytes) = @_;
    open my $file, '+<:raw', $path or croak "open $path: $!";
    sysseek $file, $offset, 0 or croak "seek $path: $!";
    (syswrite($file, $bytes) // -1) == length $bytes or croak "write $path: $!";
    close $file                                      or croak "close $path: $!";
    return;
}

# Like system(), without its fork. Returns whether the command has succeeded.
sub _succeeds {
    my @command = @_;
    my $pid = Proc::FastSpawn::spawnp($command[0], \@command) // croak "spawn $command[0]: $!";
    return waitpid($pid, 0) == $pid && $? == 0;
}

sub copy_tree {
    my ($from, $to) = @_;
    _succeeds('cp', '-a', '--reflink=never', $from, $to) or croak "could not copy $from to $to";
    return;
}

sub remove_tree {
    my @given = @_;
    my @paths = grep { -e || -l } @given;
    return if !@paths;

    # A test may have taken its own permissions away.
    system 'chmod', '-R', 'u+rwX', grep { !-l } @paths if !is_root() && grep { !-l } @paths;
    _succeeds('rm', '-rf', @paths) or croak "could not remove @paths";
    return;
}

# Maps each path under $dir, also behind links to directories, to its mode and a digest of its
# content. Compare two with is_deeply, which then names the file that differs.
sub fingerprint {
    my ($dir) = @_;
    my %print;
    my $visit = sub {
        my $path = $_;
        my $name = substr $path, length($dir) + 1;
        return if $name eq q{} || $name eq q{.};
        $name =~ s{^\./}{};
        my $mode = sprintf '%o', (lstat $path)[2];
        if (-l _) {
            $print{$name} = 'link';
            my $behind = -d $path ? fingerprint($path) : {};
            $print{"$name/$_"} = $behind->{$_} for keys %{$behind};
        }
        elsif (-f _) {
            my $content = read_file($path);
            $print{$name} = join q{ }, $mode, length $content, Digest::MD5::md5_hex($content);
        }
        else {
            $print{$name} = $mode;
        }
    };
    find({ wanted => $visit, no_chdir => 1 }, "$dir/.");
    return \%print;
}

# "make check" has built these. A test that is run in another way does so itself.
sub _built {
    my ($target) = @_;
    if (!$ENV{RELTOOL_HELPERS_ARE_BUILT} && !$built{$target}++) {
        delete local @ENV{qw(MAKEFLAGS MAKELEVEL)};
        system('make', '-sr', '-C', $CHECKOUT, $target) == 0 or croak "could not build $target";
    }
    return "$CHECKOUT/$target";
}

# Turns the options of spawn() into the settings of Reltool::Child.
sub _child_settings {
    my ($options, $shim_log) = @_;
    my %env = (
        %ENV{ grep { !/^(?:PG(?!_BINDIR)|PSQL|LANG|LC_)/ } keys %ENV },
        LC_ALL => 'C',
        HOME   => _scratch_root(),
        %{ $options->{env} // {} },
        $options->{shim}
        ? (LD_PRELOAD => stage(_built('.build/shim.so')), shim_environment($options->{shim}, $shim_log))
        : ()
    );
    my ($name, @ids) = is_root() && !$options->{as_root} ? _owner() : ();
    @env{qw(USER LOGNAME)} = ($name, $name) if @ids;
    return {
        launcher => _built('.build/launch'),
        env      => { %env{ grep { defined $env{$_} } keys %env } },
        owner    => @ids ? \@ids : undef,
        cwd      => $options->{cwd}     // _scratch_root(),
        timeout  => $options->{timeout} // $TIMEOUT,
        stdin    => $options->{stdin},
    };
}

# Starts a command and returns a handle with {pid}, for finish(). Options: env (a hash), stdin (a
# string, or a reference to one that is fed as it grows), cwd, as_root, timeout (seconds),
# shim (see Reltool::Shim).
sub spawn {
    my ($command, %options) = @_;
    my $shim_log = $options{shim} && write_file(scratch_dir('shim') . '/log', q{});
    my $child    = Reltool::Child->new($command, _child_settings(\%options, $shim_log));
    $child->{shim_log} = $shim_log;
    return $children{ $child->{pid} } = $child;
}

# Waits for a spawned command. Returns {exit, signal, stdout, stderr}; death by a signal gives
# the exit status that a shell would report.
sub finish {
    my ($child) = @_;
    my $status = $child->finish;
    delete $children{ $child->{pid} };
    my $signal = $status & 127;
    my @calls  = $child->{shim_log} ? shim_calls(read_file($child->{shim_log})) : ();
    return {
        $child->{shim_log}
        ? (calls => \@calls, hit => (grep { $_->{hit} } @calls)[0] // undef)
        : (),
        exit   => $signal ? 128 + $signal : $status >> 8,
        signal => $signal,
        map { $_ => $child->{$_} } qw(command stdout stderr),
    };
}

sub run_command {
    my ($command, %options) = @_;
    return finish(spawn($command, %options));
}

# Returns the standard output.
sub run_or_die {
    my ($command, %options) = @_;
    my $result = run_command($command, %options);
    croak "\"@{$command}\" exited with $result->{exit}:\n$result->{stdout}$result->{stderr}"
      if $result->{exit};
    return $result->{stdout};
}

# Starts a long-lived child that writes to $log, and returns its PID.
sub start_daemon {
    my ($command, $log, %options) = @_;
    open my $input,  '<',  File::Spec->devnull     or croak "stdin: $!";
    open my $output, '>>', append_file($log, q{}) or croak "$log: $!";
    my $pid = Reltool::Child::launch($command, _child_settings(\%options), $input, $output, $output);
    close $input  or croak "stdin: $!";
    close $output or croak "$log: $!";
    $daemons{$pid} = 1;
    return $pid;
}

sub daemon_runs {
    my ($pid) = @_;
    local $? = 0;
    delete $daemons{$pid} if $daemons{$pid} && waitpid($pid, POSIX::WNOHANG()) != 0;
    return exists $daemons{$pid};
}

sub stop_daemon {
    my ($pid, $signal) = @_;
    return if !daemon_runs($pid);
    kill $signal, $pid;
    wait_until("process $pid to end", sub { !daemon_runs($pid) });
    return;
}

# Polls until the code returns true, and returns that value.
sub wait_until {
    my ($what, $code) = @_;
    my $started = time;
    my $value;
    until ($value = $code->()) {
        my $waited = time - $started;
        croak "timed out waiting for $what" if $waited > $TIMEOUT;
        sleep 0.002 + $waited / 20;
    }
    return $value;
}

## no critic (RequireLocalizedPunctuationVars)
$SIG{$_} = sub { exit 1 }
  for qw(INT TERM HUP PIPE);
## use critic

END {
    if ($$ == $MAIN_PID) {
        local $? = 0;
        local @SIG{qw(INT TERM HUP PIPE)} = ('IGNORE') x 4;
        for my $pid (keys %children) {
            next if waitpid($pid, POSIX::WNOHANG()) != 0;
            kill 'KILL', $pid;
            waitpid $pid, 0;
        }
        stop_daemon($_, 'QUIT') for keys %daemons;
        if    ($scratch_root && $ENV{RELTOOL_KEEP}) { print {*STDERR} "# kept $scratch_root\n" }
        elsif ($scratch_root)                       { remove_tree($scratch_root) }
    }
}

1;
